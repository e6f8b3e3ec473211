"""ConvTranspose, as a plain convolution whose channels are then spread over the image."""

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
    need,
    rule,
    shape,
    static_size,
)
from passwright_standard.legalize.many_axes import permuted
from passwright_standard.legalize.operands import reshaped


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
    if weights.size > w.size:  # it multiplies by zeros where the original reads nothing
        assume("what a decomposed ConvTranspose reads is finite")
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


DECOMPOSITIONS = [transposed_convolution]
