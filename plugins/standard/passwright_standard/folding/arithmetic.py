"""Elementwise arithmetic, with fewer nodes."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Refusal,
    RulePass,
    Trait,
    Value,
    attr,
    const,
    dtype,
    is_scalar,
    need,
    rank,
    rule,
    static_size,
    traits,
)
from passwright_standard._common.numerics import (
    MAX_SHIFT,
    factor_of,
    moderate_factor,
    narrow,
    need_summable,
    term_of,
    wide,
)
from passwright_standard._common.patterns import any_with
from passwright_standard._common.views import BINARY, UNARY
from passwright_standard.portability import need_common_fill

_COPIES = any_with(Trait.MOVES_DATA, but=["Concat", "Identity", "Split"])


class SimplifyArithmetic(
    RulePass, name="simplify_arithmetic", stage="simplify", kind="fuse", improves="compute"
):
    """Merge constants in a row, and use the operator that says it in one step."""

    @rule("outer = (Mul | Div)(inner := (Mul | Div)(x, a), b)", rounds=True)
    def factors(
        self, op: Builder, outer: ir.Node, inner: ir.Node, x: Value, a: Const, b: Const
    ) -> Value:
        """x * a * b → x * (a * b), for constants a and b"""
        need(_fit(a, b), "the factors broadcast against each other")
        return op.Mul(x, narrow(moderate_factor(inner, a) * moderate_factor(outer, b), a))

    @rule("Mul(Mul(x, a), b)")
    def exact_factors(self, op: Builder, x: Value, a: Const, b: Const) -> Value:
        """x * a * b → x * (a * b), which rounds as before if a or b is a power of two"""
        need(_fit(a, b), "the factors broadcast against each other")
        need(a.dtype.itemsize >= 4, "half precision may overflow in another order")
        fractions, exponents = zip(*(np.frexp(wide(each)) for each in (a, b)))
        need(any((np.abs(each) == 0.5).all() for each in fractions), "no factor is a power of two")
        need(all((np.abs(each) <= 16).all() for each in exponents), "a factor is extreme")
        return op.Mul(x, narrow(wide(a) * wide(b), a))

    @rule("outer = (Add | Sub)(inner := (Add | Sub)(x, a), b)", rounds=True)
    def terms(
        self, op: Builder, outer: ir.Node, inner: ir.Node, x: Value, a: Const, b: Const
    ) -> Value:
        """x + a + b → x + (a + b), for constants a and b"""
        need(_fit(a, b), "the terms broadcast against each other")
        if a.dtype.kind == "i":
            return op.Add(x, op.remake(outer, a if inner.op_type == "Add" else op.Neg(a), b))
        first, second = term_of(inner, wide(a)), term_of(outer, wide(b))
        source = x.producer()
        is_bias = source is not None and source.op_type == "MatMul"
        need_summable(first, second, ratio=1024 if is_bias else 64)
        return op.Add(x, narrow(first + second, a))

    @rule("outer = (Add | Sub)(mul := (Mul | Div)(inner := (Add | Sub)(x, a), b), c)", rounds=True)
    def shift_scale_shift(
        self,
        op: Builder,
        outer: ir.Node,
        mul: ir.Node,
        inner: ir.Node,
        x: Value,
        a: Const,
        b: Const,
        c: Const,
    ) -> Value:
        """(x + a) * b + c → x * b + (a * b + c), for constants a, b and c"""
        need(_fit(a, b, c), "the constants broadcast against each other")
        need(b.dtype.itemsize >= 4, "half precision may overflow in another order")
        need(np.abs(wide(a)).max(initial=0) <= MAX_SHIFT, "a large shift would cancel afterwards")
        moved, last = term_of(inner, wide(a)) * factor_of(mul, wide(b)), term_of(outer, wide(c))
        need_summable(moved, last, ratio=64)
        return op.Add(op.remake(mul, x, b), narrow(moved + last, c))

    @rule("outer = (Mul | Div)(add := (Add | Sub)(inner := (Mul | Div)(x, a), b), c)", rounds=True)
    def scale_shift_scale(
        self,
        op: Builder,
        outer: ir.Node,
        add: ir.Node,
        inner: ir.Node,
        x: Value,
        a: Const,
        b: Const,
        c: Const,
    ) -> Value:
        """(x * a + b) * c → x * (a * c) + b * c, for constants a, b and c"""
        need(_fit(a, b, c), "the constants broadcast against each other")
        need(np.abs(wide(b)).max(initial=0) <= MAX_SHIFT, "a large shift would cancel afterwards")
        factor = moderate_factor(outer, c)
        product = op.Mul(x, narrow(moderate_factor(inner, a) * factor, a))
        return op.remake(add, product, narrow(wide(b) * factor, b))

    @rule(
        f"""
        fill = ConstantOfShape(sizes, value=_)
        node = ({UNARY} | {BINARY})(*before, fill, *after, **_)
        """,
        shared=True,
    )
    def of_fill(
        self,
        op: Builder,
        node: ir.Node,
        before: list[Const],
        fill: ir.Node,
        after: list[Const | None],
        sizes: Value,
    ) -> Value:
        """Cast(ConstantOfShape(sizes, v)) → ConstantOfShape(sizes, Cast(v)), for any arithmetic"""
        need(
            all(is_scalar(each, fill.outputs[0]) for each in (*before, *after) if each),
            "the other operand is not one number",
        )
        value = attr(fill, "value")
        number = np.zeros((), np.float32) if value is None else value.numpy().reshape(())
        result = const(op.remake(node, *before, op.constant(number), *after))
        if result is None:
            raise Refusal(f"{node.op_type} cannot be computed safely")
        need_common_fill(result.value)
        return op.ConstantOfShape(sizes, value=result.numpy().reshape(1))

    @rule(f"node = Cast(copy := {_COPIES}(x, *rest, **_), **_)")
    def cast_of_copy(
        self, op: Builder, node: ir.Node, copy: ir.Node, x: Value, rest: list[Value | None]
    ) -> Value:
        """Cast(Expand(c, sizes)) → Expand(Cast(c), sizes), and the like for any copy of a fill"""
        need_common_fill(node.outputs[0])
        need(_repeats_constant(copy) or _is_fill(x), f"{copy.op_type} does not copy a fill")
        cast = op.remake(node, x)
        need(const(cast) or not const(x), "Cast cannot be computed safely")
        return op.remake(copy, cast, *rest)

    @rule(
        "mul = (Mul | Div)(total := ReduceSum(x, axes, keepdims=keep, noop_with_empty_axes=_), c)",
        rounds=True,
    )
    def mean(
        self,
        op: Builder,
        mul: ir.Node,
        total: Value,
        x: Value,
        axes: list[int],
        keep: int,
        c: Const,
    ) -> Value:
        """ReduceSum(x) / the number of its terms → ReduceMean(x)"""
        need(axes, "ReduceSum does not name its axes")
        need(is_scalar(c, total), "the factor is not one number")
        count = math.prod(static_size(x, each) for each in axes)
        is_mean = math.isclose(factor_of(mul, wide(c)).item() * count, 1, rel_tol=1e-7)
        need(is_mean, "the divisor is not the number of ReduceSum's terms")
        return op.ReduceMean(x, axes, keepdims=keep)

    @rule("Add(product := MatMul(_, _), bias)", shared=True)
    def flat_bias(self, op: Builder, product: Value, bias: Const) -> Value:
        """MatMul(x, w) + a row of three or more axes → MatMul(x, w) + a vector"""
        # Other rules bring such a bias next to MatMul, where OpenCV 5 does not load it.
        need(2 < bias.ndim <= rank(product), "the bias has few axes already, or adds some")
        need(bias.size == bias.shape[-1], "the bias is not one value per column")
        return op.Add(product, op.Reshape(bias, [bias.size]))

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


def _repeats_constant(node: ir.Node) -> bool:
    return node.op_type in ("Expand", "Tile") and const(node.inputs[0]) is not None


def _is_fill(value: Value) -> bool:
    """Whether a value repeats one number or a constant, through nodes that only it needs."""
    source = value.producer()
    if source is None or source.domain or source.op_type in ("Concat", "Split"):
        return False
    if source.op_type == "ConstantOfShape" or _repeats_constant(source):
        return True
    is_copy = Trait.MOVES_DATA in traits(source) and len(value.uses()) == 1
    return is_copy and source.inputs[0] is not None and _is_fill(source.inputs[0])


def _fit(*constants: Const) -> bool:
    """Whether arithmetic on the constants gives no more elements than the largest of them has."""
    sizes = itertools.zip_longest(*(each.shape[::-1] for each in constants), fillvalue=1)
    lengths = [set(along) - {1} for along in sizes]
    count = math.prod(max(each, default=1) for each in lengths)
    return all(len(each) <= 1 for each in lengths) and count <= max(c.size for c in constants)


class RewriteWhere(
    RulePass, name="rewrite_where", stage="simplify", kind="nop", improves="compute"
):
    """Swap the branches of a Where instead of negating its condition."""

    @rule("Where(Not(condition), a, b)")
    def swap(self, op: Builder, condition: Value, a: Value, b: Value) -> Value:
        """Where(Not(c), a, b) → Where(c, b, a)"""
        return op.Where(condition, b, a)
