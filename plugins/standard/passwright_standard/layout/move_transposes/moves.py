"""How a node computes the same thing on reordered axes."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import onnx_ir as ir

from passwright import (
    Axes,
    Builder,
    Dim,
    Trait,
    at_least,
    attr,
    axes_of,
    const,
    dtype,
    need,
    rank,
    shape,
    traits,
)
from passwright_standard._common.views import viewed
from passwright_standard.layout.axes import Operands, operand, restated, standard_name
from passwright_standard.layout.move_transposes.orders import Order, inverse, permuted


@dataclasses.dataclass(frozen=True)
class Move:
    """One way for a node to run on reordered axes."""

    operands: dict[int, Order]
    """The order in which it then takes each of these inputs. The others stay as they are."""
    result: Order
    """The order in which it then gives its results."""
    build: Callable[[Builder, Operands], Any]
    """Builds the new node, given all of its inputs."""


def move_of(node: ir.Node, order: Order, *, of_result: bool) -> Move:
    """The move in which a node gives its result in `order`, or else takes its data in it."""
    name = node.op_type
    if standard_name(node) == "MatMul":
        return _product(node, order)
    axes = axes_of(node)
    if Trait.RESHAPES in traits(node) and Trait.UNARY not in traits(node):
        return _view(node, axes, order, of_result)
    labels = axes.outputs[0] if 0 in axes.broadcast else axes.inputs[0]
    # A quantized constant may gain leading axes, so that it can be broadcast as before.
    added = len(order) - len(labels)
    may_gain = added > 0 and traits(node) & (Trait.QUANTIZES | Trait.DEQUANTIZES)
    need(not added or may_gain, f"{name} changes the number of axes")
    fixed = range(added + axes.movable, len(order))
    need(
        axes.movable and order[fixed.start :] == tuple(fixed),
        f"{name} depends on the order of its axes",
    )
    if standard_name(node) in ("Resize", "Upsample"):
        _need_portable_resize(node, axes, order)
    operands = {
        index: order
        for index, own in enumerate(axes.inputs)
        if index == 0 or index in axes.broadcast or (len(own) == len(order) and {*own} != {None})
    }
    places = {old - added: new for old, new in enumerate(inverse(order)) if old >= added}
    return Move(
        operands,
        order if len(axes.outputs[0]) == len(labels) else _order_of_rest(labels, axes, order),
        lambda op, given: restated(op, node, axes, given, places),
    )


def _order_of_rest(labels: Sequence[Hashable], axes: Axes, order: Order) -> Order:
    """The order of a result that has lost some of the axes."""
    result = axes.outputs[0]
    return tuple(result.index(each) for each in permuted(labels, order) if each in result)


def _need_portable_resize(node: ir.Node, axes: Axes, order: Order) -> None:
    # onnxruntime interpolates integers differently in each layout.
    is_exact = attr(node, "mode") == "nearest" or dtype(operand(node)).kind == "f"
    need(is_exact, "Resize interpolates integers")
    need(
        {*axes.resized}.isdisjoint(order[:2]),
        f"{node.op_type} would resize one of the first two axes, which OpenCV and MNN cannot",
    )


def _product(node: ir.Node, order: Order) -> Move:
    """On a channels-last image, a product with weights is a 1x1 convolution. Keras writes it so."""
    x, weights = operand(node), const(operand(node, 1))
    need(weights and weights.ndim == 2, "MatMul's second input is not a constant matrix")
    need(rank(x) == 4 and order == (0, 3, 1, 2), "MatMul would not become a 2-D convolution")
    need(dtype(x).name in ("float32", "float16"), "runtimes have no Conv for MatMul's type")
    sizes = (*shape(x)[1:], shape(node.outputs[0])[-1])
    need(all(at_least(size, 1) for size in sizes), "MatMul's image may be empty")
    return Move(
        {0: order, 1: (1, 0)},
        order,
        lambda op, given: op.Conv(given[0], op.Unsqueeze(given[1], [2, 3]), kernel_shape=[1, 1]),
    )


def _view(node: ir.Node, axes: Axes, order: Order, of_result: bool) -> Move:
    x, y = operand(node), node.outputs[0]
    need(rank(y if of_result else x) == len(order), f"{node.op_type} changes the number of axes")
    before, after = _long_axes(shape(x), axes.inputs[0]), _long_axes(shape(y), axes.outputs[0])
    if of_result:
        source, result = _order_across_view(after, before, rank(x), order), order
    else:
        source, result = order, _order_across_view(before, after, rank(y), order)
    sizes = permuted(shape(y), result)
    return Move({0: source}, result, lambda op, given: viewed(op, given[0] or x, sizes))


def _long_axes(sizes: Sequence[Dim], labels: Sequence[Hashable]) -> dict[int, Hashable]:
    return {axis: label for axis, label in enumerate(labels) if sizes[axis] != 1}


def _order_across_view(
    near: dict[int, Hashable], far: dict[int, Hashable], far_rank: int, order: Order
) -> Order:
    """The order on the far side of a view that has the elements as `order` has them on this one."""
    ordered = [axis for axis in order if axis in near]
    groups = list(dict.fromkeys(near[axis] for axis in ordered))
    need({*far.values()} <= {*groups}, "the view has an axis of unknown origin")
    regrouped = sorted(near, key=lambda axis: groups.index(near[axis]))
    need(regrouped == ordered, "the view merges axes that the Transpose parts or swaps")
    found = sorted(far, key=lambda axis: groups.index(far[axis]))
    # An axis of size 1 can stand anywhere. A batch stays first, and others stay before the next.
    for each in reversed(range(far_rank)):
        if each not in far:
            is_last = each == far_rank - 1
            found.insert(0 if each == 0 else len(found) if is_last else found.index(each + 1), each)
    return tuple(found)
