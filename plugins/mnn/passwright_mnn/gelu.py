"""Gelu without MNN's own, which is always the one by Tanh and is off by up to 5e-4."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import onnx_ir as ir

from passwright import Builder, Context, RulePass, Value, analysis, dtype, need, rule

# A minimax fit of logit(Φ(x)) / x in powers of x², with which Gelu is off by at most 3.1e-6.
_COEFFICIENTS = [1.59565515, 0.0729398614, -2.5095235e-4, -6.09344056e-5, 2.22526388e-6]


def _rounding_matters(model: ir.Model, context: Context) -> Callable[[Value], str | None]:
    return context.rounding_matters


class ReplaceGelu(RulePass, name="mnn.replace_gelu", stage="fuse", needs=["recognize_gelu"]):
    """Compute the exact Gelu in a form that MNN does not take for its own rough one."""

    exact: Annotated[bool, "Always use Erf, which takes ten times as long in MNN"] = False

    @rule("y = (Gelu | passwright.Gelu)(x)", error=1e-4)
    def by_sigmoid(self, op: Builder, x: Value, y: Value) -> Value:
        """Gelu(x) → x * Sigmoid(a polynomial in x)"""
        need(not self.exact, "the setting `exact` is on")
        need(dtype(x) == np.float32, "Gelu's input is not float32")
        reason = analysis(_rounding_matters)(y)
        need(reason is None, f"the last bit matters: {reason}")
        square, total = op.Mul(x, x), _COEFFICIENTS[-1]
        for coefficient in reversed(_COEFFICIENTS[:-1]):
            total = op.Add(op.Mul(square, total), coefficient)
        return op.Mul(x, op.Sigmoid(op.Mul(x, total)))

    @rule("(Gelu | passwright.Gelu)(x)")
    def by_erf(self, op: Builder, x: Value) -> Value:
        """Gelu(x) → x * (Erf(x / √2) / 2 + 1 / 2)"""
        return op.Mul(x, op.Add(op.Mul(op.Erf(op.Mul(x, 0.5**0.5)), 0.5), 0.5))
