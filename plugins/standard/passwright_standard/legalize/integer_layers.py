"""Layers on integers, as arithmetic on floats."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, Value, assume, axis, dtype, need, rank, rule, shape
from passwright_standard.legalize.operands import reshaped

_FLOAT = ir.DataType.FLOAT
_SHIFT, _STEPS = 128, 255


@rule("Cast(rows := Gather(table, indices, **_), to=FLOAT)", shared=True)
def unsigned_lookup(op: Builder, rows: ir.Node, table: Const, indices: Value) -> Value:
    """Cast(Gather(an int8 table)) → Cast(Gather(the table 128 higher in uint8)) - 128"""
    need(table.dtype == np.int8, "Gather's table is not int8")
    shifted = table.numpy().view(np.uint8) ^ np.uint8(_SHIFT)
    codes = op.remake(rows, op.constant(shifted), indices)
    return op.Sub(op.Cast(codes, to=_FLOAT), _SHIFT)


def _along_axis(op: Builder, setting: Value, trailing_axes: int) -> Value:
    """A list of scales or zero points, in a shape that runs along one axis."""
    is_list = rank(setting) == 1
    return reshaped(op, setting, [*shape(setting), *[1] * trailing_axes]) if is_list else setting


def _centred(op: Builder, codes: Value, zero: Value | None, trailing_axes: int) -> Value:
    """The codes less their zero point, as floats."""
    if zero is None:
        return op.Cast(codes, to=_FLOAT)
    offset = _along_axis(op, op.Cast(zero, to=_FLOAT), trailing_axes)
    return op.Sub(op.Cast(codes, to=_FLOAT), offset)


@rule("node = (MatMulInteger | ConvInteger)(x, w, x_zero, w_zero, **attrs)")
def integer_layer_in_floats(
    op: Builder,
    node: ir.Node,
    x: Value,
    w: Value,
    x_zero: Value | None,
    w_zero: Value | None,
    attrs: dict[str, object],
) -> Value:
    """MatMulInteger or ConvInteger → MatMul or Conv in float32, which is exact up to 2²⁴"""
    need(dtype(x).itemsize == 1, f"{node.op_type}'s input is not of 8 bits")
    if node.op_type == "MatMulInteger":
        y = op.MatMul(_centred(op, x, x_zero, 1), _centred(op, w, w_zero, 0))
    else:
        y = op.Conv(_centred(op, x, x_zero, 0), _centred(op, w, w_zero, rank(w) - 1), **attrs)
    return op.Cast(op.Round(y), to=ir.DataType.INT32)


@rule("DynamicQuantizeLinear(x)")
def dynamic_quantization(op: Builder, x: Value) -> list[Value]:
    """DynamicQuantizeLinear(x) → the codes, scale and zero point from the range of x"""
    low = op.Min(op.ReduceMin(x, keepdims=0), 0)
    extent = op.Sub(op.Max(op.ReduceMax(x, keepdims=0), 0), low)
    scale = op.Where(op.Greater(extent, 0), op.Div(extent, _STEPS), 1)
    zero = op.Round(op.Div(op.Neg(low), scale))
    codes = op.Clip(op.Add(op.Round(op.Div(x, scale)), zero), 0, _STEPS)
    return [op.Cast(codes, to=ir.DataType.UINT8), scale, op.Cast(zero, to=ir.DataType.UINT8)]


@rule("codes = QuantizeLinear(x, scale, zero, axis=along)")
def quantization(
    op: Builder, x: Value, codes: Value, scale: Value, zero: Value | None, along: int | None
) -> Value:
    """QuantizeLinear(x) → Cast(Clip(Round(x / scale) + zero point))"""
    need(dtype(codes).kind in "iu", "the quantized numbers are not integers of 8 bits or more")
    need(dtype(x) == dtype(scale) == np.float32, "QuantizeLinear's input is not float32")
    trailing_axes = rank(x) - 1 - axis(x, 1 if along is None else along) if rank(scale) else 0
    whole = op.Round(op.Div(x, _along_axis(op, scale, trailing_axes)))
    if zero is not None:
        whole = op.Add(whole, _along_axis(op, op.Cast(zero, to=_FLOAT), trailing_axes))
    limits = np.iinfo(dtype(codes))
    return op.Cast(op.Clip(whole, limits.min, limits.max), to=dtype(codes))


@rule("node = (QLinearConv | QLinearMatMul)(x, sx, zx, w, sw, zw, sy, zy, *biases, **attrs)")
def quantized_layer(
    op: Builder,
    node: ir.Node,
    x: Value,
    sx: Value,
    zx: Value,
    w: Value,
    sw: Value,
    zw: Value,
    sy: Value,
    zy: Value,
    biases: list[Value],
    attrs: dict[str, object],
) -> Value:
    """QLinearConv or QLinearMatMul → QuantizeLinear(the layer in floats)"""
    is_plain = shape(sx) in ((), (1,)) and shape(sy) in ((), (1,)) and rank(sw) <= 1
    need(is_plain, f"{node.op_type} has a scale for each row")
    axes = rank(w) - 1 if node.op_type == "QLinearConv" else 0
    data = op.Mul(_centred(op, x, zx, 0), sx)
    weights = op.Mul(_centred(op, w, zw, axes), _along_axis(op, sw, axes))
    if node.op_type == "QLinearMatMul":
        return op.QuantizeLinear(op.MatMul(data, weights), sy, zy)
    offsets = [op.Mul(op.Cast(bias, to=_FLOAT), op.Mul(sx, sw)) for bias in biases]
    return op.QuantizeLinear(op.Conv(data, weights, *offsets, **attrs), sy, zy)


@rule("CumSum(x, along, **attrs)")
def running_count(op: Builder, x: Value, along: Value, attrs: dict[str, object]) -> Value:
    """CumSum(int64) → the same in float64"""
    need(dtype(x) == np.int64, "CumSum's input is not int64")
    assume("the sums of a CumSum of integers are below 2⁵³")
    return op.Cast(op.CumSum(op.Cast(x, to=ir.DataType.DOUBLE), along, **attrs), to=dtype(x))


DECOMPOSITIONS = [
    quantization,
    quantized_layer,
    running_count,
    dynamic_quantization,
    unsigned_lookup,
    integer_layer_in_floats,
]
