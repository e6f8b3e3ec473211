"""ConvTranspose, as a plain convolution whose channels are then spread over the image."""

import math

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passwright import (
    Builder,
    Const,
    Value,
    attr,
    need,
    rule,
    shape,
    static_size,
)
from passwright_standard.legalize.indexing import MAX_PIECES
from passwright_standard.legalize.many_axes import permuted
from passwright_standard.legalize.operands import joined, reshaped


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
    if (np.multiply(taps, strides) == w.shape[2:]).all():
        bias = None if b is None else np.repeat(b.numpy(), math.prod(strides))
        filters = _filters_by_place(w.numpy(), group, taps, strides)
        y = op.Conv(x, filters, bias, group=group, pads=[each - 1 for each in taps] * 2)
        y = _interleaved(op, y, strides, "CRD")
    else:  # filters that were filled up with zeros would spread an infinity as NaN
        y = _interleaved(op, _convolved_by_place(op, x, w, b, group, taps, strides), strides, "DCR")
    for index in range(count):
        excess = taps[index] * strides[index] - reach[index] + pads[count + index]
        if pads[index] or excess:
            y = op.Slice(y, [pads[index]], [-excess or np.iinfo(np.int64).max], [index + 2])
    return y


def _convolved_by_place(
    op: Builder,
    x: Value,
    w: Const,
    b: Const | None,
    group: int,
    taps: list[int],
    strides: list[int],
) -> Value:
    """A Conv for each place within a stride, one after the other along the channels."""
    need(math.prod(strides) <= MAX_PIECES, f"ConvTranspose would take over {MAX_PIECES} Convs")
    results: list[Value] = []
    for place in np.ndindex(*strides):
        part = w.numpy()[:, :, *map(slice, place, w.shape[2:], strides)]
        if part.size:
            own = list(part.shape[2:])
            filters = _filters_by_place(part, group, own, [1] * len(own))
            results.append(op.Conv(x, filters, b, group=group, pads=[n - 1 for n in own + taps]))
        else:
            bias = np.zeros(1, w.dtype) if b is None else b.numpy()
            results.append(op.Expand(bias.reshape(-1, *[1] * len(taps)), op.Shape(results[0])))
    return joined(op, results, 1)


def _filters_by_place(
    w: NDArray[np.generic], group: int, taps: list[int], strides: list[int]
) -> NDArray[np.generic]:
    """Result `m * stride + r` is the sum over `j` of `x[m - j] * w[j * stride + r]`."""
    channels, filters = w.shape[:2]
    sizes = [size for pair in zip(taps, strides) for size in pair]
    w = w.reshape(group, channels // group, filters, *sizes)
    tap_axes = tuple(range(3, w.ndim, 2))
    order = [0, 2, *(each + 1 for each in tap_axes), 1, *tap_axes]
    return np.flip(w, tap_axes).transpose(order).reshape(-1, channels // group, *taps)


def _interleaved(op: Builder, x: Value, strides: list[int], mode: str) -> Value:
    """The channels, spread over the places within a stride. `mode` is that of DepthToSpace."""
    if set(strides) == {1}:
        return x
    if len(strides) == 2 and strides[0] == strides[1] and op.opset >= 11:
        return op.DepthToSpace(x, blocksize=strides[0], mode=mode)
    count, (batch, _, *image) = len(strides), shape(x)
    channels = static_size(x, 1) // math.prod(strides)
    if mode == "CRD":
        sizes, channel_axis, first_place = [channels, *strides], 1, 2
    else:
        sizes, channel_axis, first_place = [*strides, channels], count + 1, 1
    pairs = [each for i in range(count) for each in (count + 2 + i, first_place + i)]
    spread = permuted(op, x, [batch, *sizes, *image], [0, channel_axis, *pairs])
    return reshaped(op, spread, [batch, channels, *(n * step for n, step in zip(image, strides))])


DECOMPOSITIONS = [transposed_convolution]
