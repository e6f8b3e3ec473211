"""Attention in float16, although its mask holds numbers that float16 lacks."""

from typing import Any

import numpy as np
from onnx_ir import DataType

from passwright import (
    Attrs,
    Builder,
    Const,
    RulePass,
    Value,
    dtype,
    need,
    rule,
    shape,
    static_size,
)

_HIDDEN = -3e4  # it hides any score, and their sum still fits into float16
_ABSORBING = -1e8  # in float32, a score that is added to less than this is lost
_ATTENTION = """com.microsoft.MultiHeadAttention(
    Cast(q, to=FLOAT), Cast(k, to=FLOAT), Cast(v, to=FLOAT), Cast(bias, to=FLOAT) | bias,
    None, Expand(mask, sizes), **attrs
)"""


class HalveAttention(
    RulePass,
    name="webgpu.halve_attention",
    stage="lower",
    after=["convert_to_float16"],
    repeats=True,
):
    """With `--float16`, compute in float16 the attention that only its mask has kept in float32."""

    @rule(f"Cast({_ATTENTION}, to=FLOAT16)", shared=True, may_grow=True)
    def between_casts(
        self,
        op: Builder,
        q: Value,
        k: Value,
        v: Value,
        bias: Const | None,
        mask: Value,
        sizes: Value,
        attrs: Attrs,
    ) -> Value:
        """Cast(MultiHeadAttention(Cast(q), Cast(k), Cast(v), mask)) → the same in float16"""
        need(dtype(q) == dtype(k) == dtype(v) == np.float16, "an operand is not float16")
        need(len(shape(mask)) == 4 and shape(mask)[1] == 1, "the mask differs between the heads")
        # Softmax ignores a shift of a row, and after it only hidden scores have large numbers.
        peak = op.ReduceMax(mask, [3])
        shifted = _half(op, op.Max(op.Sub(mask, peak), _HIDDEN))
        # In float32, a row that is hidden whole averages the values, as a query of zeros does.
        is_open = op.Squeeze(_half(op, op.Greater(peak, _ABSORBING)), [1])
        rest: Any = None
        if bias is not None:
            width, rest = static_size(q, 2), bias.numpy().astype(np.float16)
            q = op.Add(q, rest[:width].copy())
            rest[:width] = 0
        inputs = op.Mul(q, is_open), k, v, rest, None, op.Expand(shifted, sizes)
        return op.call("com.microsoft::MultiHeadAttention", *inputs, **attrs)


def _half(op: Builder, x: Value) -> Value:
    return op.Cast(x, to=DataType.FLOAT16)
