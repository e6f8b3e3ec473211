"""Layers on 8-bit integers, as arithmetic on floats."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, Value, dtype, need, rank, rule, shape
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


def _centred(op: Builder, codes: Value, zero: Value | None, trailing_axes: int) -> Value:
    """The codes less their zero point, as floats. A list of zero points runs along one axis."""
    if zero is None:
        return op.Cast(codes, to=_FLOAT)
    offset = op.Cast(zero, to=_FLOAT)
    if rank(zero) == 1:
        offset = reshaped(op, offset, [*shape(zero), *[1] * trailing_axes])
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


DECOMPOSITIONS = [dynamic_quantization, unsigned_lookup, integer_layer_in_floats]
