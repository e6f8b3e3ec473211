"""Finding the connected nodes that could all compute in another order of axes."""

import collections
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from passwright import (
    Context,
    Refusal,
    Trait,
    Value,
    axes_of,
    const,
    fact,
    inputs,
    need,
    rank,
    shape,
    traits,
)
from passwright_standard.layout.axes import operand, standard_name
from passwright_standard.layout.move_transposes.moves import Move, move_of
from passwright_standard.layout.move_transposes.orders import Order, differs_in, transposition

Tensor = tuple[Value, Order]  # a value, and an order in which the region could have it

# Runtimes have no Transpose for some of the others, and constants of those are not folded.
_TRANSPOSABLE = frozenset(
    ir.DataType[name]
    for name in """BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64
        FLOAT16 BFLOAT16 FLOAT DOUBLE""".split()  # noqa: SIM905
)


class Region:
    """Nodes with a move each, and the values that these would take or give in another order."""

    def __init__(self) -> None:
        self.moves: dict[ir.Node, Move] = {}
        self.tensors: dict[Tensor, None] = {}


class RegionFinder:
    """Grows regions in one graph. Trying each move of a node once keeps the time linear."""

    def __init__(self, context: Context, position: Mapping[ir.Node, int]) -> None:
        """Only the nodes that have a `position` can join a region."""
        self._context, self._position = context, position
        self._seen: set[Tensor] = set()
        self._tried: set[tuple[object, ...]] = set()

    def around(self, start: Tensor) -> Region:
        region, pending = Region(), collections.deque([] if start in self._seen else [start])
        while pending:
            value, order = tensor = pending.popleft()
            if tensor in region.tensors:
                continue
            region.tensors[tensor] = None
            self._seen.add(tensor)
            if const(value):
                continue
            for node, index in [(value.producer(), None), *value.uses()]:
                if node is None or node in region.moves:
                    continue
                if move := self._untried_move(node, index, order):
                    region.moves[node] = move
                    pending += reordered_tensors(node, move)
        return region

    def _untried_move(self, node: ir.Node, index: int | None, order: Order) -> Move | None:
        """The move in which `node` takes input `index` in `order`, or else gives its results so."""
        if node not in self._position or transposition(node) or standard_name(node) == "Shape":
            return None
        try:
            move = move_of(node, order, of_result=index is None)
            found = move.result if index is None else move.operands.get(index)
            need(found == order, f"{node.op_type} cannot have this value in another order")
            self._need_harmless(node, move)
        except Refusal as refusal:
            self._context.refuse(node, str(refusal))
            return None
        key = (node, move.result, *move.operands.items())
        if key in self._tried:
            return None
        self._tried.add(key)
        return move

    def _need_harmless(self, node: ir.Node, move: Move) -> None:
        is_read = any(each.uses() or self._context.is_exposed(each) for each in node.outputs)
        need(is_read, f"nothing reads the result of {node.op_type}")
        for value, order in reordered_tensors(node, move):
            need(rank(value) <= len(order), f"{node.op_type} has an input with more axes")
            need(fact(value).dtype in _TRANSPOSABLE, "runtimes cannot transpose this type")
        sums = traits(node) & (Trait.REDUCES | Trait.LAYER)
        if sums and standard_name(node) not in ("ReduceMax", "ReduceMin"):
            reason = self._context.rounding_matters(node.outputs[0])
            need(reason is None, f"{node.op_type} would sum in another order, and {reason}")
        if _is_in_layer_normalization(node):
            last = len(move.operands[0]) - 1
            need(
                move.operands[0][last] == last,
                f"{node.op_type} is in a normalization, which runtimes fuse only on the last axis",
            )


def reordered_tensors(node: ir.Node, move: Move) -> Iterator[Tensor]:
    """The inputs and results of a node that its move changes."""
    taken = [(operand(node, index), order) for index, order in move.operands.items()]
    given = [(value, move.result) for value in node.outputs if value.name]
    return (tensor for tensor in (*taken, *given) if differs_in(*tensor))


def _is_variance(node: ir.Node) -> bool:
    """Whether it averages squares over the last axis."""
    source = operand(node).producer() if standard_name(node) == "ReduceMean" else None
    if source is None or [each.axes for each in axes_of(node).settings] != [
        [rank(operand(node)) - 1]
    ]:
        return False
    name = standard_name(source)
    return name == "Pow" or (name == "Mul" and operand(source) is operand(source, 1))


def _is_in_layer_normalization(node: ir.Node, steps: int = 4) -> bool:
    """Whether it is a variance, or one of the few nodes from there to the division by its root."""
    if standard_name(node) not in ("Add", "Sqrt", "Reciprocal", "Pow", "Div", "Mul"):
        return _is_variance(node)
    statistics = [each for each in inputs(node) if each and shape(each)[-1:] == (1,)]
    sources = filter(None, (each.producer() for each in statistics if steps))
    return any(_is_in_layer_normalization(source, steps - 1) for source in sources)
