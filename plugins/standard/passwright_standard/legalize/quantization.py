"""Quantization, as arithmetic on floats."""

import numpy as np

from passwright import Builder, Value, axis, const, dtype, need, rank, rule, shape
from passwright_standard.legalize.operands import cast, need_float32, reshaped


def _spread(op: Builder, setting: Value, x: Value, along: int) -> Value:
    """A scale or zero point as float32, in a shape that broadcasts along the axis of `x`."""
    setting = cast(op, setting, np.float32)
    if shape(setting) in ((), (1,)):
        return reshaped(op, setting, [])
    return reshaped(op, setting, [*shape(setting), *[1] * (rank(x) - axis(x, along) - 1)])


def _need_plain(codes: Value, scale: Value) -> None:
    need(dtype(codes).kind in "iu", "the quantized numbers are not integers of 8 bits or more")
    need(dtype(scale) == np.float32, "the scale is not float32")
    if dtype(codes).itemsize > 1 and not const(codes):
        need_float32("codes of 16 bits or more")


def _steps(
    op: Builder, x: Value, codes: Value, scale: Value, zero: Value | None, along: int
) -> Value:
    """The codes of `x` less their zero point, as floats."""
    _need_plain(codes, scale)
    limits = np.iinfo(dtype(codes))
    offset = op.constant(0.0) if zero is None else _spread(op, zero, x, along)
    low, high = (op.Sub(limit, offset) for limit in (limits.min, limits.max))
    whole = op.Round(op.Div(x, _spread(op, scale, x, along)))
    return op.Min(op.Max(whole, low), high) if rank(offset) else op.Clip(whole, low, high)


@rule(
    """
    codes = QuantizeLinear(x, scale, zero, axis=along)
    DequantizeLinear(codes, scale, zero, axis=along)
    """,
    shared=True,
)
def rounding_pair(
    op: Builder, x: Value, codes: Value, scale: Value, zero: Value | None, along: int
) -> Value:
    """DequantizeLinear(QuantizeLinear(x)) → Round(x / scale) * scale, within the type's range"""
    return op.Mul(_steps(op, x, codes, scale, zero, along), _spread(op, scale, x, along))


@rule("codes = QuantizeLinear(x, scale, zero, axis=along)")
def quantize(
    op: Builder, x: Value, codes: Value, scale: Value, zero: Value | None, along: int
) -> Value:
    """QuantizeLinear(x) → Cast(Round(x / scale) + zero point, within the type's range)"""
    steps = _steps(op, x, codes, scale, zero, along)
    steps = steps if zero is None else op.Add(steps, _spread(op, zero, x, along))
    return op.Cast(steps, to=dtype(codes))


@rule("DequantizeLinear(codes, scale, zero, axis=along)")
def dequantize(op: Builder, codes: Value, scale: Value, zero: Value | None, along: int) -> Value:
    """DequantizeLinear(q) → (Cast(q) - zero point) * scale"""
    _need_plain(codes, scale)
    x = op.Cast(codes, to=np.dtype(np.float32))
    x = x if zero is None else op.Sub(x, _spread(op, zero, codes, along))
    return op.Mul(x, _spread(op, scale, codes, along))


DECOMPOSITIONS = [rounding_pair, quantize, dequantize]
