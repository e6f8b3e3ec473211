"""Operators that give the same elements another shape, and how best to spell one."""

from collections.abc import Sequence

from passwright import Builder, Dim, Value, at_least, need, shape

VIEW = "(Reshape | Flatten | Squeeze | Unsqueeze)"
MOVES = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")
# Elementwise operators, which a view or a Transpose can pass.
UNARY = """(Abs | Cast | Ceil | Clip | Cos | Elu | Erf | Exp | Floor | Gelu | HardSigmoid
    | HardSwish | LeakyRelu | Log | Neg | Not | Reciprocal | Relu | Selu | Sigmoid | Sin | Softplus
    | Sqrt | Tanh)"""
BINARY = "(Add | Sub | Mul | Div | Pow | Min | Max)"


def _target(source: Sequence[Dim] | None, result: Sequence[Dim]) -> list[int] | None:
    target = [
        size if isinstance(size, int) and size > 0
        else 0 if source is not None and axis < len(source) and source[axis] == size
        else -1
        for axis, size in enumerate(result)
    ]  # fmt: skip
    others = [size for size, entry in zip(result, target) if entry != -1]
    if len(others) == len(result):
        return target
    # -1 cannot be solved beside an empty dimension.
    is_solvable = len(others) == len(result) - 1 and all(at_least(size, 1) for size in others)
    return target if is_solvable else None


def constant_target(source: Sequence[Dim] | None, result: Sequence[Dim]) -> list[int]:
    """A target for Reshape that gives `result` for every input."""
    target = _target(source, result)
    need(target is not None, "no constant target is right for every size")
    return target or []


def _added_axes(short: Sequence[Dim], long: Sequence[Dim]) -> list[int] | None:
    """Where `long` has a 1 that `short` lacks, if that is all the difference."""
    added, rest = [], list(short)
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            rest.pop(0)
        elif size == 1:
            added.append(axis)
        else:
            return None
    return None if rest else added


def is_viewable(source: Sequence[Dim], result: Sequence[Dim]) -> bool:
    ways = _added_axes(source, result), _added_axes(result, source), _target(source, result)
    return any(way is not None for way in ways)


def viewed(op: Builder, x: Value, result: Sequence[Dim]) -> Value:
    """`x` in the shape `result`, by at most one node that needs no sizes at run time."""
    source = shape(x)
    if tuple(result) == source:
        return x
    if axes := _added_axes(source, result):
        return op.Unsqueeze(x, axes)
    if axes := _added_axes(result, source):
        return op.Squeeze(x, axes)
    return op.Reshape(x, constant_target(source, result))
