"""Elementwise arithmetic, with fewer nodes."""

import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, dtype, need, rule
from passwright_standard._common.numerics import (
    moderate_factor,
    narrow,
    need_summable,
    term_of,
    wide,
)
from passwright_standard._common.runtime_limits import need_portable_where


class SimplifyArithmetic(
    RulePass, name="simplify_arithmetic", stage="simplify", kind="fuse", improves="compute"
):
    """Merge constants in a row, and use the operator that says it in one step."""

    @rule("outer = (Mul | Div)(inner := (Mul | Div)(x, a), b)", rounds=True)
    def factors(
        self, op: Builder, outer: ir.Node, inner: ir.Node, x: Value, a: Const, b: Const
    ) -> Value:
        """x * a * b → x * (a * b), for constants a and b"""
        need(min(a.size, b.size) == 1 or a.shape == b.shape, "the factors broadcast")
        return op.Mul(x, narrow(moderate_factor(inner, a) * moderate_factor(outer, b), a))

    @rule("outer = (Add | Sub)(inner := (Add | Sub)(x, a), b)", rounds=True)
    def terms(
        self, op: Builder, outer: ir.Node, inner: ir.Node, x: Value, a: Const, b: Const
    ) -> Value:
        """x + a + b → x + (a + b), for constants a and b"""
        need(min(a.size, b.size) == 1 or a.shape == b.shape, "the terms broadcast")
        if a.dtype.kind == "i":
            return op.Add(x, op.remake(outer, a if inner.op_type == "Add" else op.Neg(a), b))
        first, second = term_of(inner, wide(a)), term_of(outer, wide(b))
        need_summable(first, second, ratio=64)
        return op.Add(x, narrow(first + second, a))

    @rule("Mul(x, Reciprocal(y) | Div(1, y))", rounds=True)
    def divide(self, op: Builder, x: Value, y: Value) -> Value:
        """x * (1 / y) → x / y"""
        need(dtype(y).kind == "f", "Div rounds integers")
        return op.Div(x, y)

    @rule("Add(x, Neg(y))")
    def subtract(self, op: Builder, x: Value, y: Value) -> Value:
        """x + Neg(y) → x - y"""
        return op.Sub(x, y)

    @rule("Sub(x, Neg(y))")
    def add(self, op: Builder, x: Value, y: Value) -> Value:
        """x - Neg(y) → x + y"""
        return op.Add(x, y)

    @rule("Mul(Neg(x), c)")
    def negated_factor(self, op: Builder, x: Value, c: Const) -> Value:
        """Neg(x) * c → x * -c"""
        return op.Mul(x, op.Neg(c))


class RewriteWhere(
    RulePass, name="rewrite_where", stage="simplify", kind="nop", improves="compute"
):
    """Swap the branches of a Where instead of negating its condition."""

    @rule("y = Where(Not(condition), a, b)")
    def swap(self, op: Builder, y: Value, condition: Value, a: Value, b: Value) -> Value:
        """Where(Not(c), a, b) → Where(c, b, a)"""
        need_portable_where(b, a, y)
        return op.Where(condition, b, a)
