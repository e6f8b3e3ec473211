"""Operands that broadcasting would expand anyway."""

import onnx_ir as ir

from passwright import Builder, RulePass, Value, dtype, fact, need, rule, shape

_BROADCASTS = """(Add | Sub | Mul | Div | Pow | Mod | Min | Max | And | Or | Xor | Where
    | Equal | Less | LessOrEqual | Greater | GreaterOrEqual)"""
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
        return _same_shape(node, op.remake(node, *before, x, *after))

    @rule(
        f"node = {_BROADCASTS}(*before, x := {_MAY_BE_UNIFORM}(*_, **_), *after, **_)", shared=True
    )
    def uniform(
        self, op: Builder, node: ir.Node, before: list[Value], x: Value, after: list[Value]
    ) -> Value:
        low, high = fact(x).span or (0, 1)
        need(low == high, "the elements of the operand vary")
        need(
            low != 0 or dtype(x).kind != "f" or node.op_type != "Div", "the sign of a zero matters"
        )
        return _same_shape(node, op.remake(node, *before, op.constant(low, dtype(x)), *after))


def _same_shape(old: ir.Node, new: Value) -> Value:
    need(shape(new) == shape(old.outputs[0]), "the other operands do not give the full shape")
    return new
