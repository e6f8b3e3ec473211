"""ONNX Runtime, the built-in runtime and the reference for all others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from passwright._runtime.runtime import Feed, LoadOptions, Runtime, Unavailable, Unsupported
from passwright._support import compat

_CPU = "CPUExecutionProvider"
_QUIET = 4  # its severity for fatal errors alone
# It has one class of error for an invalid model and for one that is too new for it.
_TOO_NEW = (
    "is not a registered function/op",
    "Unsupported model IR version",
    "official released onnx opset",
    "NOT_IMPLEMENTED",
)


class OnnxRuntime(Runtime):
    """The device is a provider, such as `CUDAExecutionProvider` or just `cuda`."""

    name = "onnxruntime"
    package = "onnxruntime"

    def load(self, path: Path, options: LoadOptions) -> Callable[[Feed], Mapping[str, Any]]:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _QUIET
        settings.intra_op_num_threads = options.threads or 0
        # Idle sessions wait beside the one that runs, and must not take its cores.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not options.optimize:
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            settings.add_session_config_entry("session.disable_prepacking", "1")
        providers = list(dict.fromkeys([_provider(options.device), _CPU]))
        try:
            session = onnxruntime.InferenceSession(
                str(path), settings, providers=providers, enable_fallback=False
            )
        except Exception as error:
            if any(sign in str(error) for sign in _TOO_NEW):
                raise Unsupported(str(error)) from None
            raise
        quiet = onnxruntime.RunOptions()
        quiet.log_severity_level = _QUIET
        names = [each.name for each in session.get_outputs()]
        return lambda feed: dict(zip(names, session.run(None, dict(feed), quiet)))

    def has_kernel(self, domain: str, name: str) -> bool:
        return (domain, name) in _kernels()


@functools.cache
def _kernels() -> frozenset[tuple[str, str]]:
    import onnxruntime

    return compat.onnxruntime_kernels(onnxruntime)


def _provider(device: str | None) -> str:
    import onnxruntime

    available: list[str] = onnxruntime.get_available_providers()
    wanted = (device or _CPU).lower().removesuffix("executionprovider")
    for provider in available:
        if provider.lower().removesuffix("executionprovider") == wanted:
            return provider
    raise Unavailable(f"onnxruntime has no provider {device!r}; it has {', '.join(available)}")
