"""The pass that moves a Slice or Gather up, so that the nodes before it compute less."""

import collections
import functools

import onnx_ir as ir

from passwright import (
    Builder,
    Context,
    Pass,
    Refusal,
    Trait,
    Value,
    const,
    dtype,
    inputs,
    need,
    traits,
)
from passwright_standard._common.recognized_forms import is_dequantized
from passwright_standard.layout.axes import operand, standard_name
from passwright_standard.layout.move_slices.rows import RowWise, row_wise
from passwright_standard.layout.move_slices.selections import Selection, selections, sliced

Rows = tuple[Value, int]  # a value, and the axis along which it has the selected rows

_SMALL_CONSTANT = 1024  # elements of which a part may be stored a second time


class MoveSlices(Pass, name="move_slices", stage="simplify", kind="other", improves="compute"):
    """Move a Slice or Gather up through the operators that work row by row."""

    def run(self, model: ir.Model, context: Context) -> int:
        return sum(
            context.rewrite(node, functools.partial(_moved_up, context, node))
            for node in context.nodes()
            if standard_name(node) in ("Slice", "Gather")
        )


def _moved_up(context: Context, node: ir.Node, op: Builder) -> Value:
    need(dtype(node.outputs[0]).kind not in "iubO", f"{node.op_type}'s result is not a float")
    reason = "Slice may keep more than half of each axis"
    for selection in selections(node):
        walk = _Walk(context, selection)
        walk.start_at(node)
        reason = walk.why_not()
        if not reason:
            return walk.build(op, operand(node))
    raise Refusal(reason)


class _Walk:
    """The nodes before a selection of whose results nothing else is read."""

    def __init__(self, context: Context, selection: Selection) -> None:
        self._context, self._selection = context, selection
        self._ways: dict[ir.Node, RowWise] = {}  # each node stands before those that it reads
        self._obstacle = "the input of the Slice or Gather is not computed, or has other users"

    def start_at(self, selector: ir.Node) -> None:
        claims: collections.Counter[Rows] = collections.Counter()
        pending = [(operand(selector), self._selection.axis)]
        while pending:
            value, along = rows = pending.pop()
            claims[rows] += 1
            node = value.producer()
            if node is None or node.graph is not selector.graph or self._context.is_exposed(value):
                continue
            if claims[rows] == len(value.uses()) and (way := self._way(node, along)):
                self._ways[node] = way
                pending += _rows_taken(node, way)
        self._drop_leading_views()

    def _drop_leading_views(self) -> None:
        """Nothing is gained by passing a view that has nothing above it."""
        for node, way in reversed(list(self._ways.items())):
            is_first = all(x.producer() not in self._ways for x, _ in _rows_taken(node, way))
            if is_first and Trait.MOVES_DATA in traits(node):
                del self._ways[node]
                self._obstacle = "only views and copies come before the Slice or Gather"

    def _way(self, node: ir.Node, along: int) -> RowWise | None:
        try:
            way = row_wise(node, along, self._selection)
            for value, _ in _rows_taken(node, way):
                need(not is_dequantized(value), f"{node.op_type} reads a dequantized value")
                need(dtype(value).kind != "O", "onnxruntime gathers strings wrongly")
                is_large = (weights := const(value)) and weights.size > _SMALL_CONSTANT
                is_shared = is_large and len(value.uses()) > 1
                need(not is_shared, f"{node.op_type} shares a constant with another node")
            if Trait.REDUCES in traits(node):
                reason = self._context.rounding_matters(node.outputs[0])
                need(reason is None, f"{node.op_type} may sum in another order, and {reason}")
        except Refusal as refusal:
            self._obstacle = str(refusal)
            return None
        return way

    def why_not(self) -> str:
        """Why the move would not pay, or nothing if it does."""
        if not self._ways:
            return self._obstacle
        cheap = Trait.ELEMENTWISE | Trait.UNARY | Trait.MOVES_DATA
        if not all(traits(node) & cheap for node in self._ways):
            return ""
        taken = {rows for node, way in self._ways.items() for rows in _rows_taken(node, way)}
        sources = [x.producer() for x, _ in taken if not const(x)]
        sources = [node for node in sources if node not in self._ways]
        if len(sources) > 1:
            return "only elementwise operators would gain, and several inputs would be cut"
        if any(map(_is_layer, filter(None, sources))):
            return "only elementwise operators would gain, which runtimes fuse into their layer"
        return ""

    def build(self, op: Builder, x: Value) -> Value:
        """The selected rows of `x`, computed from those of the values where the walk ended."""
        selection = self._selection
        computed: dict[Value, Value] = {}
        take = functools.cache(functools.partial(selection.take, op))
        for node, way in reversed(self._ways.items()):
            given = list(inputs(node))
            for index, along in way.operands.items():
                value = operand(node, index)
                given[index] = computed.get(value) or take(value, along)
            for index, along in way.repeated.items() if selection.drops_axis else ():
                given[index] = op.Squeeze(given[index], [along])
            new = computed[node.outputs[0]] = way.build(op, given)
            if new not in given and (heir := new.producer()) is not None:
                heir.name, heir.doc_string = node.name, node.doc_string
                heir.metadata_props.update(node.metadata_props)
        return sliced(op, computed[x], selection.later)


def _is_layer(node: ir.Node) -> bool:
    return Trait.LAYER in traits(node) or standard_name(node) == "BatchNormalization"


def _rows_taken(node: ir.Node, way: RowWise) -> list[Rows]:
    return [(operand(node, index), along) for index, along in way.operands.items()]
