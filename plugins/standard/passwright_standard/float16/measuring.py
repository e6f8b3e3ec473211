"""The activations that float16 cannot hold, as seen on the user's samples."""

import numpy as np
import onnx_ir as ir

from passwright import Context, Value
from passwright_standard.float16.magnitudes import SINGLE

_LARGEST = 32768  # half of float16's largest number, which leaves room for other inputs
_SMALLEST = 2.0**-14  # below this, float16 loses digits
_NEEDS_EVERY_ELEMENT = frozenset({"Log", "Reciprocal", "Sqrt"})


def out_of_range_nodes(model: ir.Model, context: Context) -> set[ir.Node]:
    """The nodes that give or read a value of the main graph which overflows or vanishes."""
    values = [value for value in model.graph.inputs if not value.is_initializer()]
    values += [value for node in model.graph for value in node.outputs if not context.const(value)]
    values = [value for value in values if value.name and context.fact(value).dtype == SINGLE]
    if not (context.samples and values):
        return set()
    unfit = {
        value
        for arrays in context.evaluate(values)
        for value, array in zip(values, arrays)
        if not _fits(value, array)
    }
    return {node for value in unfit for node in (value.producer(), *value.consumers()) if node}


def _fits(value: Value, array: np.ndarray) -> bool:
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    if not sizes.size:
        return True
    is_magnified = any(
        user.op_type in _NEEDS_EVERY_ELEMENT or (user.op_type, index) == ("Div", 1)
        for user, index in value.uses()
    )
    # Small elements beside ordinary ones do no harm, unless something divides by them.
    smallest = sizes.min() if is_magnified else sizes.max()
    return bool(smallest >= _SMALLEST and sizes.max() <= _LARGEST)
