"""What decompositions of several themes ask of their operands, and do with them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike, NDArray

from passwright import (
    Builder,
    Context,
    Dim,
    Value,
    analysis,
    bounds,
    const,
    dtype,
    fact,
    inputs,
    need,
    rank,
    shape,
    static_size,
)
from passwright_standard._common.sizes import size_of
from passwright_standard._common.views import constant_target


def need_floats(x: Value, operator: str) -> None:
    known = fact(x).dtype
    need(known and known.is_floating_point(), f"{operator}'s input is not known to hold floats")


def float_limits(like: Value) -> "np.finfo[Any]":  # numpy 1 cannot evaluate that
    need(dtype(like).kind == "f", "the type is not float16, float32 or float64")
    return np.finfo(dtype(like))


def largest_float(like: Value) -> float:
    return float(float_limits(like).max)


def is_finite(x: Value) -> bool:
    ends = bounds(x)
    return ends is not None and all(map(math.isfinite, ends))


def is_from_front(indices: Value) -> bool:
    """Whether no index is negative."""
    ends = bounds(indices)
    return ends is not None and ends[0] >= 0


def counted_from_front(op: Builder, indices: Value, x: Value, axis: int) -> Value:
    """Indices into an axis of `x`, in int64, with its size added to the negative ones."""
    indices = cast(op, indices, np.int64)
    if is_from_front(indices):
        return indices
    is_negative = op.Cast(op.Greater(0, indices), to=ir.DataType.INT64)
    return op.Add(indices, op.Mul(is_negative, op.Squeeze(size_of(op, x, axis), [0])))


def is_nonnegative(x: Value, depth: int = 4) -> bool:
    """Whether a float is known never to be below 0, nor to be -0."""
    span, node = fact(x).span, x.producer()
    if span is not None and span[0] > 0:
        return True
    if node is None or node.domain or not depth:
        return False
    operands = [each for each in inputs(node) if each is not None]
    if node.op_type in ("ReduceMean", "ReduceSum", "Sqrt"):
        return is_nonnegative(operands[0], depth - 1)
    if node.op_type == "Add":
        return all(is_nonnegative(each, depth - 1) for each in operands)
    is_square = node.op_type == "Mul" and operands[0] is operands[1]
    is_square |= node.op_type == "Pow" and fact(operands[1]).span == (2, 2)
    return is_square or node.op_type in ("Abs", "Exp", "Sigmoid", "ReduceSumSquare", "ReduceL2")


def scaled(op: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else op.Mul(x, factor)


def reshaped(op: Builder, x: Value, sizes: Sequence[Dim]) -> Value:
    """`x` in another shape, by a Reshape with a constant target unless it has that shape."""
    return x if shape(x) == tuple(sizes) else op.Reshape(x, constant_target(shape(x), sizes))


def transposed(op: Builder, x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=list(order))


def joined(op: Builder, parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def _target_types(model: ir.Model, context: Context) -> tuple[str, ...]:
    return context.target.dtypes


def need_float32(what: str) -> None:
    """Refuse if the target would compute `what`, which is written in float32, in fewer bits."""
    types = analysis(_target_types)
    need(not types or "float32" in types, f"{what} need float32, which the target lacks")


def cast(op: Builder, x: Value, to: DTypeLike) -> Value:
    return x if dtype(x) == to else op.Cast(x, to=np.dtype(to))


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


def positions(op: Builder, x: Value, axis: int) -> Value:
    """0, 1, 2 and so on for one axis, in a shape that broadcasts against `x`."""
    size, later = shape(x)[axis], rank(x) - 1 - axis % rank(x)
    if isinstance(size, int):
        return op.constant(np.arange(size, dtype=np.int64).reshape(size, *[1] * later))
    counts = op.Range(0, op.Squeeze(size_of(op, x, axis), [0]), 1)
    return op.Unsqueeze(counts, list(range(1, later + 1))) if later else counts
