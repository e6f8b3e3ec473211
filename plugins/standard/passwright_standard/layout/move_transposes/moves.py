"""How each kind of operator computes the same thing on reordered axes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from passwright import (
    Builder,
    Dim,
    Refusal,
    Trait,
    Value,
    at_least,
    attr,
    axis,
    const,
    dtype,
    inputs,
    need,
    rank,
    shape,
    static_size,
    traits,
)
from passwright_standard._common.views import viewed
from passwright_standard.layout.axes import (
    listed_axes,
    need_one_axis,
    operand,
    optional_operand,
    reduced_axes,
    standard_name,
    view_groups,
    working_axis,
)
from passwright_standard.layout.move_transposes.orders import Order, is_sorted, permuted

Operands = list[Value | None]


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
    found, name = traits(node), standard_name(node)
    if found & (Trait.QUANTIZES | Trait.DEQUANTIZES) and Trait.QUANTIZED not in found:
        return _quantization(node, order)
    if found & (Trait.ELEMENTWISE | Trait.UNARY):
        return _elementwise(node, order)
    if Trait.RESHAPES in found:
        return _view(node, order, of_result)
    if Trait.REDUCES in found:
        return _reduction(node, order)
    if Trait.ALONG_AXIS in found:
        return _along_axis(node, order)
    if name in _BY_NAME:
        return _BY_NAME[name](node, order)
    raise Refusal(f"{node.op_type} depends on the order of its axes")


def _need_rank(node: ir.Node, value: Value, order: Order) -> None:
    need(rank(value) == len(order), f"{node.op_type} changes the number of axes")


def _new_axes(axes: Sequence[int], order: Order) -> list[int]:
    return [order.index(each) for each in axes]


def _without(order: Order, dropped: Sequence[int]) -> Order:
    """The order of the axes that are left when `dropped` are gone."""
    left = [each for each in order if each not in dropped]
    return tuple(sorted(left).index(each) for each in left)


def _reordered_list(op: Builder, entries: Value, order: Order) -> Value:
    """Reorder a list that has one entry for each axis, or all the starts and then all the ends."""
    runs = range(0, static_size(entries, 0), len(order))
    return op.Gather(entries, [start + each for start in runs for each in order])


def _elementwise(node: ir.Node, order: Order) -> Move:
    _need_rank(node, node.outputs[0], order)
    count = 1 if Trait.UNARY in traits(node) else len(inputs(node))
    operands = {index: order for index in range(count) if optional_operand(node, index)}
    return Move(operands, order, lambda op, given: op.remake(node, *given))


def _quantization(node: ir.Node, order: Order) -> Move:
    """It may gain leading axes, so that a quantized constant can be broadcast as before."""
    added = len(order) - rank(operand(node))
    need(added >= 0 and not attr(node, "block_size"), f"{node.op_type} works in blocks")
    attrs = {}
    if any(size != 1 for each in inputs(node)[1:] if each is not None for size in shape(each)):
        attrs["axis"] = order.index(added + working_axis(node))
    return Move({0: order}, order, lambda op, given: op.remake(node, *given, **attrs))


def _along_axis(node: ir.Node, order: Order) -> Move:
    _need_rank(node, operand(node), order)
    ranks = {index: rank(each) for index, each in enumerate(inputs(node)) if each is not None}
    need(set(ranks.values()) <= {0, 1, len(order)}, f"{node.op_type}'s inputs differ in rank")
    new_axis = order.index(working_axis(node))

    def build(op: Builder, given: Operands) -> Any:
        need_one_axis(op, node)
        return op.remake(node, *given, axis=new_axis)

    return Move({index: order for index in ranks if ranks[index] == len(order)}, order, build)


def _reduction(node: ir.Node, order: Order) -> Move:
    _need_rank(node, operand(node), order)
    axes = reduced_axes(node)
    new_axes = sorted(_new_axes(axes, order))
    return Move(
        {0: order},
        order if attr(node, "keepdims") else _without(order, axes),
        lambda op, given: op.remake(node, given[0], new_axes, *given[2:]),
    )


def _on_one_axis(node: ir.Node, order: Order) -> Move:
    """For Gather, ArgMax and ArgMin, which keep their axis or drop it."""
    _need_rank(node, operand(node), order)
    old_axis, lost = working_axis(node), len(order) - rank(node.outputs[0])
    need(lost in (0, 1), f"{node.op_type}'s indices have several axes")
    return Move(
        {0: order},
        _without(order, [old_axis]) if lost else order,
        lambda op, given: op.remake(node, *given, axis=order.index(old_axis)),
    )


def _normalization(node: ir.Node, order: Order) -> Move:
    _need_rank(node, operand(node), order)
    first = working_axis(node)
    stay = order[first:] == tuple(range(first, len(order)))
    need(stay, f"{node.op_type} works only on the last axes")
    operands = {index: order for index, each in enumerate(inputs(node)) if each is not None}
    return Move(operands, order, lambda op, given: op.remake(node, *given))


def _slice(node: ir.Node, order: Order) -> Move:
    _need_rank(node, operand(node), order)
    axes = listed_axes(node, 3) or range(static_size(operand(node, 1), 0))
    new_axes = _new_axes(axes, order)
    ascending = tuple(new_axes.index(each) for each in sorted(new_axes))

    def build(op: Builder, given: Operands) -> Any:
        lists = [optional_operand(node, index) for index in (1, 2, 4)]
        if not is_sorted(new_axes):
            lists = [each and _reordered_list(op, each, ascending) for each in lists]
        starts, ends, steps = lists
        axes = op.constant(sorted(new_axes), dtype(operand(node, 1)))
        return op.Slice(given[0], starts, ends, axes, steps)

    return Move({0: order}, order, build)


def _pad(node: ir.Node, order: Order) -> Move:
    _need_rank(node, operand(node), order)
    axes = listed_axes(node, 3)

    def build(op: Builder, given: Operands) -> Any:
        pads, value = operand(node, 1), optional_operand(node, 2)
        if axes is None:
            return op.remake(node, given[0], _reordered_list(op, pads, order), value)
        return op.remake(node, given[0], pads, value, _new_axes(axes, order))

    return Move({0: order}, order, build)


def _repetition(node: ir.Node, order: Order) -> Move:
    """For Tile and Expand."""
    _need_rank(node, node.outputs[0], order)
    sizes = operand(node, 1)
    need(shape(sizes) == (len(order),), f"{node.op_type} does not list every axis")
    return Move(
        {0: order},
        order,
        lambda op, given: op.remake(node, given[0], _reordered_list(op, sizes, order)),
    )


def _resize(node: ir.Node, order: Order) -> Move:
    x = operand(node)
    _need_rank(node, x, order)
    listed = [axis(x, each) for each in attr(node, "axes") or ()]
    need(attr(node, "scales") is None, f"{node.op_type} has its scales as an attribute")
    # onnxruntime interpolates integers differently in each layout.
    need(attr(node, "mode") == "nearest" or dtype(x).kind == "f", "Resize interpolates integers")
    need(
        not _resized_axes(node, listed or list(range(len(order)))) & set(order[:2]),
        f"{node.op_type} would resize one of the first two axes, which OpenCV and MNN cannot",
    )

    def build(op: Builder, given: Operands) -> Any:
        if listed:
            return op.remake(node, *given, axes=_new_axes(listed, order))
        lists = [
            each if each is None or shape(each) == (0,) else _reordered_list(op, each, order)
            for each in given[1:]
        ]
        return op.remake(node, given[0], *lists)

    return Move({0: order}, order, build)


def _resized_axes(node: ir.Node, listed: list[int]) -> set[int]:
    """A scale such as 1.2 may leave the size of an axis as it is, and still move its elements."""
    sizes = zip(shape(operand(node)), shape(node.outputs[0]))
    resized = {index for index, (old, new) in enumerate(sizes) if old != new}
    scales = const(optional_operand(node, 1 if len(inputs(node)) == 2 else 2))
    crops = attr(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    need(not crops, "Resize also crops")
    return resized | {
        a for a, scale in zip(listed, scales.tolist() if scales else ()) if scale != 1
    }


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


def _view(node: ir.Node, order: Order, of_result: bool) -> Move:
    x, y = operand(node), node.outputs[0]
    _need_rank(node, y if of_result else x, order)
    if of_result:
        source, result = _order_across_view(shape(y), shape(x), order), order
    else:
        source, result = order, _order_across_view(shape(x), shape(y), order)
    sizes = permuted(shape(y), result)
    return Move({0: source}, result, lambda op, given: viewed(op, given[0] or x, sizes))


def _order_across_view(near: Sequence[Dim], far: Sequence[Dim], order: Order) -> Order:
    """The order on the far side of a view that has the elements as `order` has them on this one."""
    groups = view_groups(near, far)
    need(all(group.source for group in groups), "the view has an axis of unknown origin")
    groups.sort(key=lambda group: order.index(group.source[0]))
    regrouped = [each for group in groups for each in group.source]
    need(
        regrouped == [each for each in order if near[each] != 1],
        "the view merges axes that the Transpose parts or swaps",
    )
    found = [each for group in groups for each in group.result]
    # An axis of size 1 can stand anywhere. A batch stays first, and others stay before the next.
    for each in reversed(range(len(far))):
        if far[each] == 1:
            place = (
                0 if each == 0 else len(found) if each == len(far) - 1 else found.index(each + 1)
            )
            found.insert(place, each)
    return tuple(found)


_BY_NAME: dict[str | None, Callable[[ir.Node, Order], Move]] = {
    "ArgMax": _on_one_axis,
    "ArgMin": _on_one_axis,
    "Expand": _repetition,
    "Gather": _on_one_axis,
    "LayerNormalization": _normalization,
    "MatMul": _product,
    "Pad": _pad,
    "Resize": _resize,
    "RMSNormalization": _normalization,
    "Slice": _slice,
    "Tile": _repetition,
    "Upsample": _resize,
}
