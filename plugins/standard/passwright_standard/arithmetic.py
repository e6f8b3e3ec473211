"""Elementwise arithmetic, with fewer nodes."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, dtype, fact, need, rule
from passwright_standard.constants import cancels, moderate_factor, narrow, wide
from passwright_standard.views import MOVES

_PASSES_ON = (*MOVES, "Add", "Sub", "Mul", "Div", "Min", "Max", "Clip", "Cast", "Concat")


def _need_smooth_readers(node: ir.Node) -> None:
    """Rounding to a whole number turns a difference in the last bit into a difference of 1."""
    level = [node]
    for _ in range(4):
        readers = dict.fromkeys(reader for each in level for reader in each.successors())
        for reader in readers:
            kind = fact(reader.outputs[0]).dtype if reader.op_type.startswith("Cast") else None
            is_whole = reader.op_type in ("Floor", "Ceil", "Round") or (kind and kind.is_integer())
            need(not is_whole, "the result is rounded to a whole number")
        level = [reader for reader in readers if reader.op_type in _PASSES_ON]


class SimplifyArithmetic(
    RulePass, name="simplify_arithmetic", stage="simplify", kind="fuse", improves="compute"
):
    """Merge constants in a row, and use the operator that says it in one step."""

    @rule("outer = (Mul | Div)(inner := (Mul | Div)(x, a), b)")
    def factors(
        self, op: Builder, outer: ir.Node, inner: ir.Node, x: Value, a: Const, b: Const
    ) -> Value:
        need(min(a.size, b.size) == 1 or a.shape == b.shape, "the factors broadcast")
        _need_smooth_readers(outer)
        return op.Mul(x, narrow(moderate_factor(inner, a) * moderate_factor(outer, b), a))

    @rule("outer = (Add | Sub)(inner := (Add | Sub)(x, a), b)")
    def terms(
        self, op: Builder, outer: ir.Node, inner: ir.Node, x: Value, a: Const, b: Const
    ) -> Value:
        need(min(a.size, b.size) == 1 or a.shape == b.shape, "the terms broadcast")
        if a.dtype.kind == "i":
            return op.Add(x, op.remake(outer, a if inner.op_type == "Add" else op.Neg(a), b))
        first = wide(a) if inner.op_type == "Add" else -wide(a)
        need(not cancels(first, wide(b), outer), "the constants cancel")
        # In x - 1 + epsilon, all that is left at x = 1 is the term that a merged sum would lose.
        need(
            np.abs(first).max(initial=0) <= 64 * np.abs(wide(b)).max(initial=0),
            "the second term would be rounded away",
        )
        _need_smooth_readers(outer)
        return op.Add(x, narrow(first + wide(b) if outer.op_type == "Add" else first - wide(b), a))

    @rule("mul = Mul(x, Reciprocal(y) | Div(1, y))")
    def divide(self, op: Builder, mul: ir.Node, x: Value, y: Value) -> Value:
        _need_smooth_readers(mul)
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
