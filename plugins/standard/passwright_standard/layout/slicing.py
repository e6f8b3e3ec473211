"""Slice, Split and Concat."""

import collections
import itertools

import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Context,
    Pass,
    Refusal,
    RulePass,
    Value,
    attr,
    axis,
    dtype,
    fact,
    need,
    rank,
    rule,
    shape,
    static_size,
)
from passwright_standard._common.slices import slice_cuts

_TO_THE_END = 2**63 - 1


class FuseConsecutiveConcats(
    RulePass, name="fuse_consecutive_concats", stage="simplify", kind="fuse", improves="compute"
):
    """Merge a Concat into the one that reads it."""

    @rule("outer = Concat(*parts, axis=along)")
    def nested(self, op: Builder, outer: ir.Node, parts: list[Value], along: int) -> Value:
        """Concat(a, Concat(b, c)) → Concat(a, b, c)"""
        # The last Concat of a chain takes in all of it at once, so that the time is linear.
        need(not _merges_into_user(outer.outputs[0]), "the Concat after this one takes it in")
        need(
            any(map(_merges_into_user, parts)),
            "no input is a Concat on the same axis that nothing else reads",
        )
        leaves, pending = [], parts[::-1]
        while pending:
            part = pending.pop()
            if (inner := part.producer()) and _merges_into_user(part):
                pending += filter(None, reversed(inner.inputs))
            else:
                leaves.append(part)
        return op.Concat(*leaves, axis=along)


def _merges_into_user(value: Value) -> bool:
    """Whether a Concat gives `value`, and only a Concat on the same axis reads it."""
    inner = value.producer()
    if inner is None or (inner.domain, inner.op_type) != ("", "Concat"):
        return False
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return False
    [(outer, _)] = uses
    if (outer.domain, outer.op_type) != ("", "Concat") or outer.graph is not inner.graph:
        return False
    first, second, sizes = attr(inner, "axis"), attr(outer, "axis"), fact(value).shape
    if first is None or second is None:
        return False
    return bool(first == second or (sizes and abs(first - second) == len(sizes)))


class FuseConsecutiveSlices(
    RulePass, name="fuse_consecutive_slices", stage="simplify", kind="fuse", improves="compute"
):
    """Merge a Slice or a Gather with the Slice, Concat, Squeeze or Unsqueeze next to it."""

    @rule("outer = Slice(inner := Slice(x, *_), *_)")
    def other_axes(self, op: Builder, x: Value, inner: ir.Node, outer: ir.Node) -> Value:
        """Slice(Slice(x, on some axes), on others) → Slice(x, on all of them)"""
        cuts = [*slice_cuts(inner), *slice_cuts(outer)]
        axes = [cut.axis if cut.axis >= 0 else axis(x, cut.axis) for cut in cuts]
        need(len(set(axes)) == len(axes), "both Slices cut the same axis")
        starts, ends = [cut.start for cut in cuts], [cut.end for cut in cuts]
        return op.Slice(x, starts, ends, axes, [cut.step for cut in cuts])

    @rule("y = Slice(Slice(x, first, _, inner, None | [1]), second, _, outer, None | [1])")
    def same_axis(
        self, op: Builder, x: Value, y: Value, first: int, second: int, inner: int, outer: int
    ) -> Value:
        """x[a:][b:] → x[a + b:]"""
        along, start = axis(x, inner), first + second
        need(along == axis(x, outer), "the Slices cut different axes")
        need(min(first, second) >= 0 and start < 2**31, "a Slice's start counts from the back")
        return op.Slice(x, [start], [start + shape(y)[along]], [inner])

    @rule("y = Slice(Concat(*parts, axis=joined), start, _, cut, None | [1])", shared=True)
    def whole_part(
        self, op: Builder, y: Value, parts: list[Value], joined: int, start: int, cut: int
    ) -> Value:
        """Slice(Concat(a, b), just where b lies) → b"""
        need(axis(y, joined) == axis(y, cut), "Concat's and Slice's axes differ")
        offsets = itertools.accumulate((shape(part)[axis(part, cut)] for part in parts), initial=0)
        found = [p for p, offset in zip(parts, offsets) if offset == start and shape(p) == shape(y)]
        need(found, "Slice does not take exactly one input of Concat")
        return found[0]

    @rule("Squeeze(Slice(x, start, _, cut, None | [1]), squeezed)")
    def one_index(self, op: Builder, x: Value, start: int, cut: int, squeezed: int) -> Value:
        """Squeeze(x[i : i + 1]) → Gather(x, i)"""
        along = axis(x, cut)
        need(along == axis(x, squeezed), "Slice's and Squeeze's axes differ")
        size = shape(x)[along]
        need(
            start >= -1 or (isinstance(size, int) and start >= -size),
            "Slice's start may be clamped",
        )
        need(rank(x) == 1 or along < rank(x) - 1, "Gather is slow on the last axis")
        need(dtype(x).kind != "O", "onnxruntime gathers only the first string of each row")
        return op.Gather(x, start, axis=cut)

    @rule("Unsqueeze(Gather(x, index, axis=cut), restored)")
    def kept_axis(self, op: Builder, x: Value, index: Const, cut: int, restored: int) -> Value:
        """Unsqueeze(Gather(x, i)) → x[i : i + 1]"""
        need(index.ndim == 0, "Gather's index is not a scalar")
        need(axis(x, cut) == axis(x, restored), "Gather's and Unsqueeze's axes differ")
        need(fact(x).content is None, "Gather reads a list of sizes, which reuse_sizes handles")
        start = index.item()
        return op.Slice(x, [start], [_TO_THE_END if start == -1 else start + 1], [cut])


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
        return sum(_split(context, along, parts) for (_, _, along), parts in cuts.items())


def _cut(context: Context, node: ir.Node) -> tuple[int, int, int] | None:
    """The axis, start and length of a Slice of one static axis."""
    if (node.domain, node.op_type) != ("", "Slice") or (x := node.inputs[0]) is None:
        return None
    if context.fact(node.outputs[0]).content is not None:
        return None
    try:
        cuts = slice_cuts(node)
        need(len(cuts) == 1 and cuts[0].step == 1, "Slice does not cut one axis in steps of 1")
        [cut] = cuts
        taken = range(static_size(x, cut.axis))[cut.start : cut.end]
    except Refusal:
        return None
    return (axis(x, cut.axis), taken.start, len(taken)) if taken else None


def _split(context: Context, along: int, parts: list[tuple[int, int, ir.Node]]) -> bool:
    first = parts[0][2]
    starts, lengths, nodes = zip(*sorted(parts, key=lambda part: part[:2]))
    x = first.inputs[0]
    sizes = (x and context.fact(x).shape) or ()
    if len(parts) < 2 or [*starts, sizes[along]] != [0, *itertools.accumulate(lengths)]:
        return False
    pieces: dict[ir.Node, Value] = {}

    def build(op: Builder) -> Value:
        need(context.const(x) is None, "a constant is folded instead")
        pieces.update(zip(nodes, op.Split(x, list(lengths), axis=along, outputs=len(nodes))))
        return pieces[first]

    if not context.rewrite(first, build):
        return False
    for node in nodes:
        if node is not first:
            context.replace(node.outputs[0], pieces[node])
    return True
