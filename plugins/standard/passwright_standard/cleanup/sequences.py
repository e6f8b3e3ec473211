"""Sequences and optionals whose structure is known before the model runs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Refusal,
    RulePass,
    Value,
    axis,
    dtype,
    fact,
    need,
    rank,
    rule,
    shape,
    static_size,
)

_MAX_PARTS = 256
_SEQUENCE_READERS = {"SequenceAt", "SequenceLength", "ConcatFromSequence"}
_NOT_FEW = "SplitToSequence's parts are not few and fixed in number"


class EliminateSequences(
    RulePass, name="eliminate_sequences", stage="simplify", kind="replace", improves="compute"
):
    """Turn sequences of a known length, and optionals, into plain tensors."""

    @rule("SequenceInsert(SequenceConstruct(*items) | SequenceEmpty(dtype=_), x, at)", shared=True)
    def insert(self, op: Builder, items: list[Value] | None, x: Value, at: int | None) -> Value:
        """SequenceInsert([a, b], x) → [a, b, x]"""
        items = items or []
        need(len(items) < _MAX_PARTS, f"the sequence has {_MAX_PARTS} items or more")
        need(abs(at or 0) <= len(items), "SequenceInsert's position is out of range")
        items.insert(len(items) if at is None else at, x)
        return op.SequenceConstruct(*items)

    @rule("SequenceErase(SequenceConstruct(*items), at)", shared=True)
    def erase(self, op: Builder, items: list[Value], at: int | None) -> Value:
        """SequenceErase([a, b, c], 1) → [a, c]"""
        need(len(items) > 1, "SequenceErase leaves an empty sequence")
        need(-len(items) <= (at or 0) < len(items), "SequenceErase's position is out of range")
        del items[-1 if at is None else at]
        return op.SequenceConstruct(*items)

    @rule("SequenceAt(SequenceConstruct(*items), at)", shared=True)
    def item(self, op: Builder, items: list[Value], at: int) -> Value:
        """SequenceAt([a, b], 1) → b"""
        need(-len(items) <= at < len(items), "SequenceAt's position is out of range")
        return items[at]

    @rule("SequenceLength(SequenceConstruct(*items))", shared=True)
    def length(self, op: Builder, items: list[Value]) -> Value:
        """SequenceLength([a, b]) → 2"""
        return op.constant(len(items))

    @rule("ConcatFromSequence(SequenceConstruct(*items), axis=along, new_axis=stack)", shared=True)
    def concat(self, op: Builder, items: list[Value], along: int, stack: int) -> Value:
        """ConcatFromSequence([a, b]) → Concat(a, b)"""
        need(not stack or len(items) <= 4, "stacking would take a node for each item")
        return op.Concat(*(op.Unsqueeze(x, [along]) if stack else x for x in items), axis=along)

    @rule("y = SplitToSequence(x, split, axis=along, keepdims=keep)")
    def split(
        self, op: Builder, y: Value, x: Value, split: Value | None, along: int, keep: int
    ) -> Value:
        """SplitToSequence(x, sizes) → [*Split(x, sizes)]"""
        users = y.consumers()
        need(
            {node.op_type for node in users} <= _SEQUENCE_READERS,
            "a user of SplitToSequence needs the sequence itself",
        )
        need(
            all(
                fact(position).content for node in users for position in node.inputs[1:] if position
            ),
            "SequenceAt's position is not known",
        )
        need(keep or split is None, "runtimes disagree on keepdims with a split")
        if split is not None and rank(split):
            parts = _listed_parts(op, x, split, along)
        else:
            parts = _equal_parts(op, x, split, along)
        return op.SequenceConstruct(
            *(part if keep else op.Squeeze(part, [along]) for part in parts)
        )

    @rule("OptionalGetElement(Optional(x))", shared=True)
    def element(self, op: Builder, x: Value) -> Value:
        """OptionalGetElement(Optional(x)) → x"""
        return x

    @rule("OptionalHasElement(Optional(x))", shared=True)
    def present(self, op: Builder) -> Value:
        """OptionalHasElement(Optional(x)) → true"""
        return op.constant(True)


def _listed_parts(op: Builder, x: Value, sizes: Value, along: int) -> Sequence[Value]:
    """`x` cut by a list of sizes, of which only the length need be known."""
    count = static_size(sizes, 0)
    need(count <= _MAX_PARTS, _NOT_FEW)
    if dtype(sizes) != np.int64:
        sizes = op.Cast(sizes, to=ir.DataType.INT64)
    parts: Sequence[Value] = op.Split(x, sizes, axis=along, outputs=count)
    return parts


def _equal_parts(op: Builder, x: Value, size: Value | None, along: int) -> Sequence[Value]:
    """`x` cut into parts of one size, 1 by default. The last part may be shorter."""
    content = (1,) if size is None else fact(size).content
    if not content:
        raise Refusal("the size of SplitToSequence's parts is not known")
    total, step = shape(x)[axis(x, along)], content[0]
    parts: Sequence[Value]
    if isinstance(total, int) and isinstance(step, int):
        need(0 < total <= step * _MAX_PARTS, _NOT_FEW)
        sizes = [min(step, total - start) for start in range(0, total, step)]
        parts = op.Split(x, sizes, axis=along, outputs=len(sizes))
    else:
        # SplitToSequence rejects a size of 0, so equal parts that fill the axis are all there are.
        counts = [count for count in range(1, _MAX_PARTS + 1) if step * count == total]
        need(counts, _NOT_FEW)
        parts = op.Split(x, axis=along, outputs=counts[0])
    return parts
