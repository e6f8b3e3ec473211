"""Quantization, as arithmetic on floats."""

import numpy as np

from passwright import Builder, Value, axis, const, dtype, need, rank, rule, shape
from passwright_standard.legalize.operands import need_float32, reshaped


def _spread(op: Builder, setting: Value, x: Value, along: int) -> Value:
    """A scale or zero point as float32, in a shape that broadcasts along the axis of `x`."""
    if dtype(setting) != np.float32:
        setting = op.Cast(setting, to=np.dtype(np.float32))
    if shape(setting) in ((), (1,)):
        return reshaped(op, setting, [])
    return reshaped(op, setting, [*shape(setting), *[1] * (rank(x) - axis(x, along) - 1)])


def _need_plain(codes: Value, scale: Value) -> None:
    need(dtype(codes).kind in "iu", "the quantized numbers are not integers of 8 bits or more")
    need(dtype(scale) == np.float32, "the scale is not float32")
    if dtype(codes).itemsize > 1 and not const(codes):
        need_float32("codes of 16 bits or more")


@rule(
    """
    codes = QuantizeLinear(x, scale, zero, axis=along)
    DequantizeLinear(codes, scale, zero, axis=along)
    """,
    shared=True,
)
def rounding_pair(
    op: Builder, x: Value, codes: Value, scale: Value, zero: Value | None, along: int | None
) -> Value:
    """DequantizeLinear(QuantizeLinear(x)) → Round(x / scale) * scale, within the type's range"""
    _need_plain(codes, scale)
    along = 1 if along is None else along
    step, limits = _spread(op, scale, x, along), np.iinfo(dtype(codes))
    offset = op.constant(0.0) if zero is None else _spread(op, zero, x, along)
    low, high = (op.Sub(limit, offset) for limit in (limits.min, limits.max))
    whole = op.Round(op.Div(x, step))
    held = op.Min(op.Max(whole, low), high) if rank(offset) else op.Clip(whole, low, high)
    return op.Mul(held, step)


@rule("DequantizeLinear(codes, scale, zero, axis=along)")
def dequantize(
    op: Builder, codes: Value, scale: Value, zero: Value | None, along: int | None
) -> Value:
    """DequantizeLinear(q) → (Cast(q) - zero point) * scale"""
    _need_plain(codes, scale)
    along = 1 if along is None else along
    x = op.Cast(codes, to=np.dtype(np.float32))
    x = x if zero is None else op.Sub(x, _spread(op, zero, codes, along))
    return op.Mul(x, _spread(op, scale, codes, along))


DECOMPOSITIONS = [rounding_pair, dequantize]
