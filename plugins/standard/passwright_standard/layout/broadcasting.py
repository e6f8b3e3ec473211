"""Operands that broadcasting would expand anyway."""

import onnx_ir as ir

from passwright import Builder, RulePass, Trait, Value, dtype, fact, need, rule, shape
from passwright_standard._common.patterns import any_with
from passwright_standard.portability import need_single_branch

_BROADCASTS = any_with(Trait.ELEMENTWISE, but=["PRelu"])  # which broadcasts only its slope
_MAY_BE_UNIFORM = """(ConstantOfShape | Expand | Where | Cast | Unsqueeze | Not | And
    | Equal | Less | LessOrEqual | Greater | GreaterOrEqual)"""


class EliminateExpandBeforeBroadcast(
    RulePass,
    name="eliminate_expand_before_broadcast",
    stage="simplify",
    kind="nop",
    improves="both",
):
    """Leave to broadcasting what an Expand or a tensor of one value does for an operand."""

    @rule(f"node = {_BROADCASTS}(*before, Expand(x, _), *after, **_)")
    def expand(
        self, op: Builder, node: ir.Node, before: list[Value], x: Value, after: list[Value]
    ) -> Value:
        """Add(Expand(x), y) → Add(x, y), and the like for every operator that broadcasts"""
        if node.op_type == "Where" and before:
            need_single_branch(x)
        return _remade(op, node, [*before, x, *after])

    @rule(
        f"node = {_BROADCASTS}(*before, x := {_MAY_BE_UNIFORM}(*_, **_), *after, **_)", shared=True
    )
    def uniform(
        self, op: Builder, node: ir.Node, before: list[Value], x: Value, after: list[Value]
    ) -> Value:
        """Add(a tensor of one value, y) → Add(that value, y)"""
        low, high = fact(x).span or (0, 1)
        need(low == high, "the elements of the operand vary")
        need(
            low != 0 or dtype(x).kind != "f" or node.op_type != "Div", "the sign of a zero matters"
        )
        return _remade(op, node, [*before, op.constant(low, dtype(x)), *after])


def _remade(op: Builder, node: ir.Node, operands: list[Value]) -> Value:
    """The node on smaller operands, if it still gives the same shape."""
    result: Value = op.remake(node, *operands)
    need(shape(result) == shape(node.outputs[0]), "the other operands do not give the full shape")
    return result
