"""Orders of axes. A value in the order `p` is what `Transpose(value, perm=p)` gives."""

from collections.abc import Sequence
from typing import TypeVar

import onnx_ir as ir

from passwright import Dim, Value, attr, fact, shape
from passwright_standard.layout.axes import standard_name

Order = tuple[int, ...]
_Item = TypeVar("_Item")


def permuted(items: Sequence[_Item], order: Order) -> tuple[_Item, ...]:
    return tuple(items[axis] for axis in order)


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def is_sorted(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(axes)


def transposition(node: ir.Node | None) -> Order | None:
    """The permutation of a Transpose whose input has a known rank; None for any other node."""
    if node is None or standard_name(node) != "Transpose" or node.inputs[0] is None:
        return None
    sizes = fact(node.inputs[0]).shape
    if sizes is None or fact(node.outputs[0]).shape is None:
        return None
    axes = list(range(len(sizes)))
    perm = attr(node, "perm") or axes[::-1]
    return tuple(perm) if sorted(perm) == axes else None


def broadcast_shape(value: Value, order: Order) -> tuple[Dim, ...]:
    """The shape of a value, with the leading 1s that it needs to have the axes of `order`."""
    sizes = shape(value)
    return (1,) * (len(order) - len(sizes)) + sizes


def moves_data(value: Value, order: Order) -> bool:
    """Whether the elements change places. Moving only axes of size 1 is a view."""
    sizes = broadcast_shape(value, order)
    return not is_sorted([axis for axis in order if sizes[axis] != 1])


def differs_in(value: Value, order: Order) -> bool:
    """Whether a value in this order is another tensor than it is now."""
    sizes = broadcast_shape(value, order)
    return moves_data(value, order) or permuted(sizes, order) != sizes
