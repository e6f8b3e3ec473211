"""Normalizations, as reductions and arithmetic."""

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, assume, attr, dtype, need, rank, rule, shape
from passwright_standard.legalize.indexing import MAX_PIECES
from passwright_standard.legalize.operands import cast, in_float32, reshaped
from passwright_standard.opset.operands import NONEMPTY, by_channel
from passwright_standard.transformers.operators import root_mean_square


def _stash_type(node: ir.Node) -> np.dtype[Any]:
    return ir.DataType(attr(node, "stash_type") or 1).numpy()


def _widened(op: Builder, node: ir.Node, x: Value) -> Value:
    """The data in the type in which a normalization sums it."""
    return cast(op, x, max(dtype(x), _stash_type(node), key=lambda each: each.itemsize))


def _trailing_axes(x: Value, first: int) -> list[int]:
    return list(range(first, 0 if first < 0 else rank(x)))


def _standardized(op: Builder, x: Value, axes: list[int], epsilon: float) -> list[Value]:
    """`(x - mean) / deviation` over some axes, then the mean and the deviation."""
    mean = op.ReduceMean(x, axes)
    centred = op.Sub(x, mean)
    deviation = root_mean_square(op, centred, axes, epsilon)
    return [op.Div(centred, deviation), mean, deviation]


@rule("node = LayerNormalization(x, scale, bias, axis=first, epsilon=epsilon, stash_type=_)")
def layer_normalization(
    op: Builder,
    node: ir.Node,
    x: Value,
    scale: Value,
    bias: Value | None,
    first: int,
    epsilon: float,
) -> list[Value]:
    """LayerNormalization(x) → (x - mean) / Sqrt(variance + epsilon) * scale + bias"""
    wide = _widened(op, node, x)
    plain, mean, deviation = _standardized(op, wide, _trailing_axes(x, first), epsilon)
    y = op.Mul(cast(op, plain, dtype(scale)), scale)
    statistics = (cast(op, each, _stash_type(node)) for each in (mean, op.Reciprocal(deviation)))
    return [y if bias is None else op.Add(y, bias), *statistics]


@rule("node = RMSNormalization(x, scale, axis=first, epsilon=epsilon, stash_type=_)")
def rms_normalization(
    op: Builder, node: ir.Node, x: Value, scale: Value, first: int, epsilon: float
) -> Value:
    """RMSNormalization(x) → x / Sqrt(ReduceMean(x²) + epsilon) * scale"""
    x = _widened(op, node, x)
    plain = op.Div(x, root_mean_square(op, x, _trailing_axes(x, first), epsilon))
    return op.Mul(cast(op, plain, dtype(scale)), scale)


@rule("node = GroupNormalization(x, *weights, num_groups=groups, epsilon=epsilon, **_)")
def group_normalization(
    op: Builder, node: ir.Node, x: Value, weights: list[Value], groups: int, epsilon: float
) -> Value:
    """GroupNormalization(x) → InstanceNormalization(x, with a channel per group) * scale + bias"""
    scale, bias = weights if op.opset >= 21 else (by_channel(op, w, x, groups) for w in weights)
    assume(NONEMPTY)
    grouped = op.Reshape(cast(op, x, _stash_type(node)), [0, groups, -1])
    plain = op.InstanceNormalization(grouped, [1] * groups, [0] * groups, epsilon=epsilon)
    y, column = cast(op, op.Reshape(plain, op.Shape(x)), dtype(x)), [-1, *[1] * (rank(x) - 2)]
    return op.Add(op.Mul(y, op.Reshape(scale, column)), op.Reshape(bias, column))


@rule("InstanceNormalization(x, scale, bias, epsilon=epsilon)")
def instance_normalization(
    op: Builder, x: Value, scale: Value, bias: Value, epsilon: float
) -> Value:
    """InstanceNormalization(x) → (x - mean) / Sqrt(variance + epsilon) * scale + bias"""
    need(rank(x) > 2, "InstanceNormalization's input has no spatial axis")
    axes = list(range(2, rank(x)))
    y = in_float32(op, x, lambda wide: _standardized(op, wide, axes, epsilon)[0])
    return op.Add(op.Mul(y, _per_channel(op, scale, x)), _per_channel(op, bias, x))


@rule("MeanVarianceNormalization(x, axes=axes, **newer)")  # older releases of onnx lack epsilon
def mean_variance(op: Builder, x: Value, axes: list[int], newer: dict[str, float]) -> Value:
    """MeanVarianceNormalization(x) → (x - mean) / (deviation + epsilon)"""

    def compute(x: Value) -> Value:
        centred = op.Sub(x, op.ReduceMean(x, axes or None))
        deviation = op.Sqrt(op.ReduceMean(op.Mul(centred, centred), axes or None))
        return op.Div(centred, op.Add(deviation, newer.get("epsilon", 1e-9)))

    return in_float32(op, x, compute)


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
    mean_variance,
    batch_normalization,
    local_response,
    unit_length,
]
