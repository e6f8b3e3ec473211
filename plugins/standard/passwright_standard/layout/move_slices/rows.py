"""How each kind of operator computes some rows of its result from those rows of its inputs."""

import dataclasses
from collections.abc import Callable

import onnx_ir as ir

from passwright import (
    Builder,
    Refusal,
    Trait,
    Value,
    attr,
    const,
    inputs,
    need,
    rank,
    shape,
    traits,
)
from passwright_standard._common.views import is_viewable, viewed
from passwright_standard.layout.axes import (
    is_softmax,
    operand,
    optional_operand,
    reduced_axes,
    standard_name,
    view_groups,
    working_axis,
)
from passwright_standard.layout.move_slices.selections import Selection

Operands = list[Value | None]


@dataclasses.dataclass(frozen=True)
class RowWise:
    """How a node computes only the selected rows."""

    operands: dict[int, int]
    """The axis along which each of these inputs has the rows."""
    build: Callable[[Builder, Operands], Value]
    """Builds the new node, given all of its inputs."""
    repeated: dict[int, int] = dataclasses.field(default_factory=dict)
    """The axis of size 1 along which each of these inputs is broadcast to every row."""


def row_wise(node: ir.Node, along: int, selection: Selection, opset: int) -> RowWise:
    """How a node gives the selected rows of its result's axis `along`. It refuses if it cannot."""
    need(len(node.outputs) == 1, f"{node.op_type} has several results")
    found, name = traits(node), standard_name(node)
    if found & (Trait.ELEMENTWISE | Trait.UNARY):
        count = 1 if Trait.UNARY in found else len(inputs(node))
        return _broadcasting(node, along, range(count), {})
    if Trait.RESHAPES in found:
        return _view(node, along, selection)
    if Trait.REDUCES in found:
        return _reduction(node, along, selection)
    if name in ("LayerNormalization", "RMSNormalization") or (is_softmax(node) and opset < 13):
        first = working_axis(node)
        need(along < first, f"{node.op_type} works across the rows")
        attrs = {"axis": first - rank(operand(node))}
        return _broadcasting(node, along, range(len(inputs(node))), attrs)
    if Trait.ALONG_AXIS in found:
        return _along_axis(node, along, selection)
    if name == "Transpose":
        return _transpose(node, along, selection)
    if name in ("MatMul", "Gemm"):
        return _product(node, along, selection)
    raise Refusal(f"{node.op_type} does not work row by row")


def _broadcasting(node: ir.Node, along: int, indices: range, attrs: dict[str, int]) -> RowWise:
    """For a node whose inputs at `indices` are broadcast to its result."""
    way = RowWise({}, lambda op, given: op.remake(node, *given, **attrs))
    sizes = shape(node.outputs[0])
    for index in indices:
        value = optional_operand(node, index)
        if value is None or (own := along - len(sizes) + rank(value)) < 0:
            continue
        if shape(value)[own] == 1:
            way.repeated[index] = own
        else:
            is_full = shape(value)[own] == sizes[along]
            need(is_full, f"an input of {node.op_type} may or may not be broadcast to the rows")
            way.operands[index] = own
    return way


def _along_axis(node: ir.Node, along: int, selection: Selection) -> RowWise:
    own, count = working_axis(node), rank(node.outputs[0])
    need(own != along, f"{node.op_type} works across the rows")
    ranks = {index: rank(each) for index, each in enumerate(inputs(node)) if each is not None}
    need(set(ranks.values()) <= {0, 1, count}, f"{node.op_type}'s inputs differ in rank")
    return RowWise(
        {index: along for index in ranks if ranks[index] == count},
        lambda op, given: op.remake(node, *given, axis=selection.new_axis(own, along)),
    )


def _reduction(node: ir.Node, along: int, selection: Selection) -> RowWise:
    axes = reduced_axes(node)
    kept = [a for a in range(rank(operand(node))) if attr(node, "keepdims") or a not in axes]
    source = kept[along]
    need(source not in axes, f"{node.op_type} works across the rows")
    # From the back, as runtimes expect the last axis in a normalization.
    count = rank(operand(node)) - selection.drops_axis
    new_axes = [selection.new_axis(each, source) - count for each in axes]
    return RowWise({0: source}, lambda op, given: op.remake(node, given[0], new_axes, *given[2:]))


def _transpose(node: ir.Node, along: int, selection: Selection) -> RowWise:
    perm = attr(node, "perm") or list(reversed(range(rank(operand(node)))))
    source = perm[along]
    left = [each for each in perm if each != source or not selection.drops_axis]
    new_perm = [selection.new_axis(each, source) for each in left]
    need(new_perm, "Transpose would have no axis left")
    return RowWise({0: source}, lambda op, given: op.Transpose(given[0], perm=new_perm))


def _view(node: ir.Node, along: int, selection: Selection) -> RowWise:
    x, y = operand(node), node.outputs[0]
    sources = [each.source for each in view_groups(shape(x), shape(y)) if each.result == [along]]
    is_kept = sources and len(sources[0]) == 1 and shape(x)[sources[0][0]] == shape(y)[along]
    need(is_kept, f"{node.op_type} regroups the rows")
    [[source]], sizes = sources, selection.shape_of(y, along)
    is_constant = is_viewable(selection.shape_of(x, source), sizes)
    need(is_constant, f"{node.op_type} would need sizes at run time")
    return RowWise({0: source}, lambda op, given: viewed(op, given[0] or x, sizes))


def _product(node: ir.Node, along: int, selection: Selection) -> RowWise:
    """Products of two batches are left whole, since runtimes fuse those of attention."""
    weights, count = operand(node, 1), rank(node.outputs[0])
    need(rank(weights) == 2, f"{node.op_type}'s second input is not one matrix")
    need(count - selection.drops_axis >= 2, f"{node.op_type} would be left without a matrix")
    way = _broadcasting(node, along, range(2, len(inputs(node))), {})  # Gemm's bias
    if along < count - 1:
        way.operands[0] = 1 if attr(node, "transA") else along
    else:
        need(const(weights), f"{node.op_type}'s weights are not constant")
        need(not selection.drops_axis, f"{node.op_type} would be left without a matrix")
        way.operands[1] = 0 if attr(node, "transB") else 1
    return way
