"""Running a model in tract."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import passwright
from passwright import LoadOptions, Runtime

Arrays = Mapping[str, Any]


class Tract(Runtime):
    """It compiles the model for each set of input sizes, as tract is mostly used."""

    name = "tract"
    package = "tract"
    devices = ("cpu",)
    max_threads = 1  # its Python package has no setting for more

    def load(self, path: Path, options: LoadOptions) -> Callable[[Arrays], Arrays]:
        os.environ["RUST_BACKTRACE"] = "0"  # of this process; it would bury each error's cause
        import tract

        graph = passwright.load(path).graph
        inputs = [str(value.name) for value in graph.inputs if not value.is_initializer()]
        outputs = [str(value.name) for value in graph.outputs]

        @functools.lru_cache(maxsize=1)  # each plan holds a copy of the weights
        def plan(*facts: str) -> Any:
            model = tract.onnx().load(path)
            for index, fact in enumerate(facts):
                model.set_input_fact(index, fact)
            for index in range(len(outputs)):
                model.set_output_fact(index, None)
            return model.into_model().into_runnable()

        def run(feed: Arrays) -> Arrays:
            arrays = [feed[name] for name in inputs]
            results = plan(*map(_fact, arrays)).run(arrays)
            return {name: tensor.to_numpy() for name, tensor in zip(outputs, results)}

        return run


def _fact(array: Any) -> str:
    """A shape and a type in tract's notation, such as `1,3,224,224,f32`."""
    kind = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
    return ",".join([*map(str, array.shape), kind])
