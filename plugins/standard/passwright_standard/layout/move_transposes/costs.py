"""What the Transposes in and around a region cost, and which of its nodes are best moved."""

import collections
import math
from collections.abc import Collection, Iterator

import onnx_ir as ir

from passwright import Context, Dim, Trait, Value, axes_of, const, shape, traits
from passwright_standard.layout.axes import operand, standard_name
from passwright_standard.layout.move_transposes.min_cut import Link, fewest_to_move, most_to_move
from passwright_standard.layout.move_transposes.orders import (
    Order,
    inverse,
    moves_data,
    transposition,
)
from passwright_standard.layout.move_transposes.regions import Region, Tensor, reordered_tensors

_TRANSPOSE = 8
_VIEW = 2  # a Transpose that moves only axes of size 1
_INSIDE_GROUP = 2  # more for one between a quantized operator and its Q or DQ
_BETWEEN_GROUPS = 1  # more for a new one between Q and DQ, which some runtimes read as a pair
_FORBIDDEN = 10**9
_SMALL_CONSTANT = 1024  # elements that may be stored in two orders
_DYNAMIC_SIZE = 32  # what a size that is not known counts as


class Costs:
    """The links of a region: one for each value, and one for each node that loses by moving."""

    def __init__(self, context: Context, region: Region) -> None:
        self._context, self._region = context, region
        self._values = {value for value, _ in region.tensors}
        self._members: dict[Tensor, list[ir.Node]] = collections.defaultdict(list)
        for node, move in region.moves.items():
            for tensor in dict.fromkeys(reordered_tensors(node, move)):
                self._members[tensor].append(node)
        self._of_values = {each: self._link(*each) for each in region.tensors if not const(each[0])}
        self._links = [*self._of_values.values(), *self._shared_weights(), *self._softmaxes()]

    def forbid(self, node: ir.Node) -> None:
        self._links.append(Link([node], _FORBIDDEN, needs_old=True))

    def best_move(self) -> set[ir.Node]:
        """Nodes whose move lowers the cost and transposes no more elements; or none."""
        for search in (fewest_to_move, most_to_move):
            moved = search(self._links)
            if self._total(moved) >= self._total(()):
                break
            if not self._transposes_more(moved):
                return moved
        return set()

    def _total(self, moved: Collection[ir.Node]) -> int:
        return sum(link.weight for link in self._links if link.is_cut(moved))

    def _transposes_more(self, moved: Collection[ir.Node]) -> bool:
        gone, added = list[tuple[Dim, ...]](), list[tuple[Dim, ...]]()
        for (value, order), link in self._of_values.items():
            if moves_data(value, order) and link.is_cut(()) != link.is_cut(moved):
                (gone if link.is_cut(()) else added).append(shape(value))
        familiar = {size for sizes in gone for size in sizes}

        def estimate(size: Dim) -> int:
            if isinstance(size, int):
                return size
            # A new dynamic size may come from a Concat or a Resize, so it counts as larger.
            return _DYNAMIC_SIZE if size in familiar else 2 * _DYNAMIC_SIZE

        before, after = (sum(math.prod(map(estimate, s)) for s in each) for each in (gone, added))
        return after > before

    def _link(self, value: Value, order: Order) -> Link:
        link = Link(self._members[value, order], 0, needs_old=self._context.is_exposed(value))
        moves, producer = self._region.moves, value.producer()
        if producer not in moves or moves[producer].result != order:
            self._add_outsider(link, producer, value, inverse(order))
        for user, index in value.uses():
            if user not in moves or moves[user].operands.get(index) != order:
                self._add_outsider(link, user, value, order)
        link.weight = _weight(value, order, is_present=link.is_cut(()))
        return link

    def _add_outsider(
        self, link: Link, node: ir.Node | None, value: Value, cancelling: Order
    ) -> None:
        """Note what a node that does not move wants. A Transpose by `cancelling` would vanish."""
        if node is None or node.graph is not next(iter(self._region.moves)).graph:
            link.needs_old = True
        elif (perm := transposition(node)) is None:
            link.needs_old |= node is value.producer() or standard_name(node) != "Shape"
        elif {operand(node), node.outputs[0]} <= self._values or len(perm) != len(cancelling):
            link.needs_old = True
        elif perm == cancelling:
            link.needs_new |= node is value.producer() or not _joins_product(node, perm)
        else:
            # It takes either order at the same cost, unless it costs next to nothing now.
            link.needs_old |= not moves_data(operand(node), perm) or _joins_product(node, perm)

    def _shared_weights(self) -> Iterator[Link]:
        """A large constant must not be stored twice."""
        for (value, _), nodes in self._members.items():
            if (weights := const(value)) and weights.size > _SMALL_CONSTANT:
                has_others = len(value.consumers()) > len(nodes)
                yield Link(nodes, _FORBIDDEN, has_others or self._context.is_exposed(value))

    def _softmaxes(self) -> Iterator[Link]:
        """For any axis but the last, onnxruntime transposes before and after a Softmax."""
        for node, move in self._region.moves.items():
            last = len(move.result) - 1
            is_softmax = standard_name(node) in ("Softmax", "LogSoftmax", "Hardmax")
            if is_softmax and last in axes_of(node).mixed and move.result[-1] != last:
                yield Link([node], 2 * _TRANSPOSE - 1, needs_old=True)


def _weight(value: Value, order: Order, *, is_present: bool) -> int:
    """The cost of a Transpose at `value`, where there may be one already."""
    weight = _TRANSPOSE if moves_data(value, order) else _VIEW
    source, users = _source(value), list(_users(value))
    quantizes = [Trait.QUANTIZES in traits(user) for user in users]
    if _dequantizes(source):
        is_inside_group = not all(quantizes)
    else:
        operands = filter(None, source.inputs if source else ())
        is_inside_group = any(quantizes) and any(_dequantizes(_source(x)) for x in operands)
    if is_inside_group:
        return weight + _INSIDE_GROUP if is_present else _FORBIDDEN
    is_between_groups = any(map(_dequantizes, users))
    return weight + _BETWEEN_GROUPS if is_between_groups and not is_present else weight


def _dequantizes(node: ir.Node | None) -> bool:
    return node is not None and Trait.DEQUANTIZES in traits(node)


def _source(value: Value) -> ir.Node | None:
    """The node that computes a value, perhaps in another order."""
    node = value.producer()
    return operand(node).producer() if node and transposition(node) else node


def _users(value: Value) -> Iterator[ir.Node]:
    """The nodes that read a value's elements, perhaps in another order."""
    for node in value.consumers():
        if transposition(node):
            yield from node.outputs[0].consumers()
        elif standard_name(node) != "Shape":
            yield node


def _joins_product(node: ir.Node, perm: Order) -> bool:
    """Whether it only swaps the axes of a MatMul's matrices, as for the keys of attention.

    Runtimes do that inside the product.
    """
    if perm[:-2] != tuple(range(len(perm) - 2)):
        return False
    value = node.outputs[0]
    for _ in range(3):  # a view and a scale may come first
        users = [user for user in value.consumers() if standard_name(user) != "Shape"]
        if len(users) != 1:
            return False
        name = standard_name(users[0])
        if name not in ("Reshape", "Mul", "Div"):
            return name in ("MatMul", "Gemm")
        value = users[0].outputs[0]
    return False
