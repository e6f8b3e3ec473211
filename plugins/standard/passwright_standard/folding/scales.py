"""Scalar factors, moved to where they cost nothing."""

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Context,
    RulePass,
    Trait,
    Value,
    const,
    is_scalar,
    need,
    rule,
    traits,
)
from passwright_standard._common.numerics import moderate_factor, narrow
from passwright_standard._common.views import VIEW
from passwright_standard.folding.shared_scales import scale_shared_weights

_LOOKBACK = 8  # nodes that a factor may pass, which keeps the time for each match constant


class MoveScalesToWeights(
    RulePass, name="move_scales_to_weights", stage="fuse", kind="fuse", improves="compute"
):
    """Move a scalar factor up through views and products, to weights or a factor that absorb it."""

    def finalize(self, model: ir.Model, context: Context) -> int:
        return scale_shared_weights(model, context)

    @rule(f"mul = (Mul | Div)(node := ({VIEW} | Transpose)(x, *rest, **_), c)", rounds=True)
    def through_view(
        self, op: Builder, mul: ir.Node, node: ir.Node, x: Value, rest: list[Value], c: Const
    ) -> Value:
        """Reshape(x) * c → Reshape(x * c), and the like for Transpose"""
        need(_absorbs(x), "nothing upstream absorbs the factor")
        return op.remake(node, op.Mul(x, _scalar(mul, c)), *rest)

    @rule("mul = (Mul | Div)(MatMul(a, b), c)", rounds=True)
    def through_product(self, op: Builder, mul: ir.Node, a: Value, b: Value, c: Const) -> Value:
        """MatMul(a, b) * c → MatMul(a * c, b)"""
        need(_absorbs(a), "nothing upstream absorbs the factor")
        return op.MatMul(op.Mul(a, _scalar(mul, c)), b)

    @rule("MatMul(a, mul := (Mul | Div)(b, c))", rounds=True)
    def across_product(self, op: Builder, mul: ir.Node, a: Value, b: Value, c: Const) -> Value:
        """MatMul(a, b * c) → MatMul(a * c, b)"""
        need(_absorbs(a), "nothing upstream absorbs the factor")
        return op.MatMul(op.Mul(a, _scalar(mul, c)), b)


def _scalar(mul: ir.Node, c: Const) -> np.ndarray:
    [other] = [each for each in mul.inputs if each is not None and each is not c.value] or [c.value]
    need(c.ndim <= 1 and is_scalar(c, other), "the factor is not one number")
    return narrow(moderate_factor(mul, c).reshape(()), c)


def _absorbs(value: Value | None) -> bool:
    """Whether a scalar factor on `value` would vanish into a constant of its own."""
    for _ in range(_LOOKBACK):
        if value is None or len(value.uses()) != 1 or value.is_graph_output():
            return False
        node = value.producer()
        if node is None or node.domain:
            return False
        constants = [each for each in map(const, node.inputs) if each is not None]
        if node.op_type in ("Mul", "Div"):
            return bool(constants) and (node.op_type == "Mul" or const(node.inputs[1]) is not None)
        if node.op_type in ("MatMul", "Gemm", "Conv"):
            w, is_stored = const(node.inputs[1]), len(constants) == len(node.inputs) - 1
            return w is not None and is_stored and len(w.value.uses()) == 1
        value = next((each for each in node.inputs if const(each) is None), None)
        source = value and value.producer()
        is_bias = node.op_type == "Add" and constants and source and source.op_type == "MatMul"
        keeps_elements = node.op_type == "Transpose" or Trait.RESHAPES in traits(node)
        if not (keeps_elements or is_bias):
            return False
    return False
