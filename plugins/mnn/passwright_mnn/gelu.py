"""Gelu without MNN's own, which is always a rough one by Tanh, off by up to 5e-4."""

import math
from typing import Annotated

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, Context, Pass, Value, dtype, need, rounding_matters, rule

_GELU = "(Gelu | passwright.Gelu)"
# A minimax fit of logit(Φ(x)) / x in powers of x², with which Gelu is off by at most 3.1e-6.
_COEFFICIENTS = [1.59565515, 0.0729398614, -2.5095235e-4, -6.09344056e-5, 2.22526388e-6]


def _approximated(op: Builder, x: Value, result: Value) -> Value:
    need(dtype(x) == np.float32, "Gelu's input is not float32")
    reason = rounding_matters(result)
    need(reason is None, f"the last bit matters: {reason}")
    square, total = op.Mul(x, x), _COEFFICIENTS[-1]
    for coefficient in reversed(_COEFFICIENTS[:-1]):
        total = op.Add(op.Mul(square, total), coefficient)
    return op.Mul(x, op.Sigmoid(op.Mul(x, total)))


def _as_convolution(op: Builder, x: Value, w: Const, bias: Const) -> Value:
    need(w.ndim == 2 and bias.shape == w.shape[1:], "the layer is not a matrix and a bias")
    return op.Conv(x, op.Unsqueeze(op.Transpose(w, perm=[1, 0]), [2, 3]), bias, kernel_shape=[1, 1])


@rule(f"y = {_GELU}(Add(MatMul(x, up), b)); Add(MatMul(y, down), c)", error=1e-4)
def between_layers(
    op: Builder, x: Value, y: Value, up: Const, b: Const, down: Const, c: Const
) -> Value:
    """Gelu(x @ up + b) @ down + c → two Convs, between which MNN need not change the layout"""
    hidden = _as_convolution(op, op.Reshape(x, [-1, up.shape[0], 1, 1]), up, b)
    rows = _as_convolution(op, _approximated(op, hidden, y), down, c)
    sizes = op.Concat(op.Slice(op.Shape(x), [0], [-1]), [c.size], axis=0)
    return op.Reshape(rows, sizes, allowzero=1)


@rule(f"y = {_GELU}(x)", error=1e-4)
def by_sigmoid(op: Builder, x: Value, y: Value) -> Value:
    """Gelu(x) → x * Sigmoid(a polynomial in x)"""
    return _approximated(op, x, y)


@rule(f'{_GELU}(x, approximate="tanh")')
def tanh_by_sigmoid(op: Builder, x: Value) -> Value:
    """Gelu(x, approximate="tanh") → x * Sigmoid(2 * √(2 / π) * (x + 0.044715 * x³))"""
    slope = 2 * math.sqrt(2 / math.pi)
    return op.Mul(x, op.Sigmoid(op.Mul(x, op.Add(op.Mul(op.Mul(x, x), 0.044715 * slope), slope))))


@rule(f"{_GELU}(x)")
def by_erf(op: Builder, x: Value) -> Value:
    """Gelu(x) → x * (Erf(x / √2) / 2 + 1 / 2)"""
    return op.Mul(x, op.Add(op.Mul(op.Erf(op.Mul(x, 0.5**0.5)), 0.5), 0.5))


class ReplaceGelu(Pass, name="mnn.replace_gelu", stage="fuse", needs=["recognize_gelu"]):
    """Compute Gelu in a form that MNN does not take for its own rough one."""

    exact: Annotated[bool, "Always use Erf, which takes ten times as long in MNN"] = False

    def run(self, model: ir.Model, context: Context) -> int:
        rules = [by_erf] if self.exact else [between_layers, by_sigmoid, by_erf]
        return context.apply([*rules, tanh_by_sigmoid], largest_first=True)
