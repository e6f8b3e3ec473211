"""The nodes that read only some positions of an encoder's result, as pooling does."""

from collections.abc import Callable, Mapping

import onnx_ir as ir

from passwright import Builder, Refusal, Value, axes_of, const, inputs, rank
from passwright_standard.layout.axes import operand, standard_name
from passwright_standard.layout.move_slices.selections import selections
from passwright_standard.skip_padding.masks import AtPadding
from passwright_standard.skip_padding.roles import Roles, axis_of, is_unmerged, labelled

FLOAT = ir.DataType.FLOAT
# Given the number of tokens: floats that broadcast to [rows, tokens], and are 0 where unread.
Reading = Callable[[Builder, Value], Value]


def reading_of(
    node: ir.Node, known: Mapping[Value, Roles], at_padding: AtPadding
) -> tuple[Reading, Value | None] | None:
    """How to find the positions that a node reads, and the value that decides it, if any."""
    name = standard_name(node)
    try:
        if name in ("Gather", "Slice"):
            return _fixed_positions(node, known)
        if name in ("Mul", "MatMul", "Einsum", "Where"):
            return _weighted(node, known, at_padding)
    except Refusal:
        pass
    return None


def _fixed_positions(node: ir.Node, known: Mapping[Value, Roles]) -> tuple[Reading, None] | None:
    """Such as that of a class token."""
    tokens = axis_of(known.get(operand(node), ()), "tokens")
    selection = next((each for each in selections(node) if [each.axis] == tokens), None)
    if selection is None or (isinstance(selection.rows, Value) and not const(selection.rows)):
        return None

    def reading(op: Builder, count: Value) -> Value:
        positions = op.Range(0, count, 1)
        picked = op.Reshape(selection.take(op, positions, 0), [-1, 1])
        return op.ReduceMax(op.Cast(op.Equal(picked, positions), to=FLOAT), [0])

    return reading, None


def _weighted(
    node: ir.Node, known: Mapping[Value, Roles], at_padding: AtPadding
) -> tuple[Reading, Value] | None:
    """A product with what is 0 for padding, or a Where that takes something else there."""
    given = list(inputs(node))
    data = [index for index, value in enumerate(given) if value in known]
    is_choice = node.op_type == "Where"
    if len(data) != 1 or len(given) != 2 + is_choice or (is_choice and data == [0]):
        return None
    index = 0 if is_choice else 1 - data[0]
    weights, is_inverted = operand(node, index), is_choice and data == [2]
    roles = labelled(node, axes_of(node), known)[0][index]
    rows, tokens = axis_of(roles, "rows"), axis_of(roles, "tokens")
    has_one_axis = len(tokens) == len(axis_of(known[operand(node, data[0])], "tokens")) == 1
    if at_padding.get(weights) != is_inverted or not has_one_axis or not is_unmerged(roles):
        return None

    def reading(op: Builder, count: Value) -> Value:
        sizes = op.Abs(op.Cast(op.Not(weights) if is_inverted else weights, to=FLOAT))
        others = [axis for axis in range(rank(weights)) if axis not in rows + tokens]
        sizes = op.ReduceMax(sizes, others, keepdims=0) if others else sizes
        return op.Transpose(sizes) if rows > tokens else sizes

    return reading, weights
