"""Running a model in ONNX Runtime's WebGPU provider."""

import dataclasses
import os

from passwright import LoadOptions, OnnxRuntime


class WebGpu(OnnxRuntime):
    """It takes a software Vulkan driver if there is no GPU, and then says that it is simulated."""

    name = "webgpu"
    package = "onnxruntime-ep-webgpu"
    devices = ("gpu",)

    def configured(self, options: LoadOptions) -> LoadOptions:
        import onnxruntime_ep_webgpu  # noqa: F401  (if it is missing, the error says what to install)

        os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        return dataclasses.replace(options, device="WebGpu")
