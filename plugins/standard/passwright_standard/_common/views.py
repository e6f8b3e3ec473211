"""Operators that give the same elements another shape, and how best to spell one."""

from collections.abc import Sequence

from passwright import Builder, Dim, Trait, Value, at_least, need, shape
from passwright_standard._common.patterns import any_with

VIEW = any_with(Trait.RESHAPES, but=["Identity"])
UNARY = any_with(Trait.UNARY, but=["Identity"])
BINARY = any_with(Trait.ELEMENTWISE, but=["Where"])


def _target_entry(source: Sequence[Dim], axis: int, size: Dim) -> int:
    if isinstance(size, int) and size > 0:
        return size
    is_copied = axis < len(source) and source[axis] == size
    return 0 if is_copied else -1


def _target(source: Sequence[Dim] | None, result: Sequence[Dim]) -> list[int] | None:
    target = [_target_entry(source or (), axis, size) for axis, size in enumerate(result)]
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


def _unsqueezed_axis(source: Sequence[Dim], result: Sequence[Dim]) -> list[int] | None:
    """OpenCV 4 refuses an Unsqueeze of several axes, so those take a Reshape."""
    added = _added_axes(source, result)
    return added if added is not None and len(added) <= 1 else None


def is_viewable(source: Sequence[Dim], result: Sequence[Dim]) -> bool:
    """Whether `viewed` can give a tensor of the shape `source` the shape `result`."""
    ways = _unsqueezed_axis(source, result), _added_axes(result, source), _target(source, result)
    return any(way is not None for way in ways)


def viewed(op: Builder, x: Value, result: Sequence[Dim]) -> Value:
    """`x` in the shape `result`, by at most one node that needs no sizes at run time."""
    source = shape(x)
    if tuple(result) == source:
        return x
    can_reshape = op.has("Reshape") and _target(source, result) is not None
    if (axes := _unsqueezed_axis(source, result)) and (op.has("Unsqueeze") or not can_reshape):
        return op.Unsqueeze(x, axes)
    if (axes := _added_axes(result, source)) and (op.has("Squeeze") or not can_reshape):
        return op.Squeeze(x, axes)
    return op.Reshape(x, constant_target(source, result))
