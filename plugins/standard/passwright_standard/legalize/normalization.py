"""Normalizations, as reductions and arithmetic."""

import functools

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, dtype, need, rank, rule, shape
from passwright_standard.legalize.indexing import MAX_PIECES
from passwright_standard.legalize.operands import in_float32, reshaped
from passwright_standard.opset import decompositions as shared
from passwright_standard.opset.source import SourceNode


@rule("node = LayerNormalization(*_, **_)")
def layer_normalization(op: Builder, node: ir.Node) -> list[Value]:
    """LayerNormalization(x) → (x - mean) / Sqrt(variance + epsilon) * scale + bias"""
    need(op.opset >= 17, "ONNX defines LayerNormalization only from opset 17")
    return shared.layer_normalization(op, SourceNode.matched(node, op.opset))


@rule("node = RMSNormalization(*_, **_)")
def rms_normalization(op: Builder, node: ir.Node) -> Value:
    """RMSNormalization(x) → x / Sqrt(ReduceMean(x²) + epsilon) * scale"""
    return shared.rms_normalization(op, SourceNode.matched(node, op.opset))


@rule("node = GroupNormalization(*_, **_)")
def group_normalization(op: Builder, node: ir.Node) -> Value:
    """GroupNormalization(x) → InstanceNormalization(x, with a channel per group) * scale + bias"""
    return shared.normalized_groups(op, SourceNode.matched(node, op.opset))


@rule("InstanceNormalization(x, scale, bias, epsilon=epsilon)")
def instance_normalization(
    op: Builder, x: Value, scale: Value, bias: Value, epsilon: float
) -> Value:
    """InstanceNormalization(x) → (x - mean) / Sqrt(variance + epsilon) * scale + bias"""
    need(rank(x) > 2, "InstanceNormalization's input has no spatial axis")
    axes = list(range(2, rank(x)))
    y = in_float32(op, x, lambda wide: shared.standardized(op, wide, axes, epsilon)[0])
    return op.Add(op.Mul(y, _per_channel(op, scale, x)), _per_channel(op, bias, x))


@rule("y, = BatchNormalization(x, scale, bias, mean, variance, epsilon=epsilon, momentum=_)")
def batch_normalization(
    op: Builder, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    """BatchNormalization(x) → x * factor + offset, outside training"""
    factor = op.Div(scale, op.Sqrt(op.Add(variance, epsilon)))
    offset = op.Sub(bias, op.Mul(mean, factor))
    return op.Add(op.Mul(x, _per_channel(op, factor, x)), _per_channel(op, offset, x))


@rule("LRN(x, size=size, alpha=alpha, beta=beta, bias=bias)")
def local_response(
    op: Builder, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """LRN(x) → x * (bias + alpha * the mean of x² over neighbouring channels) ^ -beta"""
    need(0 < size <= MAX_PIECES, f"LRN's window is not 1 to {MAX_PIECES} channels wide")
    pads = [0] * 2 * rank(x)
    pads[1], pads[rank(x) + 1] = (size - 1) // 2, size // 2

    def compute(x: Value) -> Value:
        squares = op.Pad(op.Mul(x, x), pads)
        ends = [*range(1 - size, 0), np.iinfo(np.int64).max]
        parts = [op.Slice(squares, [start], [end], [1]) for start, end in enumerate(ends)]
        base = op.Add(op.Mul(functools.reduce(op.Add, parts), alpha / size), bias)
        return op.Mul(x, op.Pow(base, op.constant(-beta, dtype(x))))

    return in_float32(op, x, compute)


@rule("LpNormalization(x, axis=along, p=order)")
def unit_length(op: Builder, x: Value, along: int, order: int) -> Value:
    """LpNormalization(x) → x / its ReduceL1 or ReduceL2, or 0 where that is 0"""
    need(order in (1, 2), f"LpNormalization has p={order}")

    def compute(x: Value) -> Value:
        length = (op.ReduceL1 if order == 1 else op.ReduceL2)(x, [along])
        is_zero = op.Cast(op.Not(op.Greater(length, 0)), to=dtype(x))
        return op.Div(x, op.Add(length, is_zero))

    return in_float32(op, x, compute)


def _per_channel(op: Builder, vector: Value, x: Value) -> Value:
    return reshaped(op, vector, [*shape(vector), *[1] * (rank(x) - 2)])


DECOMPOSITIONS = [
    layer_normalization,
    rms_normalization,
    group_normalization,
    instance_normalization,
    batch_normalization,
    local_response,
    unit_length,
]
