"""The layers that enlarge an image, as convolutions and products."""

import math

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passwright import (
    Builder,
    Const,
    Value,
    assume,
    attr,
    dtype,
    need,
    rank,
    rule,
    shape,
    static_size,
)
from passwright_standard.legalize.copying import resize_factors
from passwright_standard.legalize.many_axes import permuted
from passwright_standard.legalize.operands import need_floats, reshaped

# Both forms multiply by zeros where the original reads nothing.
_FINITE = "what a decomposed Resize or ConvTranspose reads is finite"
_MAX_MATRIX_ELEMENTS = 2**22


@rule("node, = ConvTranspose(x, w, b, **_)")
def transposed_convolution(
    op: Builder, node: ir.Node, x: Value, w: Const, b: Const | None
) -> Value:
    """ConvTranspose(x, w) → DepthToSpace(a Conv with filters for each place within a stride)"""
    is_explicit = attr(node, "auto_pad") in ("NOTSET", "VALID") and not attr(node, "output_shape")
    need(is_explicit, "ConvTranspose's padding is automatic")
    need(set(attr(node, "dilations") or [1]) == {1}, "ConvTranspose's kernel is dilated")
    count, group = w.ndim - 2, attr(node, "group")
    strides = attr(node, "strides") or [1] * count
    pads = attr(node, "pads") or [0] * 2 * count
    reach = np.add(w.shape[2:], attr(node, "output_padding") or 0).tolist()
    taps = [math.ceil(each / stride) for each, stride in zip(reach, strides)]
    weights = _filters_by_place(w.numpy(), group, taps, strides)
    if weights.size > w.size:
        assume(_FINITE)
    bias = None if b is None else np.repeat(b.numpy(), math.prod(strides))
    y = op.Conv(x, weights, bias, group=group, pads=[each - 1 for each in taps] * 2)
    y = _interleaved(op, y, strides)
    for index in range(count):
        excess = taps[index] * strides[index] - reach[index] + pads[count + index]
        if pads[index] or excess:
            y = op.Slice(y, [pads[index]], [-excess or np.iinfo(np.int64).max], [index + 2])
    return y


def _filters_by_place(
    w: NDArray[np.generic], group: int, taps: list[int], strides: list[int]
) -> NDArray[np.generic]:
    """Result `m * stride + r` is the sum over `j` of `x[m - j] * w[j * stride + r]`."""
    channels, filters, *widths = w.shape
    margins = [(0, each * stride - width) for each, stride, width in zip(taps, strides, widths)]
    sizes = [size for pair in zip(taps, strides) for size in pair]
    w = np.pad(w, [(0, 0), (0, 0), *margins]).reshape(group, channels // group, filters, *sizes)
    tap_axes = tuple(range(3, w.ndim, 2))
    order = [0, 2, *(each + 1 for each in tap_axes), 1, *tap_axes]
    return np.flip(w, tap_axes).transpose(order).reshape(-1, channels // group, *taps)


def _interleaved(op: Builder, x: Value, strides: list[int]) -> Value:
    """Each run of channels, spread over the places within a stride."""
    if set(strides) == {1}:
        return x
    if len(strides) == 2 and strides[0] == strides[1] and op.opset >= 11:
        return op.DepthToSpace(x, blocksize=strides[0], mode="CRD")
    count, (batch, _, *image) = len(strides), shape(x)
    front = [batch, static_size(x, 1) // math.prod(strides)]
    order = [0, 1, *(each for index in range(2, count + 2) for each in (index + count, index))]
    spread = permuted(op, x, [*front, *strides, *image], order)
    return reshaped(op, spread, [*front, *(size * each for size, each in zip(image, strides))])


@rule('node = Resize(x, *_, mode="linear", **_)', rounds=True)
def linear_resize(op: Builder, node: ir.Node, x: Value) -> Value:
    """Resize(x, mode="linear") → a MatMul with constant weights for each axis"""
    need_floats(x, "Resize")
    need(op.opset >= 11, "Resize does not say where it samples before opset 11")
    need(not attr(node, "antialias"), "Resize filters against aliasing")
    mode = attr(node, "coordinate_transformation_mode")
    need(mode != "tf_crop_and_resize", "Resize also crops")
    assume(_FINITE)
    for along, factor in resize_factors(op, node, x).items():
        if factor != 1:
            need(along >= rank(x) - 2 >= 0, "Resize changes an axis before the last two")
            size, count = static_size(x, along), static_size(node.outputs[0], along)
            need(size * count <= _MAX_MATRIX_ELEMENTS, "Resize's weights are too large to store")
            places = np.clip(_places(mode, size, count, factor), 0, size - 1)
            weights = np.maximum(1 - np.abs(places[:, None] - np.arange(size)), 0)
            if along == rank(x) - 1:
                x = op.MatMul(x, op.constant(weights.T, dtype(x)))
            else:
                x = op.MatMul(op.constant(weights, dtype(x)), x)
    return x


def _places(mode: str, size: int, count: int, factor: float) -> NDArray[np.float64]:
    """Where each of `count` results lies among `size` elements."""
    need(count != size, "runtimes disagree on a Resize that scales an axis but keeps its size")
    steps = np.arange(count, dtype=np.float64)
    is_whole = math.isclose(size * factor, count)
    if mode == "asymmetric":
        return steps / factor
    if mode == "align_corners":
        need(is_whole, "runtimes disagree on Resize's corners at this scale")
        return steps * (size - 1) / max(count - 1, 1)
    is_centred = mode == "half_pixel" or (mode == "pytorch_half_pixel" and count > 1)
    is_centred |= mode == "half_pixel_symmetric" and is_whole
    need(is_centred, f"Resize has the coordinate mode {mode!r}")
    return (steps + 0.5) / factor - 0.5


DECOMPOSITIONS = [transposed_convolution, linear_resize]
