"""What decompositions of several themes ask of their operands, and do with them."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passwright import Builder, Dim, Value, const, dtype, fact, need, rank, shape, static_size
from passwright_standard._common.views import constant_target


def need_floats(x: Value, operator: str) -> None:
    known = fact(x).dtype
    need(known and known.is_floating_point(), f"{operator}'s input is not known to hold floats")


def largest_float(like: Value) -> float:
    need(dtype(like).kind == "f", "the type is not float16, float32 or float64")
    return float(np.finfo(dtype(like)).max)


def scaled(op: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else op.Mul(x, factor)


def reshaped(op: Builder, x: Value, sizes: Sequence[Dim]) -> Value:
    """`x` in another shape, by a Reshape with a constant target unless it has that shape."""
    return x if shape(x) == tuple(sizes) else op.Reshape(x, constant_target(shape(x), sizes))


def transposed(op: Builder, x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=list(order))


def joined(op: Builder, parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def in_float32(op: Builder, x: Value, compute: Callable[[Value], Value]) -> Value:
    """`compute(x)`, but in float32 for narrower floats, whose sums and squares would overflow."""
    if dtype(x).kind in "iu" or dtype(x).itemsize >= 4:
        return compute(x)
    return op.Cast(compute(op.Cast(x, to=ir.DataType.FLOAT)), to=dtype(x))


def integers(value: Value, what: str) -> NDArray[np.int64]:
    """The elements of a constant, or of a small tensor that is computed but always the same."""
    if known := const(value):
        return known.numpy().astype(np.int64)
    content = fact(value).content
    is_fixed = content is not None and all(isinstance(each, int) for each in content)
    need(is_fixed, f"{what} are not constant")
    return np.array(content, np.int64).reshape(static_shape(value))


def static_shape(x: Value) -> list[int]:
    return [static_size(x, index) for index in range(rank(x))]


def size_of(op: Builder, x: Value, axis: int) -> Value:
    """The size of an axis as a tensor of one element, which is a constant if it can be."""
    size = shape(x)[axis]
    if isinstance(size, int):
        return op.constant([size])
    return op.Slice(op.Shape(x), [axis % rank(x)], [axis % rank(x) + 1])
