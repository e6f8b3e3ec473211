"""Running a model in onnxruntime, which is imported only now."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._io.saving import save

Feed = Mapping[str, Any]


class CannotCheck(Exception):
    """Neither equal nor different can be said, for this reason."""


def onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise CannotCheck(
            "onnxruntime is not installed; install Passwright's 'verify' extra, "
            "or run: pip install onnxruntime"
        ) from None
    return onnxruntime


@functools.cache
def native_operators() -> frozenset[tuple[str, str]]:
    kernels = onnxruntime().capi._pybind_state.get_all_opkernel_def()
    return frozenset((kernel.domain, kernel.op_name) for kernel in kernels)


class Session:
    """A model loaded on the CPU, with onnxruntime's own optimizations off unless asked for."""

    def __init__(self, model: ir.Model, *, optimized: bool = False) -> None:
        runtime = onnxruntime()
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        if not optimized:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._quiet = runtime.RunOptions()
        self._quiet.log_severity_level = 4
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder) / "model.onnx"
            save(model, path)
            self._session = runtime.InferenceSession(
                str(path), options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        self._types = {value.name: value.dtype for value in model.graph.inputs}

    def run(self, feed: Feed) -> dict[str, Any]:
        def typed(name: str, data: Any) -> Any:
            kind = self._types.get(name)
            is_float = isinstance(data, np.ndarray) and data.dtype.kind == "f"
            return data.astype(kind.numpy()) if kind and is_float else data

        inputs = {name: typed(name, data) for name, data in feed.items()}
        results = self._session.run(None, inputs, self._quiet)
        return {each.name: result for each, result in zip(self._session.get_outputs(), results)}
