"""What decompositions of several themes ask of their operands, and do with them."""

from collections.abc import Sequence

from passwright import Builder, Dim, Value, dtype, fact, need, shape
from passwright_standard._common.views import constant_target


def need_floats(x: Value, operator: str) -> None:
    known = fact(x).dtype
    need(known and known.is_floating_point(), f"{operator}'s input is not known to hold floats")


def number(op: Builder, value: float, like: Value) -> Value:
    return op.constant(value, dtype(like))


def scaled(op: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else op.Mul(x, factor)


def reshaped(op: Builder, x: Value, sizes: Sequence[Dim]) -> Value:
    """`x` in another shape, by a Reshape with a constant target unless it has that shape."""
    return x if shape(x) == tuple(sizes) else op.Reshape(x, constant_target(shape(x), sizes))


def transposed(op: Builder, x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=list(order))


def joined(op: Builder, parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)
