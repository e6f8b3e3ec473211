"""Operators that an older opset lacks, decomposed into those that it has."""

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, assume, dtype, fact, need, rank, static_size
from passwright_standard.opset.operands import NONEMPTY
from passwright_standard.opset.schemas import can_cast_to
from passwright_standard.opset.source import Conversion, SourceNode
from passwright_standard.transformers.operators import gelu_body


def _widened(op: Builder, old: SourceNode) -> Value:
    """The data in the type in which a normalization sums it."""
    x, stash = old.inputs[0], ir.DataType(old.attrs.get("stash_type") or 1)
    return op.Cast(x, to=stash) if dtype(x).itemsize < stash.itemsize else x


def _cast(op: Builder, x: Value, to: Any) -> Value:
    return x if dtype(x) == to else op.Cast(x, to=np.dtype(to))


def _power(op: Builder, x: Value, exponent: int) -> Value:
    return op.Pow(x, op.constant(exponent, dtype(x)))


def _trailing_axes(old: SourceNode) -> list[int]:
    axis = old.attrs["axis"]
    return list(range(axis, 0 if axis < 0 else rank(old.inputs[0])))


def _deviation(op: Builder, x: Value, axes: list[int], epsilon: float) -> Value:
    return op.Sqrt(op.Add(op.ReduceMean(_power(op, x, 2), axes), epsilon))


def standardized(
    op: Builder, x: Value, axes: list[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """`(x - mean) / deviation` over some axes, then the mean and the deviation."""
    mean = op.ReduceMean(x, axes)
    centred = op.Sub(x, mean)
    deviation = _deviation(op, centred, axes, epsilon)
    return op.Div(centred, deviation), mean, deviation


def layer_normalization(op: Builder, old: SourceNode) -> list[Value]:
    """LayerNormalization(x) → (x - mean) / Sqrt(variance + epsilon) * scale + bias"""
    x, scale, bias = _widened(op, old), old.inputs[1], old.input(2)
    plain, mean, deviation = standardized(op, x, _trailing_axes(old), old.attrs["epsilon"])
    y = op.Mul(_cast(op, plain, dtype(scale)), scale)
    stash = ir.DataType(old.attrs["stash_type"] or 1).numpy()
    statistics = (_cast(op, each, stash) for each in (mean, op.Reciprocal(deviation)))
    return [y if bias is None else op.Add(y, bias), *statistics]


def rms_normalization(op: Builder, old: SourceNode) -> Value:
    """RMSNormalization(x) → x / Sqrt(ReduceMean(x²) + epsilon) * scale"""
    x, scale = _widened(op, old), old.inputs[1]
    deviation = _deviation(op, x, _trailing_axes(old), old.attrs["epsilon"])
    return op.Mul(_cast(op, op.Div(x, deviation), dtype(scale)), scale)


def _channel_weights(op: Builder, old: SourceNode) -> tuple[Value, Value]:
    """Version 18, which ONNX has withdrawn, has a scale for each group, not for each channel."""
    (x, scale, bias), groups = old.inputs, old.attrs["num_groups"]
    if old.opset < 21:
        channels = static_size(x, 1)
        owners = np.arange(channels, dtype=np.int64) // (channels // groups)
        scale, bias = op.Gather(scale, owners), op.Gather(bias, owners)
    return scale, bias


def group_normalization(op: Builder, old: SourceNode) -> Value:
    """GroupNormalization(x) → its version 21, or else its decomposition"""
    if op.opset < 21:
        return normalized_groups(op, old)
    groups, epsilon = old.attrs["num_groups"], old.attrs["epsilon"]
    weights = _channel_weights(op, old)
    return op.GroupNormalization(old.inputs[0], *weights, num_groups=groups, epsilon=epsilon)


def normalized_groups(op: Builder, old: SourceNode) -> Value:
    """GroupNormalization(x) → InstanceNormalization(x, with a channel per group) * scale + bias"""
    x, groups, epsilon = old.inputs[0], old.attrs["num_groups"], old.attrs["epsilon"]
    scale, bias = _channel_weights(op, old)
    assume(NONEMPTY)
    stash = ir.DataType(old.attrs.get("stash_type") or 1).numpy()
    grouped = op.Reshape(_cast(op, x, stash), [0, groups, -1])
    plain = op.InstanceNormalization(grouped, [1] * groups, [0] * groups, epsilon=epsilon)
    y, column = _cast(op, op.Reshape(plain, op.Shape(x)), dtype(x)), [-1, *[1] * (rank(x) - 2)]
    return op.Add(op.Mul(y, op.Reshape(scale, column)), op.Reshape(bias, column))


def gelu(op: Builder, old: SourceNode) -> Value:
    """Gelu(x) → x * 0.5 * (Erf(x / √2) + 1), or its approximation by Tanh"""
    [x] = old.inputs
    return gelu_body(op, x, old.attrs["approximate"])


def hard_swish(op: Builder, old: SourceNode) -> Value:
    """HardSwish(x) → x * HardSigmoid(x)"""
    return op.Mul(op.HardSigmoid(old.inputs[0], alpha=1 / 6, beta=0.5), old.inputs[0])


def swish(op: Builder, old: SourceNode) -> Value:
    """Swish(x) → x * Sigmoid(alpha * x)"""
    [x], alpha = old.inputs, old.attrs["alpha"]
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, alpha)))


def celu(op: Builder, old: SourceNode) -> Value:
    """Celu(x) → Relu(x) + alpha * (Exp(Min(x, 0) / alpha) - 1), which is Elu if alpha is 1"""
    [x], alpha = old.inputs, old.attrs["alpha"]
    if alpha == 1:
        return op.Elu(x)
    return op.Add(op.Relu(x), op.Mul(op.Sub(op.Exp(op.Div(op.Min(x, 0), alpha)), 1), alpha))


def thresholded_relu(op: Builder, old: SourceNode) -> Value:
    """ThresholdedRelu(x) → Where(x > alpha, x, 0)"""
    [x] = old.inputs
    return op.Where(op.Greater(x, old.attrs["alpha"]), x, 0)


def mean_variance_normalization(op: Builder, old: SourceNode) -> Any:
    """MeanVarianceNormalization(x) → (x - mean) / (deviation + epsilon), before opset 9"""
    [x], axes = old.inputs, old.attrs["axes"]
    if op.opset >= 9:
        if old.opset >= 29 and not axes:
            axes = list(range(rank(x)))
        # From version 13 to 28, ONNX's checker fails on the default axes.
        is_stated = "axes" in old.node.attributes and axes == old.attrs["axes"]
        return None if is_stated else old.rebuild(op, x, axes=axes)
    centred = op.Sub(x, op.ReduceMean(x, axes or None))
    deviation = op.Sqrt(op.ReduceMean(_power(op, centred, 2), axes or None))
    return op.Div(centred, op.Add(deviation, old.attrs.get("epsilon", 1e-9)))


def cast_like(op: Builder, old: SourceNode) -> Any:
    """CastLike(x, like) → Cast(x), before opset 15"""
    if op.opset >= 15:
        like = fact(old.inputs[1]).dtype
        need(
            like is None or not like.name.endswith("FNUZ"),
            "CastLike saturates infinities only from opset 24",
        )
        return None
    like = ir.DataType.from_numpy(dtype(old.inputs[1]))
    need(can_cast_to(like, op.opset), f"Cast does not give {like.name} at opset {op.opset}")
    return op.Cast(old.inputs[0], to=like)


def triangle(op: Builder, old: SourceNode) -> Value:
    """Trilu(x) → Where(outside the triangle, 0, x)"""
    x, diagonal = old.inputs[0], old.input(1)
    rows, columns = (op.Range(0, op.Gather(op.Shape(x), axis), 1) for axis in (-2, -1))
    offsets, edge = op.Sub(columns, op.Unsqueeze(rows, [1])), diagonal or op.constant(0)
    outside = op.Less(offsets, edge) if old.attrs["upper"] else op.Greater(offsets, edge)
    if dtype(x) == np.bool_:  # onnxruntime has no Where for them
        return op.And(x, op.Not(outside))
    return op.Where(outside, 0, x)


CONVERSIONS = {
    "CastLike": Conversion(cast_like, [15, 24]),
    "Celu": Conversion(celu, [12]),
    "Gelu": Conversion(gelu, [20]),
    "GroupNormalization": Conversion(group_normalization, [18, 21]),
    "HardSwish": Conversion(hard_swish, [14]),
    "LayerNormalization": Conversion(layer_normalization, [17]),
    "MeanVarianceNormalization": Conversion(mean_variance_normalization, [9, 13, 29]),
    "RMSNormalization": Conversion(rms_normalization, [23]),
    "Swish": Conversion(swish, [24]),
    "ThresholdedRelu": Conversion(thresholded_relu, [10]),
    "Trilu": Conversion(triangle, [14]),
}
