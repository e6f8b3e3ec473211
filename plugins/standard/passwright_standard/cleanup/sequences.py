"""Sequences and optionals whose structure is settled before the model runs."""

from passwright import (
    Builder,
    Const,
    RulePass,
    Value,
    fact,
    need,
    rank,
    rule,
    shape,
)

_MAX_PARTS = 256


class EliminateSequences(
    RulePass, name="eliminate_sequences", stage="simplify", kind="replace", improves="compute"
):
    """Turn sequences of a known length, and optionals, into plain tensors."""

    @rule("SequenceInsert(SequenceConstruct(*items) | SequenceEmpty(dtype=_), x, at)", shared=True)
    def insert(self, op: Builder, items: list[Value] | None, x: Value, at: int | None) -> Value:
        items = items or []
        need(len(items) < _MAX_PARTS and abs(at or 0) <= len(items), "the position is out of range")
        items.insert(len(items) if at is None else at, x)
        return op.SequenceConstruct(*items)

    @rule("SequenceErase(SequenceConstruct(*items), at)", shared=True)
    def erase(self, op: Builder, items: list[Value], at: int | None) -> Value:
        need(
            len(items) > 1 and -len(items) <= (at or 0) < len(items), "the position is out of range"
        )
        del items[-1 if at is None else at]
        return op.SequenceConstruct(*items)

    @rule("SequenceAt(SequenceConstruct(*items), at)", shared=True)
    def item(self, op: Builder, items: list[Value], at: int) -> Value:
        need(-len(items) <= at < len(items), "the position is out of range")
        return items[at]

    @rule("SequenceLength(SequenceConstruct(*items))", shared=True)
    def length(self, op: Builder, items: list[Value]) -> Value:
        return op.constant(len(items))

    @rule("ConcatFromSequence(SequenceConstruct(*items), axis=axis, new_axis=stack)", shared=True)
    def concat(self, op: Builder, items: list[Value], axis: int, stack: int) -> Value:
        need(not stack or len(items) <= 4, "stacking would take a node for each item")
        return op.Concat(*(op.Unsqueeze(x, [axis]) if stack else x for x in items), axis=axis)

    @rule("y = SplitToSequence(x, split, axis=axis, keepdims=keep)")
    def split(
        self, op: Builder, y: Value, x: Value, split: Const | None, axis: int, keep: int
    ) -> Value:
        readers = {node.op_type for node in y.consumers()}
        need(
            readers <= {"SequenceAt", "SequenceLength", "ConcatFromSequence"}, "it stays a sequence"
        )
        need(
            all(fact(i).content for n in y.consumers() for i in n.inputs[1:] if i),
            "it stays a sequence",
        )
        if split is not None and split.ndim:
            sizes = split.tolist()
        else:
            total, step = shape(x)[axis], 1 if split is None else split.item()
            total = total if isinstance(total, int) else 0
            need(0 < total <= step * _MAX_PARTS, "the parts are not few and fixed")
            sizes = [min(step, total - start) for start in range(0, total, step)]
        need(
            0 < len(sizes) <= _MAX_PARTS and -rank(x) <= axis < rank(x),
            "the parts are not few and fixed",
        )
        parts = op.Split(x, sizes, axis=axis, outputs=len(sizes))
        if split is None and not keep:
            parts = [op.Squeeze(part, [axis]) for part in parts]
        need(keep or split is None, "runtimes disagree on keepdims with a split")
        return op.SequenceConstruct(*parts)

    @rule("OptionalGetElement(Optional(x))", shared=True)
    def element(self, op: Builder, x: Value) -> Value:
        return x

    @rule("OptionalHasElement(Optional(x))", shared=True)
    def present(self, op: Builder) -> Value:
        return op.constant(True)
