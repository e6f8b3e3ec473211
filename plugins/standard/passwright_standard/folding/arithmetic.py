"""Elementwise arithmetic, with fewer nodes."""

import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, dtype, need, rule
from passwright_standard._common.numerics import moderate_factor, narrow, wide
from passwright_standard._common.rounding import need_smooth_readers, need_summable


class SimplifyArithmetic(
    RulePass, name="simplify_arithmetic", stage="simplify", kind="fuse", improves="compute"
):
    """Merge constants in a row, and use the operator that says it in one step."""

    @rule("outer = (Mul | Div)(inner := (Mul | Div)(x, a), b)")
    def factors(
        self, op: Builder, outer: ir.Node, inner: ir.Node, x: Value, a: Const, b: Const
    ) -> Value:
        need(min(a.size, b.size) == 1 or a.shape == b.shape, "the factors broadcast")
        need_smooth_readers(outer)
        return op.Mul(x, narrow(moderate_factor(inner, a) * moderate_factor(outer, b), a))

    @rule("outer = (Add | Sub)(inner := (Add | Sub)(x, a), b)")
    def terms(
        self, op: Builder, outer: ir.Node, inner: ir.Node, x: Value, a: Const, b: Const
    ) -> Value:
        need(min(a.size, b.size) == 1 or a.shape == b.shape, "the terms broadcast")
        if a.dtype.kind == "i":
            return op.Add(x, op.remake(outer, a if inner.op_type == "Add" else op.Neg(a), b))
        first = wide(a) if inner.op_type == "Add" else -wide(a)
        second = wide(b) if outer.op_type == "Add" else -wide(b)
        need_summable(first, second, ratio=64)
        need_smooth_readers(outer)
        return op.Add(x, narrow(first + second, a))

    @rule("mul = Mul(x, Reciprocal(y) | Div(1, y))")
    def divide(self, op: Builder, mul: ir.Node, x: Value, y: Value) -> Value:
        need_smooth_readers(mul)
        need(dtype(y).kind == "f", "integers divide otherwise")
        return op.Div(x, y)

    @rule("Add(x, Neg(y))")
    def subtract(self, op: Builder, x: Value, y: Value) -> Value:
        return op.Sub(x, y)

    @rule("Sub(x, Neg(y))")
    def add(self, op: Builder, x: Value, y: Value) -> Value:
        return op.Add(x, y)

    @rule("Mul(Neg(x), c)")
    def negated_factor(self, op: Builder, x: Value, c: Const) -> Value:
        return op.Mul(x, op.Neg(c))


class RewriteWhere(
    RulePass, name="rewrite_where", stage="simplify", kind="nop", improves="compute"
):
    """Swap the branches of a Where instead of negating its condition."""

    @rule("Where(Not(condition), a, b)")
    def swap(self, op: Builder, condition: Value, a: Value, b: Value) -> Value:
        return op.Where(condition, b, a)
