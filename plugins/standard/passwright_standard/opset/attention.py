"""The standard Attention, whose mask changed its meaning."""

from typing import Any

import numpy as np

from passwright import Builder, Value, dtype, rank, shape
from passwright_standard.opset.source import Conversion, SourceNode

NO_MASKED_ROWS = "no row of an Attention's scores is masked entirely"


def short_mask(op: Builder, old: SourceNode) -> Any:
    """Opset 23 broadcasts a mask that is shorter than the keys, and later ones pad it."""
    q, k, v, mask, past = (old.input(index) for index in range(5))
    if mask is None:
        return None
    keys = [k] if past is None else [k, past]
    if rank(mask) and shape(mask)[-1] == sum(shape(each)[-2] for each in keys):
        return None
    length = _size(op, k, -2) if past is None else op.Add(_size(op, k, -2), _size(op, past, -2))
    if old.opset < 24 or not rank(mask):
        mask = op.Expand(mask, length)
    else:
        missing = op.Sub(length, _size(op, mask, -1))
        pads = op.Concat([0] * (2 * rank(mask) - 1), missing, axis=0)
        hidden = False if dtype(mask) == np.bool_ else -np.inf
        mask = op.Pad(mask, pads, op.constant(hidden, dtype(mask)))
    return old.rebuild(op, q, k, v, mask, *old.inputs[4:])


def _size(op: Builder, x: Value, axis: int) -> Value:
    size = shape(x)[axis]
    return op.constant([size]) if isinstance(size, int) else op.Gather(op.Shape(x), [axis])


CONVERSIONS = {"Attention": Conversion(short_mask, [24])}
