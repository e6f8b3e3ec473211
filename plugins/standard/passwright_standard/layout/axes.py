"""A node's operands, and building it again for axes that stand in other places."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright import (
    Axes,
    Builder,
    Refusal,
    Trait,
    Value,
    attr,
    dtype,
    inputs,
    static_size,
    traits,
)

Operands = list[Value | None]


def standard_name(node: ir.Node | None) -> str | None:
    """The operator of a node, unless it belongs to another domain."""
    return None if node is None or node.domain else node.op_type


def operand(node: ir.Node, index: int = 0) -> Value:
    """An input that the operator cannot do without."""
    given = inputs(node)
    if index >= len(given) or (found := given[index]) is None:
        raise Refusal(f"{node.op_type} lacks input {index}")
    return found


def restated(
    op: Builder,
    node: ir.Node,
    axes: Axes,
    given: Operands,
    places: Mapping[int, int],
    *,
    from_back: bool = False,
) -> Any:
    """The node on the inputs `given`, in which the axes have these new `places`, or are gone."""
    operands: list[Any] = list(given)
    attrs: dict[str, Any] = {}
    for place, kind, named in axes.settings:
        new: Any
        if kind == "entries":
            old = attr(node, place) if isinstance(place, str) else operands[place]
            new = reordered_list(op, old, sorted(places, key=places.__getitem__))
        else:
            # Runtimes expect the last axis of a normalization as -1.
            is_last = from_back or min(named, default=0) >= axes.movable
            new = [places[each] - len(places) * is_last for each in named if each in places]
            new = new[0] if kind == "axis" else new
        if isinstance(place, str):
            attrs[place] = new
        else:
            operands += [None] * (place + 1 - len(operands))
            operands[place] = sorted(new) if Trait.REDUCES in traits(node) else new
    if standard_name(node) == "Slice":
        return _ascending_slice(op, node, *operands)
    return op.remake(node, *operands, **attrs)


def reordered_list(op: Builder, entries: Value | list[float], order: Sequence[int]) -> Any:
    """Reorder a list that has one entry for each axis, or all the starts and then all the ends."""
    if isinstance(entries, list):
        return [entries[each] for each in order]
    runs = range(0, static_size(entries, 0), len(order))
    return op.Gather(entries, [start + each for start in runs for each in order])


def _ascending_slice(
    op: Builder, node: ir.Node, x: Value, starts: Any, ends: Any, axes: list[int], steps: Any = None
) -> Any:
    if axes != sorted(axes):
        order = [axes.index(each) for each in sorted(axes)]
        starts, ends, steps = (v and reordered_list(op, v, order) for v in (starts, ends, steps))
    return op.Slice(x, starts, ends, op.constant(sorted(axes), dtype(operand(node, 1))), steps)
