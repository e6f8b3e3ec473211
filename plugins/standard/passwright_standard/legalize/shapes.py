"""Operators that change or read only a shape or a type."""

import functools
from typing import Any

from passwright import Builder, Value, assume, dtype, need, rank, rule, shape
from passwright_standard._common.sizes import size_of
from passwright_standard._common.views import constant_target
from passwright_standard.legalize.operands import integers, joined
from passwright_standard.opset.operands import NONEMPTY


@rule("Identity(x)")
def identity(op: Builder, x: Value) -> Value:
    """Identity(x) → x"""
    return x


@rule("y = (Flatten | Squeeze | Unsqueeze | Identity)(x, *_, **_)")
def view_as_reshape(op: Builder, x: Value, y: Value) -> Value:
    """Flatten, Squeeze, Unsqueeze or Identity → Reshape to a constant target"""
    return op.Reshape(x, constant_target(shape(x), shape(y)))


@rule("Flatten(x, axis=axis)")
def flatten_dynamic(op: Builder, x: Value, axis: int) -> Value:
    """Flatten(x) → Reshape to products of the sizes of x"""
    sizes = [size_of(op, x, index) for index in range(rank(x))]
    halves = [
        functools.reduce(op.Mul, half, op.constant([1])) for half in (sizes[:axis], sizes[axis:])
    ]
    return _reshaped_to(op, x, halves)


@rule("y = (Squeeze | Unsqueeze)(x, axes)")
def squeeze_dynamic(op: Builder, x: Value, y: Value, axes: Value) -> Value:
    """Squeeze or Unsqueeze → Reshape to a target from Shape(x)"""
    listed = {each % max(rank(x), rank(y)) for each in integers(axes, "the axes").reshape(-1)}
    sizes = [size_of(op, x, index) for index in range(rank(x))]
    if rank(y) < rank(x):
        return _reshaped_to(op, x, [size for i, size in enumerate(sizes) if i not in listed])
    for index in sorted(listed):
        sizes.insert(index, op.constant([1]))
    return _reshaped_to(op, x, sizes)


def _reshaped_to(op: Builder, x: Value, sizes: list[Value]) -> Value:
    if op.opset < 14:  # where a size of 0 can only mean "as in the input"
        assume(NONEMPTY)
    return op.Reshape(x, joined(op, sizes, 0), allowzero=int(op.opset >= 14))


@rule("y = (Shape | Size)(_, **_)")
def fixed_sizes(op: Builder, y: Value) -> Value:
    """Shape(x) or Size(x) → a constant, if the sizes are fixed"""
    return op.constant(integers(y, "the sizes"))


@rule("CastLike(x, like, **attrs)")
def cast_like(op: Builder, x: Value, like: Value, attrs: dict[str, Any]) -> Value:
    """CastLike(x, like) → Cast(x)"""
    return x if dtype(x) == dtype(like) else op.Cast(x, to=dtype(like), **attrs)


@rule("y = Cast(x, **_)")
def same_type(op: Builder, x: Value, y: Value) -> Value:
    """Cast(x) → x, if it has that type"""
    need(dtype(x) == dtype(y), "Cast changes the type")
    return x


DECOMPOSITIONS = [
    identity,
    view_as_reshape,
    flatten_dynamic,
    squeeze_dynamic,
    fixed_sizes,
    cast_like,
    same_type,
]
