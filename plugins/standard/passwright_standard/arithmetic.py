"""Elementwise arithmetic, with fewer nodes."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, const, dtype, fact, need, rank, rule, shape
from passwright_standard.weights import cancels, narrow, reciprocal, wide

_MOVES = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")
_PASSES_ON = (*_MOVES, "Add", "Sub", "Mul", "Div", "Min", "Max", "Clip", "Cast", "Concat")
_BROADCASTS = """(Add | Sub | Mul | Div | Pow | Mod | Min | Max | And | Or | Xor | Where
    | Equal | Less | LessOrEqual | Greater | GreaterOrEqual)"""
_MAY_BE_UNIFORM = """(ConstantOfShape | Expand | Where | Cast | Unsqueeze | Not | And
    | Equal | Less | LessOrEqual | Greater | GreaterOrEqual)"""


def _factor(mul: ir.Node, c: Const) -> np.ndarray:
    """What a Mul or a Div multiplies by, if regrouping it can only change the rounding."""
    need(c.dtype.itemsize >= 4, "half precision may overflow in another order")
    sizes = np.abs(wide(c))
    need(((sizes > 1e-6) & (sizes < 1e6)).all(), "a factor is extreme")
    return wide(c) if mul.op_type == "Mul" else reciprocal(wide(c))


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
        return op.Mul(x, narrow(_factor(inner, a) * _factor(outer, b), a))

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


class MoveScalesToWeights(
    RulePass, name="move_scales_to_weights", stage="fuse", kind="fuse", improves="compute"
):
    """Move a scalar factor up through views and products, to weights or a factor that absorb it."""

    @rule(f"mul = (Mul | Div)(node := ({' | '.join(_MOVES)})(x, *rest, **_), c)")
    def through_view(
        self, op: Builder, mul: ir.Node, node: ir.Node, x: Value, rest: list[Value], c: Const
    ) -> Value:
        need(_absorbs(x), "nothing upstream absorbs the factor")
        return op.remake(node, op.Mul(x, _scalar(mul, c)), *rest)

    @rule("mul = (Mul | Div)(MatMul(a, b), c)")
    def through_product(self, op: Builder, mul: ir.Node, a: Value, b: Value, c: Const) -> Value:
        need(_absorbs(a), "nothing upstream absorbs the factor")
        return op.MatMul(op.Mul(a, _scalar(mul, c)), b)

    @rule("MatMul(a, mul := (Mul | Div)(b, c))")
    def across_product(self, op: Builder, mul: ir.Node, a: Value, b: Value, c: Const) -> Value:
        need(_absorbs(a), "nothing upstream absorbs the factor")
        return op.MatMul(op.Mul(a, _scalar(mul, c)), b)


def _scalar(mul: ir.Node, c: Const) -> np.ndarray:
    need(
        c.size == 1
        and c.ndim <= 1
        and rank(mul.inputs[0] or c) + rank(mul.inputs[1] or c) > c.ndim,
        "the factor is not one number",
    )
    return narrow(_factor(mul, c).reshape(()), c)


def _absorbs(value: Value | None) -> bool:
    """Whether a scalar factor on `value` would vanish into a constant of its own."""
    for _ in range(8):
        node = (
            value.producer()
            if value and len(value.uses()) == 1 and not value.is_graph_output()
            else None
        )
        if node is None or node.domain:
            return False
        constants = [each for each in map(const, node.inputs) if each is not None]
        if node.op_type in ("Mul", "Div"):
            return bool(constants) and (node.op_type == "Mul" or const(node.inputs[1]) is not None)
        if node.op_type in ("MatMul", "Gemm", "Conv"):
            w = const(node.inputs[1])
            return (
                w is not None
                and len(constants) == len(node.inputs) - 1
                and len(w.value.uses()) == 1
            )
        if node.op_type not in _MOVES and not (node.op_type == "Add" and constants):
            return False
        value = next((each for each in node.inputs if const(each) is None), None)
        source = value and value.producer()
        if node.op_type == "Add" and not (source and source.op_type == "MatMul"):
            return False
    return False
