"""Tensors of more than four axes, which are computed again with neighbouring axes merged."""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence

import onnx_ir as ir

from passwright import (
    Builder,
    Dim,
    Refusal,
    Trait,
    Value,
    attr,
    axis,
    const,
    inputs,
    need,
    rank,
    rule,
    shape,
    traits,
)
from passwright_standard._common.patterns import any_with
from passwright_standard._common.slices import slice_cuts
from passwright_standard.legalize.operands import integers, reshaped, transposed

_MAX_RANK = 4
_MAX_NODES = 128  # behind one result


def _groups(keys: Sequence[Hashable]) -> list[list[int]]:
    """The axes, with neighbours together if they have the same key."""
    return [list(axes) for _, axes in itertools.groupby(range(len(keys)), keys.__getitem__)]


def _merged(sizes: Sequence[Dim], groups: Sequence[Sequence[int]]) -> list[Dim]:
    return [math.prod(sizes[index] for index in group) for group in groups]


def _around(sizes: Sequence[Dim], along: int) -> list[Dim]:
    """The three sizes before, of and after an axis."""
    return [math.prod(sizes[:along]), sizes[along], math.prod(sizes[along + 1 :])]


def _aligned(sizes: Sequence[Dim], count: int) -> list[Dim]:
    return [*[1] * (count - len(sizes)), *sizes]


def _broadcast_groups(operands: Sequence[Sequence[Dim]], result: Sequence[Dim]) -> list[list[int]]:
    """The axes that matter, with neighbours together if the same operands broadcast along them."""
    axes = [index for index, size in enumerate(result) if size != 1]
    for sizes in operands:
        is_clear = all(sizes[index] in (1, result[index]) for index in axes)
        need(is_clear, "a dynamic size may or may not broadcast")
    keys = [tuple(sizes[index] == 1 for sizes in operands) for index in axes]
    return [[axes[place] for place in group] for group in _groups(keys)]


def permuted(op: Builder, x: Value, sizes: Sequence[Dim], order: Sequence[int]) -> Value:
    """The elements of `Transpose(Reshape(x, sizes), order)`, by way of at most four axes."""
    kept = [index for index, size in enumerate(sizes) if size != 1]
    wanted = [kept.index(index) for index in order if index in kept]
    # Axes that stay next to each other move as one block.
    stretches = _groups([index - place for place, index in enumerate(wanted)])
    goal = [[kept[wanted[place]] for place in stretch] for stretch in stretches]
    blocks = sorted(goal)
    if len(blocks) <= _MAX_RANK:
        merged = reshaped(op, x, _merged(sizes, blocks))
        return transposed(op, merged, [blocks.index(block) for block in goal])
    for place, block in enumerate(goal):
        if (found := blocks.index(block)) != place:
            parts = blocks[:place], blocks[place:found], [block], blocks[found + 1 :]
            groups = [list(itertools.chain(*part)) for part in parts]
            x = op.Transpose(reshaped(op, x, _merged(sizes, groups)), perm=[0, 2, 1, 3])
            blocks.insert(place, blocks.pop(found))
    return x


class _Rebuilder:
    """Gives values with the elements of others, in the same order, but with at most four axes.

    The values `given` stay as they are, and are only reshaped.
    """

    def __init__(self, op: Builder, given: Iterable[Value] = ()) -> None:
        self._op = op
        self._built = {value: value for value in given}
        self._visits = 0

    def elements(self, x: Value) -> Value:
        if rank(x) <= _MAX_RANK or const(x):
            return x
        if x not in self._built:
            if (node := x.producer()) is None:
                raise Refusal(f"an input of the graph has more than {_MAX_RANK} axes")
            self._visits += 1
            need(self._visits <= _MAX_NODES, f"over {_MAX_NODES} nodes in a row have many axes")
            self._built |= zip(node.outputs, self.results(node))
        return self._built[x]

    def results(self, node: ir.Node) -> Sequence[Value]:
        kind, name = traits(node), "" if node.domain else node.op_type
        need(
            not any(each.is_ref() for each in node.attributes.values()), "an attribute is not fixed"
        )
        if name and (operands := [value for value in inputs(node) if value is not None]):
            x, *others = operands
            if Trait.RESHAPES in kind:
                return [self.elements(x)]
            if Trait.UNARY in kind:
                return [self._op.remake(node, self._flat(x), *inputs(node)[1:])]
            if Trait.ELEMENTWISE in kind or name == "MatMul":
                return [self._broadcast(node, operands)]
            if Trait.ALONG_AXIS in kind or name in ("ArgMax", "ArgMin"):
                return self._along_axis(node, x, others)
            if Trait.REDUCES in kind:
                return [self._reduced(node, x, others)]
            movers = {
                "Expand": self._expanded,
                "Gather": self._gathered,
                "Slice": self._sliced,
                "Transpose": self._transposed,
            }
            if name in movers:
                return [movers[name](node, x)]
        raise Refusal(f"the axes of {node.op_type} cannot be merged")

    def _flat(self, x: Value) -> Value:
        found = self.elements(x)
        return found if rank(found) <= _MAX_RANK else self._as(x, [math.prod(shape(x))])

    def _as(self, x: Value, sizes: Sequence[Dim]) -> Value:
        need(len(sizes) <= _MAX_RANK, f"more than {_MAX_RANK} axes remain after merging")
        return reshaped(self._op, self.elements(x), sizes)

    def _broadcast(self, node: ir.Node, operands: list[Value]) -> Value:
        result = shape(node.outputs[0])
        batch = len(result)
        if node.op_type == "MatMul":
            need(min(map(rank, operands)) >= 2, "MatMul has a vector for an operand")
            batch -= 2
        shapes = [_aligned(shape(each), len(result)) for each in operands]
        groups = _broadcast_groups(shapes, result[:batch])
        merged = [
            self._as(each, [*_merged(sizes, groups), *sizes[batch:]]) if rank(each) else each
            for each, sizes in zip(operands, shapes)
        ]
        return self._op.remake(node, *merged)

    def _expanded(self, node: ir.Node, x: Value) -> Value:
        result = shape(node.outputs[0])
        sizes = _aligned(shape(x), len(result))
        groups = _broadcast_groups([sizes], result)
        source = _merged(sizes, groups)
        target = [1 if old == new else new for old, new in zip(source, _merged(result, groups))]
        return self._op.Expand(self._as(x, source), target or [1])

    def _along_axis(self, node: ir.Node, x: Value, others: list[Value]) -> Sequence[Value]:
        along = axis(x, attr(node, "axis"))
        data = [x, *others] if node.op_type == "Concat" else [x]
        if node.op_type not in ("Concat", "Split") and along == rank(x) - 1:
            return [self._op.remake(node, self._as(x, _around(shape(x), along)[:2]), axis=1)]
        merged = [self._as(each, _around(shape(each), along)) for each in data]
        results = self._op.remake(node, *merged, *[x, *others][len(data) :], axis=1)
        return results if isinstance(results, tuple) else [results]

    def _reduced(self, node: ir.Node, x: Value, others: list[Value]) -> Value:
        listed = integers(others[0], f"{node.op_type}'s axes").tolist() if others else []
        need(listed, f"{node.op_type} lists no axes")
        axes = {axis(x, index) for index in listed}
        groups = _groups([index in axes for index in range(rank(x))])
        reduced = [place for place, group in enumerate(groups) if group[0] in axes]
        return self._op.remake(node, self._as(x, _merged(shape(x), groups)), reduced)

    def _gathered(self, node: ir.Node, x: Value) -> Value:
        indices = inputs(node)[1]
        assert indices is not None
        rows = self._as(x, _around(shape(x), axis(x, attr(node, "axis"))))
        return self._op.Gather(rows, self._as(indices, [math.prod(shape(indices))]), axis=1)

    def _sliced(self, node: ir.Node, x: Value) -> Value:
        sizes, result = list(shape(x)), self.elements(x)
        for cut in slice_cuts(node):
            along = axis(x, cut.axis)
            rows = reshaped(self._op, result, _around(sizes, along))
            steps = None if cut.step == 1 else [cut.step]
            result = self._op.Slice(rows, [cut.start], [cut.end], [1], steps)
            sizes[along] = shape(result)[1]
        return result

    def _transposed(self, node: ir.Node, x: Value) -> Value:
        order = attr(node, "perm") or range(rank(x))[::-1]
        return permuted(self._op, self.elements(x), shape(x), order)


@rule(f"y = (Reshape | Gather | {any_with(Trait.REDUCES)})(x, *_, **_)")
def fewer_axes(op: Builder, x: Value, y: Value) -> Value:
    """nodes on more than four axes → the same nodes with neighbouring axes merged"""
    node = y.producer()
    assert node is not None
    if node.op_type == "Gather":  # the likelier obstacle, and so the better reason
        integers(node.inputs[1] or x, "Gather's indices")
    need(rank(y) <= _MAX_RANK < rank(x), f"{node.op_type} does not end a run of many axes")
    return reshaped(op, _Rebuilder(op).results(node)[0], shape(y))


_BY_TRAIT = any_with(Trait.ELEMENTWISE | Trait.UNARY | Trait.ALONG_AXIS | Trait.REDUCES)


@rule(f"node = ({_BY_TRAIT} | ArgMax | ArgMin | Expand | Gather | Slice | Transpose)(*_, **_)")
def between_reshapes(op: Builder, node: ir.Node) -> list[Value]:
    """one node on more than four axes → Reshape(the node with neighbouring axes merged)"""
    operands = [value for value in inputs(node) if value is not None]
    most = max(map(rank, [*operands, *node.outputs]))
    need(most > _MAX_RANK, f"{node.op_type} has few axes already")
    results = _Rebuilder(op, operands).results(node)
    return [reshaped(op, new, shape(old)) for old, new in zip(node.outputs, results)]


DECOMPOSITIONS = [fewer_axes, between_reshapes]
