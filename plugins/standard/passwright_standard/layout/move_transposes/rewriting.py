"""Moving nodes into another order of axes, one valid rewrite at a time."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx_ir as ir

from passwright import Builder, Context, Value, attr, const, inputs, need, rank, shape
from passwright_standard._common.views import is_viewable, viewed
from passwright_standard.layout.axes import operand, standard_name
from passwright_standard.layout.move_transposes.moves import Move
from passwright_standard.layout.move_transposes.orders import (
    Order,
    broadcast_shape,
    differs_in,
    inverse,
    is_sorted,
    moves_data,
    permuted,
    transposition,
)
from passwright_standard.layout.move_transposes.regions import Tensor, reordered_tensors


class Rewriter:
    """A moved node gets a Transpose after it, which the next one looks through."""

    def __init__(self, context: Context, position: dict[ir.Node, int]) -> None:
        """New Transposes are entered in `position`, at the place of the node that they serve."""
        self._context, self._position = context, position
        self.new_transposes: list[ir.Node] = []
        self._built: dict[Tensor, Value] = {}  # by the rewrite under way
        self._known: dict[Tensor, Value] = {}  # by earlier steps, so at earlier places

    def try_out(self, node: ir.Node, move: Move) -> None:
        """Raise a Refusal if the node cannot be built in the new order."""
        self._known = {}
        self._built = {}
        with self._context.dry_run(node) as op:
            self._need_legal(node, self._moved(node, move, op))

    def _need_legal(self, old: ir.Node, results: list[Value]) -> None:
        """If the engine refused one step of a move, the next sweep would undo the others."""
        excused, pending = self._context.why_illegal(old), list(results)
        while pending:
            new = pending.pop().producer()
            if new is not None and new.graph is None:
                reason = self._context.why_illegal(new)
                is_same = excused is not None and new.op_type == old.op_type
                need(is_same or reason in (None, excused), f"the move would be illegal: {reason}")
                pending += filter(None, new.inputs)

    def move(self, moves: Mapping[ir.Node, Move]) -> int:
        """Move the nodes, and merge the Transposes around them. Returns the number of rewrites."""
        tensors = [each for node, move in moves.items() for each in reordered_tensors(node, move)]
        values = dict.fromkeys(value for value, _ in tensors if not const(value))
        sources = [node for value in values if (node := value.producer()) and transposition(node)]
        users = [node for value in values for node in value.consumers() if transposition(node)]
        steps = [node for node in dict.fromkeys([*moves, *users]) if node in self._position]
        self._known, earlier, count = {}, len(self.new_transposes), 0
        for node in sorted(steps, key=self._position.__getitem__):
            if node in moves:
                count += self._rewrite(node, functools.partial(self._moved, node, moves[node]))
            elif node.graph is not None:
                count += self._merge(node)
        self._spare_for_shapes([*sources, *self.new_transposes[earlier:]])
        return count

    def merge_pair(self, node: ir.Node) -> bool:
        """Merge a Transpose with one that gives its input."""
        self._known = {}
        return transposition(operand(node).producer()) is not None and self._merge(node)

    def _merge(self, node: ir.Node) -> bool:
        """Merge a Transpose with the one before it, or an equal one; or else note its result."""
        x, perm = operand(node), transposition(node) or ()
        if transposition(x.producer()) is None and (x, perm) not in self._known:
            self._known[x, perm] = node.outputs[0]
            return False
        return self._rewrite(node, lambda op: self._in_order(op, x, perm))

    def _rewrite(self, node: ir.Node, build: Callable[[Builder], Any]) -> bool:
        self._built = {}
        if not self._context.rewrite(node, build):
            return False
        for tensor, value in self._built.items():
            producer = value.producer()
            if producer is None or producer.graph is not None:
                self._known[tensor] = value
            if producer and producer.graph is not None and transposition(producer):
                self._position.setdefault(producer, self._position[node])
                self.new_transposes.append(producer)
        return True

    def _moved(self, node: ir.Node, move: Move, op: Builder) -> list[Value]:
        given = list(inputs(node))
        for index, order in move.operands.items():
            if differs_in(x := operand(node, index), order):
                given[index] = self._in_order(op, x, order)
        built = move.build(op, given)
        results = built if isinstance(built, tuple) else (built,)
        for new in results:
            _keep_name(node, new, given)
        return [self._restored(op, *pair, move.result) for pair in zip(node.outputs, results)]

    def _restored(self, op: Builder, old: Value, new: Value, order: Order) -> Value:
        if not old.name or not differs_in(old, order):
            return new
        restored = self._in_order(op, new, inverse(order))
        if added := len(order) - rank(old):
            restored = (
                op.Squeeze(restored, list(range(added)))
                if op.has("Squeeze")
                else viewed(op, restored, shape(old))
            )
            self._built[restored, order] = new
        return restored

    def _in_order(self, op: Builder, value: Value, order: Order) -> Value:
        producer = value.producer()
        if producer and (perm := transposition(producer)) and len(perm) == len(order):
            value, order = operand(producer), permuted(perm, order)
        if len(order) == rank(value) and is_sorted(order):
            return value
        if found := self._built.get((value, order)) or self._known.get((value, order)):
            return found
        new: Value = op.Transpose(viewed(op, value, broadcast_shape(value, order)), perm=order)
        need(const(new) or not const(value), "a constant cannot be transposed")
        self._built[value, order] = new
        return new

    def _spare_for_shapes(self, transposes: Iterable[ir.Node]) -> None:
        """Remove the Transposes that are only asked for their shape."""
        for node in transposes:
            if node.graph is None or self._context.is_exposed(node.outputs[0]):
                continue
            users = node.outputs[0].consumers()
            if all(standard_name(user) == "Shape" for user in users):
                for user in users:
                    self._context.rewrite(user, functools.partial(_shape_before, node, user))


def _keep_name(old: ir.Node, new: Value, given: list[Value | None]) -> None:
    """The engine would hand the node's name to the Transpose after it, which is soon gone."""
    if new not in given and (heir := new.producer()) is not None:
        heir.name, heir.doc_string = old.name, old.doc_string


def _shape_before(transpose: ir.Node, user: ir.Node, op: Builder) -> Value:
    axes = (transposition(transpose) or ())[attr(user, "start") : attr(user, "end")]
    return op.Gather(op.Shape(operand(transpose)), op.constant(axes, ir.DataType.INT64))


def replace_by_view(context: Context, node: ir.Node) -> None:
    """Write a Transpose that moves only axes of size 1 as a view, which copies nothing."""
    x, y = operand(node), node.outputs[0]
    if not moves_data(x, transposition(node) or ()) and is_viewable(shape(x), shape(y)):
        context.rewrite(node, lambda op: viewed(op, x, shape(y)))
