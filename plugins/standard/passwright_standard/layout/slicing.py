"""Slice, Split and Concat."""

import collections
import itertools

import onnx_ir as ir

from passwright import Builder, Context, Pass, RulePass, Value, dtype, need, rank, rule, shape


class FuseConsecutiveConcats(
    RulePass, name="fuse_consecutive_concats", stage="simplify", kind="fuse", improves="compute"
):
    """Merge a Concat into the one that reads it."""

    @rule("y = Concat(*before, Concat(*inner, axis=first), *after, axis=axis)")
    def nested(
        self,
        op: Builder,
        y: Value,
        before: list[Value],
        inner: list[Value],
        after: list[Value],
        first: int,
        axis: int,
    ) -> Value:
        need(first == axis or first % rank(y) == axis % rank(y), "the axes differ")
        need(len(before) + len(inner) + len(after) <= 1000, "it has enough inputs")
        return op.Concat(*before, *inner, *after, axis=axis)


class FuseConsecutiveSlices(
    RulePass, name="fuse_consecutive_slices", stage="simplify", kind="fuse", improves="compute"
):
    """Merge a Slice with the Slice, Concat or Squeeze next to it."""

    @rule("Slice(Slice(x, s1, e1, a1, t1), s2, e2, a2, t2)")
    def other_axes(
        self, op: Builder, x: Value,
        s1: list[int], e1: list[int], a1: list[int] | None, t1: list[int] | None,
        s2: list[int], e2: list[int], a2: list[int] | None, t2: list[int] | None,
    ) -> Value:  # fmt: skip
        axes = [*(a1 or range(len(s1))), *(a2 or range(len(s2)))]
        axes = [axis if axis >= 0 else axis + rank(x) for axis in axes]
        need(len(set(axes)) == len(axes), "both cut the same axis")
        return op.Slice(x, s1 + s2, e1 + e2, axes, (t1 or [1] * len(s1)) + (t2 or [1] * len(s2)))

    @rule("y = Slice(Slice(x, s1, _, a1, None | [1]), s2, _, a2, None | [1])")
    def same_axis(
        self, op: Builder, x: Value, y: Value, s1: int, s2: int, a1: int, a2: int
    ) -> Value:
        need(a1 % rank(x) == a2 % rank(x), "they cut different axes")
        need(min(s1, s2) >= 0 and s1 + s2 < 2**31, "a start counts from the back")
        return op.Slice(x, [s1 + s2], [s1 + s2 + shape(y)[a1]], [a1])

    @rule("y = Slice(Concat(*parts, axis=axis), start, _, cut, None | [1])", shared=True)
    def whole_part(
        self, op: Builder, y: Value, parts: list[Value], axis: int, start: int, cut: int
    ) -> Value:
        need(axis % rank(y) == cut % rank(y), "the axes differ")
        offsets = itertools.accumulate((shape(part)[axis] for part in parts), initial=0)
        found = [p for p, offset in zip(parts, offsets) if offset == start and shape(p) == shape(y)]
        need(found, "it does not take exactly one input")
        return found[0]

    @rule("Squeeze(Slice(x, start, _, axis, None | [1]), squeezed)")
    def one_index(self, op: Builder, x: Value, start: int, axis: int, squeezed: int) -> Value:
        need(axis % rank(x) == squeezed % rank(x), "the axes differ")
        size = shape(x)[axis]
        need(start >= -1 or (isinstance(size, int) and start >= -size), "the start may be clamped")
        need(rank(x) == 1 or axis % rank(x) < rank(x) - 1, "Gather is slow on the last axis")
        need(dtype(x).kind != "O", "onnxruntime gathers only the first string of each row")
        return op.Gather(x, start, axis=axis)


class FuseSlicesIntoSplit(
    Pass,
    name="fuse_slices_into_split",
    stage="fuse",
    after=["*"],
    kind="fuse",
    complete=True,
    improves="compute",
):
    """Replace Slices that together cut one axis into parts by a Split."""

    def run(self, model: ir.Model, context: Context) -> int:
        cuts = collections.defaultdict(list)
        for node in context.nodes():
            if cut := _cut(context, node):
                cuts[node.graph, node.inputs[0], cut[0]].append((*cut[1:], node))
        return sum(_split(context, axis, parts) for (_, _, axis), parts in cuts.items())


def _cut(context: Context, node: ir.Node) -> tuple[int, int, int] | None:
    """The axis, start and length of a Slice of one static axis."""
    if (node.domain, node.op_type) != ("", "Slice"):
        return None
    x, *settings = context.inputs(node)
    numbers = [each.item() for each in map(context.const, settings) if each and each.size == 1]
    sizes = None if x is None else context.fact(x).shape
    if (
        sizes is None
        or len(numbers) != len(settings)
        or len(numbers) < 3
        or numbers[3:] not in ([], [1])
    ):
        return None
    start, end, axis = numbers[:3]
    size = sizes[axis] if -len(sizes) <= axis < len(sizes) else None
    if not isinstance(size, int) or context.fact(node.outputs[0]).content is not None:
        return None
    taken = range(size)[start:end]
    return (axis % len(sizes), taken.start, len(taken)) if taken else None


def _split(context: Context, axis: int, parts: list[tuple[int, int, ir.Node]]) -> bool:
    first = parts[0][2]
    starts, lengths, nodes = zip(*sorted(parts, key=lambda part: part[:2]))
    x = first.inputs[0]
    sizes = (x and context.fact(x).shape) or ()
    if len(parts) < 2 or [*starts, sizes[axis]] != [0, *itertools.accumulate(lengths)]:
        return False
    pieces: dict[ir.Node, Value] = {}

    def build(op: Builder) -> Value:
        need(context.const(x) is None, "a constant is folded instead")
        pieces.update(zip(nodes, op.Split(x, list(lengths), axis=axis, outputs=len(nodes))))
        return pieces[first]

    if not context.rewrite(first, build):
        return False
    for node in nodes:
        if node is not first:
            context.replace(node.outputs[0], pieces[node])
    return True
