"""Layers on integers, as arithmetic on floats."""

import functools
import math
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Value,
    const,
    dtype,
    fact,
    need,
    rank,
    rule,
    shape,
    static_size,
)
from passwright_standard.legalize.operands import need_float32, reshaped

_FLOAT = ir.DataType.FLOAT
_SHIFT, _STEPS = 128, 255
_EXACT = 2**24  # float32 has every integer up to here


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


def _integer_sums(
    op: Builder,
    x: Value,
    x_zero: Value | None,
    w: Value,
    w_zero: Value | None,
    window: dict[str, Any] | None,
) -> Value:
    """A layer's sums in int32, from sums in float32 that are too short to be rounded.

    `window` holds the attributes of a convolution, and is None for a product of matrices.
    """
    need(dtype(x).kind in "iu" and dtype(w).kind in "iu", "the layer's inputs are not integers")
    need_float32("the sums of an integer layer")
    if window is None:
        data, weights = _centred(op, x, x_zero, 1), _centred(op, w, w_zero, 0)
        x_axis, w_axis = rank(x) - 1, max(rank(w) - 2, 0)
        summed = [w_axis]
    else:
        data, weights = _centred(op, x, x_zero, 0), _centred(op, w, w_zero, rank(w) - 1)
        x_axis, w_axis, summed = 1, 1, list(range(1, rank(w)))

    def layer(data: Value, weights: Value) -> Value:
        if window is None:
            return op.Cast(op.MatMul(data, weights), to=ir.DataType.INT32)
        # Fast algorithms for convolutions divide, so their sums are only nearly whole.
        return op.Cast(op.Round(op.Conv(data, weights, **window)), to=ir.DataType.INT32)

    known = const(weights)
    if known and np.abs(known.numpy()).sum(tuple(summed)).max(initial=0) * _STEPS <= _EXACT:
        return layer(data, weights)
    depth, *kernel = (static_size(w, index) for index in summed)
    step = _EXACT // (_STEPS**2 * math.prod(kernel))
    if depth <= step:
        return layer(data, weights)
    is_ungrouped = window is None or window.get("group", 1) == 1
    need(step and is_ungrouped, "the layer's sums may pass 2²⁴, from where float32 rounds them")
    parts = [
        layer(
            op.Slice(data, [i], [i + step], [x_axis]), op.Slice(weights, [i], [i + step], [w_axis])
        )
        for i in range(0, depth, step)
    ]
    return functools.reduce(op.Add, parts)


@rule("node = (MatMulInteger | ConvInteger)(x, w, x_zero, w_zero, **attrs)")
def integer_layer_in_floats(
    op: Builder,
    node: ir.Node,
    x: Value,
    w: Value,
    x_zero: Value | None,
    w_zero: Value | None,
    attrs: dict[str, Any],
) -> Value:
    """MatMulInteger or ConvInteger → MatMul or Conv in float32, in parts if the sums are long"""
    return _integer_sums(op, x, x_zero, w, w_zero, attrs if "Conv" in node.op_type else None)


@rule("DynamicQuantizeLinear(x)")
def dynamic_quantization(op: Builder, x: Value) -> list[Value]:
    """DynamicQuantizeLinear(x) → the codes, scale and zero point from the range of x"""
    low = op.Min(op.ReduceMin(x, keepdims=0), 0)
    extent = op.Sub(op.Max(op.ReduceMax(x, keepdims=0), 0), low)
    scale = op.Where(op.Greater(extent, 0), op.Div(extent, _STEPS), 1)
    zero = op.Round(op.Div(op.Neg(low), scale))
    codes = op.Clip(op.Add(op.Round(op.Div(x, scale)), zero), 0, _STEPS)
    return [op.Cast(codes, to=ir.DataType.UINT8), scale, op.Cast(zero, to=ir.DataType.UINT8)]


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
    attrs: dict[str, Any],
) -> Value:
    """QLinearConv or QLinearMatMul → QuantizeLinear(the layer's sums, rescaled)"""
    is_plain = shape(sx) in ((), (1,)) and shape(sy) in ((), (1,)) and rank(sw) <= 1
    need(is_plain, f"{node.op_type} has a scale for each row")
    window = attrs if node.op_type == "QLinearConv" else None
    sums = _integer_sums(op, x, zx, w, zw, window)
    trailing_axes = 0 if window is None else rank(w) - 2
    for bias in biases:
        sums = op.Add(sums, _along_axis(op, bias, trailing_axes))
    factor = _along_axis(op, op.Div(op.Mul(sx, sw), sy), trailing_axes)
    return op.QuantizeLinear(op.Mul(op.Cast(sums, to=_FLOAT), factor), op.constant(1.0), zy)


@rule("CumSum(counts := Cast(x, **_), along, **attrs)", shared=True)
def running_count(
    op: Builder, counts: Value, x: Value, along: Value, attrs: dict[str, object]
) -> Value:
    """CumSum(small numbers in int64) → the same in float64, which holds their sums exactly"""
    need(op.has("CumSum"), "CumSum is illegal in any form")
    need(dtype(counts) == np.int64, "CumSum's input is not int64")
    is_small = dtype(x).kind in "biu" and dtype(x).itemsize <= 2
    ends = fact(counts).span or (-math.inf, math.inf)
    need(is_small or max(map(abs, ends)) <= 2**16, "CumSum's sums may be too large for float64")
    sums = op.CumSum(op.Cast(counts, to=ir.DataType.DOUBLE), along, **attrs)
    return op.Cast(sums, to=ir.DataType.INT64)


DECOMPOSITIONS = [
    quantized_layer,
    running_count,
    dynamic_quantization,
    unsigned_lookup,
    integer_layer_in_floats,
]
