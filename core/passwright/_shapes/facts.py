"""What is known about one value."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from passwright._ir.const import Const
from passwright._shapes.dims import Dim, Expr

MAX_CONTENT = 64
COUNTING_TYPES = frozenset({ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL})

Span = tuple[float, float]


class Fact(NamedTuple):
    """What holds for a value on every input that the model accepts. None stands for unknown."""

    dtype: ir.DataType | None = None
    shape: tuple[Dim, ...] | None = None
    content: tuple[Dim, ...] | None = None
    """The elements of a small integer or boolean tensor, flattened."""
    span: Span | None = None
    """Bounds on every element, none of which is then NaN."""


UNKNOWN = Fact()


def of_constant(const: Const) -> Fact:
    kind = const.dtype.kind
    if kind not in "biuf" or const.size > (MAX_CONTENT if kind == "f" else 1024):
        return Fact(const.tensor.dtype, const.shape)
    return _of_data(const.tensor.dtype, const.shape, const.numpy().tobytes())


@functools.lru_cache(maxsize=4096)
def _of_data(dtype: ir.DataType, shape: tuple[int, ...], data: bytes) -> Fact:
    array = np.frombuffer(data, dtype.numpy())
    is_listed = dtype in COUNTING_TYPES and array.size <= MAX_CONTENT
    content = tuple(map(int, array)) if is_listed else None
    if not array.size or np.isnan(array).any():
        return Fact(dtype, shape, content)
    ends = content or (array.min().item(), array.max().item())
    return Fact(dtype, shape, content, (min(ends), max(ends)))


def numbers(dims: tuple[Dim, ...] | None) -> tuple[int, ...] | None:
    """`dims`, if they are all plain numbers."""
    if dims is None or Expr in map(type, dims):
        return None
    return dims  # type: ignore[return-value]


def is_static(fact: Fact) -> bool:
    """Whether the shape is known, and the fact holds no symbol."""
    return fact.shape is not None and numbers((*fact.shape, *(fact.content or ()))) is not None


def contradiction(old: Fact, new: Fact) -> str | None:
    """Say why two facts cannot be about the same value."""
    if old.dtype is not None and new.dtype is not None and old.dtype != new.dtype:
        return f"the type would change from {old.dtype.name} to {new.dtype.name}"
    if old.shape is None or new.shape is None:
        return None
    if len(old.shape) != len(new.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(old.shape, new.shape)
    ):
        return f"the shape would change from {list(old.shape)} to {list(new.shape)}"
    return None


def combined(old: Fact, new: Fact) -> Fact:
    """Two facts about one value as one. It is `old` itself unless `new` adds something."""
    if old == new or contradiction(old, new):
        return old

    def firmer(a: tuple[Dim, ...] | None, b: tuple[Dim, ...] | None) -> tuple[Dim, ...] | None:
        if a is None or b is None:
            return b if a is None else a
        return tuple(y if isinstance(y, int) else x for x, y in zip(a, b))

    result = Fact(
        new.dtype if old.dtype is None else old.dtype,
        firmer(old.shape, new.shape),
        firmer(old.content, new.content),
        old.span or new.span,
    )
    return old if result == old else result
