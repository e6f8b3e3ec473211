"""Putting back the intermediate operators that no pass has claimed."""

import onnx_ir as ir

from passwright import Builder, Context, RulePass, Value, applied_passes, need, rank, rule, shape
from passwright_standard._common.scopes import roots
from passwright_standard.folding.scales import MoveScalesToWeights
from passwright_standard.transformers.operators import DOMAIN, OPERATORS, weighted_values
from passwright_standard.transformers.recognition import UNRECOGNIZED
from passwright_standard.transformers.rotary import has_equal_halves
from passwright_standard.transformers.structure import same_structure

_ANY = " | ".join(f"{DOMAIN}.{each.name}" for each in OPERATORS)


class RestoreIntermediates(
    RulePass, name="restore_intermediates", stage="lower", after=["*"], kind="separate"
):
    """Spell out, in standard operators, each `passwright::` operator that no pass has claimed."""

    def run(self, model: ir.Model, context: Context) -> int:
        earlier = context.graph_attrs.pop(UNRECOGNIZED, None)
        if DOMAIN not in model.opset_imports:
            return 0
        count = super().run(model, context)
        if count:
            if MoveScalesToWeights().name in applied_passes(model):
                MoveScalesToWeights().run(model, context)
            context.simplify()
        if stuck := next((node for node in context.nodes() if node.domain == DOMAIN), None):
            context.warn(f"{DOMAIN}::{stuck.op_type} {stuck.name!r} could not be spelt out")
            return count
        for graph in roots(model):
            graph.opset_imports.pop(DOMAIN, None)
        # A round trip renames values, and a second run must give the same bytes.
        if count and earlier is not None and same_structure(model, earlier):
            earlier.graph.meta.update(model.graph.meta)
            model.graph = earlier.graph
            model.functions.update(earlier.functions)
            context.refresh()
        return count or 1

    @rule("node = passwright.Attention(q, k, v, Expand(mask, _), **_)", shared=True)
    def small_mask(
        self, op: Builder, node: ir.Node, q: Value, k: Value, v: Value, mask: Value
    ) -> Value:
        return op.remake(node, q, k, v, mask)

    @rule(
        "passwright.Attention(q := (Unsqueeze | Reshape)(flat, _), k, v, mask,"
        " scale=scale, zero_masked_rows=zero)",
        shared=True,
    )
    def headless(
        self, op: Builder, q: Value, flat: Value, k: Value, v: Value, mask: Value | None,
        scale: float, zero: int,
    ) -> Value:  # fmt: skip
        need(shape(q) == (*shape(flat)[:1], 1, *shape(flat)[1:]), "it has an axis of heads")
        if mask is not None and rank(mask) > 2:
            mask = op.Squeeze(mask, [rank(mask) - 3])
        k, v = op.Squeeze(k, [1]), op.Squeeze(v, [1])
        return op.Unsqueeze(weighted_values(op, flat, k, v, mask, scale, zero), [1])

    @rule(f"node = ({_ANY})(*_, **_)", may_grow=True)
    def body(self, op: Builder, node: ir.Node) -> list[Value]:
        return op.inline(node)

    @rule("y = Concat(half := Slice(table, [0], _, [2]), half, axis=2)", shared=True)
    def whole_table(self, op: Builder, y: Value, table: Value) -> Value:
        need(shape(y) == shape(table) and rank(y) == 3, "it does not double half of each row")
        need(has_equal_halves(table), "the two halves of a row may differ")
        return table
