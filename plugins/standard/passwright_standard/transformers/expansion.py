"""Expanding the intermediate operators that no pass has fused.

None of these rules says that it rounds, since the engine must never refuse them.
"""

import onnx_ir as ir

from passwright import (
    Builder,
    Context,
    RulePass,
    UsageError,
    Value,
    describe,
    need,
    rank,
    rule,
    shape,
)
from passwright_standard.transformers.naming import ORIGINAL_NAMES
from passwright_standard.transformers.operators import DOMAIN, OPERATORS, weighted_values
from passwright_standard.transformers.rotary import has_equal_halves

_HAS_EXPANDED = "passwright.has_expanded"  # a graph attribute
_ANY = " | ".join(f"{DOMAIN}.{each.name}" for each in OPERATORS)


class RestoreIntermediates(
    RulePass,
    name="restore_intermediates",
    stage="lower",
    after=["*"],
    repeats=True,
    kind="separate",
):
    """Expand each `passwright::` operator that no pass has fused into standard operators."""

    def run(self, model: ir.Model, context: Context) -> int:
        is_imported = DOMAIN in model.opset_imports
        if is_imported and (count := super().run(model, context)):
            context.graph_attrs[_HAS_EXPANDED] = True
            return count  # it runs again once the bodies have been simplified
        original_names = context.graph_attrs.pop(ORIGINAL_NAMES, None)
        if not is_imported:
            return 0
        if context.graph_attrs.pop(_HAS_EXPANDED, False) and original_names is not None:
            original_names.restore(context)
        if stuck := next((node for node in context.nodes() if node.domain == DOMAIN), None):
            raise UsageError(f"{describe(stuck)} cannot be expanded, and no runtime has it")
        for graph in context.roots():
            graph.opset_imports.pop(DOMAIN, None)
        return 1

    @rule("node = passwright.Attention(q, k, v, Expand(mask, _), **_)", shared=True)
    def small_mask(
        self, op: Builder, node: ir.Node, q: Value, k: Value, v: Value, mask: Value
    ) -> Value:
        """Attention(q, k, v, Expand(mask)) → Attention(q, k, v, mask), since Add broadcasts"""
        return op.remake(node, q, k, v, mask)

    @rule(
        "passwright.Attention(q := (Unsqueeze | Reshape)(flat, _), k, v, mask,"
        " scale=scale, zero_masked_rows=zero)",
        shared=True,
    )
    def headless(
        self,
        op: Builder,
        q: Value,
        flat: Value,
        k: Value,
        v: Value,
        mask: Value | None,
        scale: float,
        zero: int,
    ) -> Value:
        """Attention(Unsqueeze(q), k, v) → Unsqueeze(Softmax(q @ kᵀ) @ v), on three axes"""
        is_added = shape(q) == (*shape(flat)[:1], 1, *shape(flat)[1:])
        need(is_added, "Attention's queries come with an axis of heads")
        if mask is not None and rank(mask) > 2:
            mask = op.Squeeze(mask, [rank(mask) - 3])
        k, v = op.Squeeze(k, [1]), op.Squeeze(v, [1])
        return op.Unsqueeze(weighted_values(op, flat, k, v, mask, scale, zero), [1])

    @rule(f"node = ({_ANY})(*_, **_)", may_grow=True)
    def body(self, op: Builder, node: ir.Node) -> list[Value]:
        """an intermediate operator → its reference body"""
        return op.inline(node)

    @rule("y = Concat(half := Slice(table, [0], _, [2]), half, axis=2)", shared=True)
    def whole_table(self, op: Builder, y: Value, table: Value) -> Value:
        """Concat(half of table, half of table) → table, if its halves are equal"""
        need(shape(y) == shape(table) and rank(y) == 3, "Concat does not double half of each row")
        need(has_equal_halves(table), "the two halves of a row of the table may differ")
        return table
