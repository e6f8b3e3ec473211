"""Resize, as the plain one of images, or as Gathers along each axis."""

import functools
import math
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passwright import (
    Builder,
    Value,
    attr,
    const,
    dtype,
    inputs,
    need,
    rank,
    rule,
    shape,
    static_size,
)
from passwright_standard.legalize.indexing import MAX_PIECES
from passwright_standard.opset import sampling
from passwright_standard.opset.operands import is_absent
from passwright_standard.opset.source import SourceNode

_COORDINATES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")


def _scales_and_sizes(op: Builder, node: ir.Node) -> tuple[Value | None, Value | None]:
    need(op.opset >= 11, "Resize has its modes only from opset 11")
    need(not attr(node, "axes"), "Resize lists its axes")
    need(attr(node, "keep_aspect_ratio_policy") in (None, "stretch"), "Resize keeps the ratio")
    coordinates = attr(node, "coordinate_transformation_mode")
    need(coordinates in _COORDINATES, f"Resize has the coordinates {coordinates}")
    scales, sizes = [*inputs(node), None, None][2:4]
    return (None if is_absent(scales) else scales), (None if is_absent(sizes) else sizes)


@rule("node = Resize(*_, **_)")
def resize_of_all_axes(op: Builder, node: ir.Node) -> Value:
    """Resize(x, axes) → Resize(x), with a scale or size for every axis"""
    need(op.has("Resize"), "Resize is illegal in any form")
    need(attr(node, "axes"), "Resize lists no axes")
    need(attr(node, "keep_aspect_ratio_policy") == "stretch", "Resize keeps the ratio")
    return sampling.resize(op, SourceNode.matched(node, op.opset))


@rule("node = Resize(x, *_, **_)")
def resize_1d(op: Builder, node: ir.Node, x: Value) -> Value:
    """a 1-D Resize → Squeeze(the 2-D one of Unsqueeze(x))"""
    need(op.has("Resize"), "Resize is illegal in any form")
    need(rank(x) == 3, "Resize is not 1-D")
    scales, sizes = (each and op.Concat(each, [1], axis=0) for each in _scales_and_sizes(op, node))
    nothing = op.constant([], np.float32) if op.opset < 13 else None
    return op.Squeeze(op.remake(node, op.Unsqueeze(x, [3]), nothing, scales or nothing, sizes), [3])


@rule("node = (Resize | Upsample)(x, *_, mode=mode, **_)", rounds=True)
def resize_by_axis(op: Builder, node: ir.Node, x: Value, mode: str) -> Value:
    """Resize(x) → a Gather, or a weighted sum of Gathers, along each axis of a fixed size"""
    if op.opset >= 11:
        scales, _ = _scales_and_sizes(op, node)
    else:
        scales = inputs(node)[1] if op.opset >= 9 else op.constant(attr(node, "scales"))
    need(scales is None or const(scales), f"{node.op_type}'s scales are not constant")
    need(mode in ("nearest", "linear", "cubic"), f"{node.op_type} has the mode {mode!r}")
    need(mode == "nearest" or dtype(x).kind == "f", f"{node.op_type} interpolates integers")
    y, factors = node.outputs[0], known.tolist() if (known := const(scales)) else None
    # onnxruntime only copies if the shape stays, whatever the scales.
    need(shape(x) != shape(y), f"{node.op_type} keeps the shape")
    for along in range(rank(x)):
        if factors[along] == 1 if factors else shape(x)[along] == shape(y)[along]:
            continue
        old, new = static_size(x, along), static_size(y, along)
        factor = factors[along] if factors else new / old
        places = _source_places(node, op.opset, old, new, factor)
        if mode == "nearest":
            x = op.Gather(x, _nearest(node, op.opset, places, factor).clip(0, old - 1), axis=along)
            continue
        column = [new, *[1] * (rank(x) - 1 - along)]
        terms = [
            op.Mul(op.Gather(x, sources, axis=along), op.constant(shares.reshape(column), dtype(x)))
            for sources, shares in _taps(node, places, old, factor)
        ]
        x = functools.reduce(op.Add, terms)
    return x


def _source_places(node: ir.Node, opset: int, old: int, new: int, factor: float) -> NDArray[Any]:
    """Where in the input each element of the result lies, in float32 as onnxruntime has it."""
    coordinates = attr(node, "coordinate_transformation_mode") if opset >= 11 else "asymmetric"
    steps, scale = np.arange(new, dtype=np.float32), np.float32(factor)
    if coordinates == "asymmetric":
        return steps / scale
    if coordinates == "align_corners":
        return steps * (old - 1) / max(new - 1, 1)
    if coordinates == "pytorch_half_pixel" and new == 1:
        return steps
    return (steps + 0.5) / scale - 0.5


def _nearest(node: ir.Node, opset: int, places: NDArray[Any], factor: float) -> NDArray[np.int64]:
    rounding = attr(node, "nearest_mode") if opset >= 11 else "floor" if factor > 1 else "ceil"
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    to_whole = np.floor if rounding in ("floor", "round_prefer_ceil") else np.ceil
    return to_whole(places + shift).astype(np.int64)


def _taps(
    node: ir.Node, places: NDArray[Any], old: int, factor: float
) -> list[tuple[NDArray[np.int64], NDArray[np.float64]]]:
    """For each neighbour, which old element it is for each new one, and its share in that."""
    is_linear = attr(node, "mode") == "linear"
    stretch = 1 / factor if attr(node, "antialias") and factor < 1 else 1
    reach = math.ceil(stretch * (1 if is_linear else 2))
    need(2 * reach <= MAX_PIECES, f"Resize's filter is more than {MAX_PIECES} wide")
    sources = np.floor(places).astype(np.int64) + np.arange(1 - reach, 1 + reach)[:, None]
    d = np.abs(places - sources) / stretch
    if is_linear:
        shares = np.maximum(1 - d, 0)
    else:
        a = attr(node, "cubic_coeff_a")
        far = a * (d - 1) * np.minimum(d - 2, 0) ** 2
        shares = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, far)
    if attr(node, "exclude_outside"):
        shares *= (sources >= 0) & (sources < old)
    # A neighbour without a share must not be read, since it may be infinite.
    main = np.take_along_axis(sources, shares.argmax(axis=0)[None], axis=0)
    sources = np.where(shares == 0, main, sources).clip(0, old - 1)
    return [tap for tap in zip(sources, shares / shares.sum(axis=0)) if tap[1].any()]


OTHER_RESIZES = [resize_of_all_axes, resize_1d]  # to be tried before any that gives up Resize
DECOMPOSITIONS = [resize_by_axis]
