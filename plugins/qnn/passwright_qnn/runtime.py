"""Running a model on the NPU, or in its simulator on a machine that has none."""

import dataclasses
from pathlib import Path

import passwright
from passwright import LoadedModel, LoadOptions, OnnxRuntime
from passwright_qnn import chips


class Qnn(OnnxRuntime):
    """The device is a chip. By default it is the one that the model was optimized for."""

    name = "qnn"
    package = "onnxruntime-qnn"
    devices = tuple(chips.CHIPS)

    def configured(self, options: LoadOptions) -> LoadOptions:
        import onnxruntime_qnn

        settings = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), **options.settings}
        return dataclasses.replace(options, device="QNN", settings=settings)

    def load(self, path: Path, options: LoadOptions) -> LoadedModel:
        chip = (options.device or chips.chip_of(passwright.load(path))).lower()
        settings = {**chips.options_for(chip), **options.settings}
        loaded = super().load(path, dataclasses.replace(options, settings=settings))
        return dataclasses.replace(loaded, dtype="float16", settings=settings)

    def has_kernel_on(self, options: LoadOptions, domain: str, name: str) -> bool:
        is_compiled = (domain, name) == ("com.microsoft", "EPContext")
        return is_compiled or super().has_kernel_on(options, domain, name)
