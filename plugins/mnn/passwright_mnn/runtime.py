"""Converting a model to MNN's format, and running it."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import passwright
from passwright import LoadOptions, Runtime, RuntimeFailure, Value

Arrays = Mapping[str, Any]


class Mnn(Runtime):
    """It runs on the CPU."""

    name = "mnn"
    package = "mnn"
    devices = ("cpu",)

    def load(self, path: Path, options: LoadOptions) -> Callable[[Arrays], Arrays]:
        import MNN

        graph = passwright.load(path).graph
        inputs = [str(value.name) for value in graph.inputs if not value.is_initializer()]
        outputs = [str(value.name) for value in graph.outputs]
        # The loader's own `thread_num` has no effect: it starts four threads that spin.
        manager = MNN.nn.create_runtime_manager(({"numThread": options.threads or 1},))
        module = MNN.nn.load_module_from_file(
            str(_convert(path)), inputs, outputs, runtime_manager=manager
        )

        def run(feed: Arrays) -> Arrays:
            results = module.forward([_to_mnn(MNN.expr, feed[name]) for name in inputs])
            if len(results) != len(outputs):
                raise RuntimeFailure("MNN cannot compute the outputs")
            return {
                name: _from_mnn(MNN.expr, result, value)
                for name, result, value in zip(outputs, results, graph.outputs)
            }

        return run


def _convert(path: Path) -> Path:
    import _tools  # the converter itself; the command `mnnconvert` also installs a usage logger

    result = path.with_suffix(".mnn")
    with contextlib.chdir(path.parent):  # it leaves files in the working directory
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", str(path), "--MNNModel", str(result)])
    if not result.exists():
        raise RuntimeFailure("MNN's converter refuses the model")
    return result


def _to_mnn(expr: Any, array: Any) -> Any:
    """MNN holds all floats in 32 bits, and wider integers and booleans as int32."""
    name = "float" if array.dtype.kind == "f" else "uint8" if array.dtype == np.uint8 else "int"
    data = np.ascontiguousarray(array, {"float": "f4", "uint8": "u1", "int": "i4"}[name])
    return expr.const(data, list(array.shape), expr.NCHW, getattr(expr, name))


def _from_mnn(expr: Any, result: Any, output: Value) -> Any:
    plain = expr.convert(result, expr.NCHW)
    array = np.array(plain.read() if plain.size else []).reshape(plain.shape)
    return array if output.dtype is None else array.astype(output.dtype.numpy())
