"""Running a model in OpenVINO."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from passwright import LoadOptions, Runtime

Arrays = Mapping[str, Any]


class OpenVino(Runtime):
    """The device is one of OpenVINO's, such as `GPU`. The default is `CPU`."""

    name = "openvino"
    package = "openvino"

    def load(self, path: Path, options: LoadOptions) -> Callable[[Arrays], Arrays]:
        # The package imports its converter if it can, and that import sends a usage event.
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
        import openvino

        device = (options.device or "CPU").upper()
        # Left to itself, it computes in bfloat16 or float16 where the hardware has them.
        settings: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "f32"}
        if options.threads and device == "CPU":
            settings["INFERENCE_NUM_THREADS"] = options.threads
        model = openvino.Core().compile_model(path, device, settings)
        inputs = {name for port in model.inputs for name in port.names}

        def run(feed: Arrays) -> Arrays:
            results = model({name: array for name, array in feed.items() if name in inputs})
            return {name: results[port] for port in model.outputs for name in port.names}

        return run
