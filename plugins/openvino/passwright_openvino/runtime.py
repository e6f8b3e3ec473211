"""Running a model in OpenVINO."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from passwright import LoadedModel, LoadOptions, Runtime, Unavailable

Arrays = Mapping[str, Any]

_PRECISION = "INFERENCE_PRECISION_HINT"
_TYPES = {"f16": "float16", "bf16": "bfloat16"}


class OpenVino(Runtime):
    """The device is one of OpenVINO's, such as `GPU`, and the options are its properties."""

    name = "openvino"
    package = "openvino"
    settings = None

    def load(self, path: Path, options: LoadOptions) -> LoadedModel:
        # The package imports its converter if it can, and that import sends a usage event.
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
        import openvino

        core, device = openvino.Core(), (options.device or "CPU").upper()
        # Left to itself, it computes in bfloat16 or float16 where the hardware has them.
        exact = {} if options.optimize else {_PRECISION: "f32"}
        _set_up(core, device, options, exact)
        model = core.compile_model(path, device)
        inputs = {name for port in model.inputs for name in port.names}

        def run(feed: Arrays) -> Arrays:
            results = model({name: array for name, array in feed.items() if name in inputs})
            return {name: results[port] for port in model.outputs for name in port.names}

        return LoadedModel(
            run,
            device=None if device == "CPU" else ", ".join(model.get_property("EXECUTION_DEVICES")),
            dtype=_TYPES.get(model.get_property(_PRECISION).get_type_name(), "float32"),
            settings=exact,
        )


def _set_up(core: Any, device: str, options: LoadOptions, exact: Mapping[str, str]) -> None:
    present = core.available_devices
    if device not in {*present, *(name.partition(".")[0] for name in present)}:
        raise Unavailable(f"OpenVINO has no device {device!r}; it has {', '.join(present)}")
    if options.threads and device != "CPU":
        raise Unavailable(f"OpenVINO has a number of threads only on the CPU, and not on {device}")
    threads = {"INFERENCE_NUM_THREADS": str(options.threads)} if options.threads else {}
    for key, value in {**threads, **options.settings, **exact}.items():
        try:
            core.set_property(device, {key: value})
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise Unavailable(f"OpenVINO does not take {key}={value}: {cause}") from None
