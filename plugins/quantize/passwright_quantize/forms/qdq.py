"""Standard QuantizeLinear and DequantizeLinear, with ranges from the samples."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder
from passwright_quantize.forms import rounding
from passwright_quantize.layers import Array, Convolution, Numbers

# For each float value of one graph that has been through bytes: the result, and the scale.
Dequantized = dict[ir.Value, tuple[ir.Value, np.float32]]
Form = Callable[[Builder, Dequantized], ir.Value]  # writes a layer whose weights are rounded

_LARGEST_BIAS = 2**30  # in int32, beside the sum of the products


def grid(bounds: Array, signed: bool) -> tuple[np.float32, np.generic]:
    """The scale and the zero point that cover a range, and zero."""
    low, high = min(float(bounds[0]), 0.0), max(float(bounds[1]), 0.0)
    scale = max((high - low) / 255, 1e-12)
    zero = round(-low / scale)
    return np.float32(scale), np.int8(zero - 128) if signed else np.uint8(zero)


def through_bytes(
    op: Builder, x: ir.Value, bounds: Array, signed: bool, known: Dequantized
) -> ir.Value:
    """`x`, quantized and dequantized. That is done once for all the layers that read it."""
    if x not in known:
        scale, zero = grid(bounds, signed)
        known[x] = op.DequantizeLinear(op.QuantizeLinear(x, scale, zero), scale, zero), scale
    return known[x][0]


def dequantized(op: Builder, integers: ir.TensorProtocol, scales: Array, axis: int) -> Any:
    zeros = np.zeros(len(scales), integers.dtype.numpy())
    return op.DequantizeLinear(integers, scales, zeros, axis=axis)


def ranged_values(layer: Convolution) -> list[ir.Value]:
    """The values that pass through bytes, in the order of the layer's `ranges`."""
    values = [layer.x]
    for node in layer.nodes:
        if node.op_type in ("Add", "MaxPool"):
            values += [value for value in node.inputs if value]
    return [*values, layer.output]


def convolution(
    layer: Convolution,
    numbers: Numbers,
    signed: bool,
    share: Callable[[ir.TensorProtocol], ir.TensorProtocol] = lambda filters: filters,
) -> Form:
    """Runtimes fuse each node that stands between DQ and Q into an integer kernel."""
    ranges = dict(zip(ranged_values(layer), numbers["ranges"].reshape(-1, 2)))
    if layer.nodes[-1].op_type == "MaxPool":  # it works on bytes only if their meaning stays
        ranges[layer.output] = ranges[ranged_values(layer)[-2]]
    reads = {node: list(node.inputs) for node in layer.nodes}
    input_scale = grid(ranges[layer.x], signed)[0]
    integers, scales, bias = _rounded_filters(layer, numbers["mean"], input_scale)
    weight = share(ir.Tensor(integers))

    def write(op: Builder, known: Dequantized) -> ir.Value:
        results: dict[ir.Value, ir.Value] = {}

        def read(value: ir.Value) -> ir.Value:
            source = results.get(value, value)
            if value in ranges:
                through_bytes(op, source, ranges[value], signed, known)
                known[value] = known[source]
            return known[value][0] if value in ranges else source

        x = read(layer.x)
        # A runtime fuses the node only if the bias has exactly this scale.
        bias_scales = scales * known[layer.x][1]
        levels = np.rint(bias / bias_scales).clip(-_LARGEST_BIAS, _LARGEST_BIAS).astype(np.int32)
        offsets = dequantized(op, ir.Tensor(levels), bias_scales, 0)
        result = op.remake(layer.node, x, dequantized(op, weight, scales, 0), offsets)
        results[layer.node.outputs[0]] = result
        for node in layer.nodes[1:]:
            results[node.outputs[0]] = op.remake(node, *(v and read(v) for v in reads[node]))
        return read(layer.output)

    return write


def _rounded_filters(
    layer: Convolution, mean: Array, input_scale: np.float32
) -> tuple[Array, Array, Array]:
    """The weights, their scales, and a bias that makes up for the mean effect of rounding."""
    weight = layer.weight.numpy()
    filters, channels = weight.shape[:2]
    groups = len(mean) // channels
    bias = np.zeros(filters, np.float32) if layer.bias is None else layer.bias
    # Kernels read the channels innermost, and depthwise ones have no 16-bit sums.
    columns = np.moveaxis(weight, 1, -1).reshape(filters, -1).T
    scales = rounding.by_column(columns, in_pairs=channels > 1 or groups == 1)[1]
    scales = np.maximum(scales, np.abs(bias) / input_scale / np.float32(_LARGEST_BIAS / 2))
    steps = scales.reshape(-1, *[1] * (weight.ndim - 1))
    integers = np.rint(weight / steps).astype(np.int8)
    lost = (weight - integers * steps).reshape(groups, filters // groups, channels, -1).sum(axis=3)
    bias = bias + (lost * mean.reshape(groups, 1, channels)).sum(axis=2).reshape(-1)
    return integers, scales, bias
