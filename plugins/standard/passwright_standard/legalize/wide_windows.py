"""Convolutions and pools whose windows are too wide for a target, from narrower ones."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, at_least, attr, dtype, need, rule, shape, static_size
from passwright_standard.legalize.indexing import MAX_PIECES
from passwright_standard.legalize.operands import static_shape


class _Axis(NamedTuple):
    """How a window moves along one spatial axis."""

    width: int
    stride: int
    dilation: int
    before: int
    after: int


class _Piece(NamedTuple):
    """Some taps of a kernel along one axis, and the elements and the padding that they read."""

    taps: range
    reads: range
    before: int
    after: int


def _axes(node: ir.Node, widths: list[int]) -> list[_Axis]:
    is_explicit = attr(node, "auto_pad") in ("NOTSET", "VALID")
    need(is_explicit, f"{node.op_type}'s padding is automatic")
    need(not attr(node, "ceil_mode"), f"{node.op_type} rounds its sizes up")
    count = len(widths)
    strides, dilations = (attr(node, name) or [1] * count for name in ("strides", "dilations"))
    pads = attr(node, "pads") or [0] * 2 * count
    return list(map(_Axis, widths, strides, dilations, pads[:count], pads[count:]))


def _pieces(window: _Axis, size: int, count: int, widest: int) -> list[_Piece]:
    """For `count` results from `size` elements. Taps that read only padding are left out."""
    step = math.ceil(window.width / math.ceil(window.width / widest))
    pieces = []
    for first in range(0, window.width, step):
        taps = range(first, min(first + step, window.width))
        start = taps[0] * window.dilation - window.before
        stop = taps[-1] * window.dilation - window.before + (count - 1) * window.stride + 1
        if reads := range(max(start, 0), min(stop, size)):
            pieces.append(_Piece(taps, reads, reads.start - start, stop - reads.stop))
    return pieces


def _cut(op: Builder, x: Value, spans: list[range]) -> Value:
    """`x` within these spans of its spatial axes."""
    for along, span in enumerate(spans, 2):
        if len(span) != shape(x)[along]:
            x = op.Slice(x, [span.start], [span.stop], [along])
    return x


def _convolution_in_pieces(widest: int) -> Any:
    def decompose(op: Builder, node: ir.Node, x: Value, w: Value, b: Value | None) -> Value:
        """Conv(x, w) → a sum of Convs, each with a part of the kernel"""
        widths = static_shape(w)[2:]
        need(max(widths) > widest, f"Conv's kernel is no more than {widest} wide")
        by_axis = [
            _pieces(window, static_size(x, along), static_size(node.outputs[0], along), widest)
            for along, window in enumerate(_axes(node, widths), 2)
        ]
        need(all(by_axis), "Conv reads only padding")
        is_few = math.prod(map(len, by_axis)) <= MAX_PIECES
        need(is_few, f"Conv's kernel would take more than {MAX_PIECES} narrower ones")
        terms: list[Value] = []
        for pieces in itertools.product(*by_axis):
            taps, reads, before, after = map(list, zip(*pieces))
            operands = _cut(op, x, reads), _cut(op, w, taps), None if terms else b
            sizes = list(map(len, taps))
            window = {"kernel_shape": sizes, "pads": before + after, "auto_pad": None}
            terms.append(op.remake(node, *operands, **window))
        return functools.reduce(op.Add, terms)

    decompose.__name__ = f"convolution_in_pieces_of_{widest}"
    return rule("node, = Conv(x, w, b, **_)")(decompose)


@rule("node, = (MaxPool | AveragePool)(x, kernel_shape=widths, **_)")
def whole_window(op: Builder, node: ir.Node, x: Value, widths: list[int]) -> Value:
    """a MaxPool or an AveragePool over the whole image → the global one"""
    is_plain = all(each[2:] == (1, 0, 0) for each in _axes(node, widths))
    need(is_plain and list(shape(x)[2:]) == widths, f"{node.op_type}'s window is not the image")
    need(dtype(x).kind == "f", f"{node.op_type}'s input does not hold floats")
    return getattr(op, f"Global{node.op_type}")(x)


@rule("node, = MaxPool(x, kernel_shape=widths, **_)")
def max_pool_in_steps(op: Builder, node: ir.Node, x: Value, widths: list[int]) -> Value:
    """MaxPool(x) → MaxPool(MaxPool(x)), with windows of half the width"""
    need(max(widths) > 3, "MaxPool's window is no more than 3 wide")
    windows = _axes(node, widths)
    need(all(each.dilation == 1 for each in windows), "MaxPool's window is dilated")
    first = [(width + 1) // 2 for width in widths]
    pads = [each.before for each in windows] + [each.after for each in windows]
    early = [min(amount, width - 1) for amount, width in zip(pads, first * 2)]
    return op.MaxPool(
        op.MaxPool(x, kernel_shape=first, pads=early),
        kernel_shape=[width + 1 - part for width, part in zip(widths, first)],
        pads=[amount - part for amount, part in zip(pads, early)],
        strides=[each.stride for each in windows],
    )


@rule("node, = AveragePool(x, kernel_shape=widths, **_)", rounds=True)
def average_pool(op: Builder, node: ir.Node, x: Value, widths: list[int]) -> Value:
    """AveragePool(x) → a depthwise Conv with equal weights"""
    _, strides, dilations, before, after = map(list, zip(*_axes(node, widths)))
    is_even = attr(node, "count_include_pad") or not any(before + after)
    need(is_even, "AveragePool does not count its padding")
    rooms = [size + first + last for size, first, last in zip(shape(x)[2:], before, after)]
    is_larger = any(at_least(width - 1, room) for width, room in zip(widths, rooms))
    need(not is_larger, "AveragePool's window does not fit into its input")
    channels = static_size(x, 1)
    weights = op.constant(np.full([channels, 1, *widths], 1 / math.prod(widths)), dtype(x))
    window = {"strides": strides, "dilations": dilations, "pads": before + after}
    return op.Conv(x, weights, group=channels, **window)


DECOMPOSITIONS = [
    *map(_convolution_in_pieces, (7, 5, 3)),
    whole_window,
    max_pool_in_steps,
    average_pool,
]
