"""Resize, as the plain one of images, or as a Gather or a MatMul along each axis."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passwright import (
    Builder,
    Value,
    assume,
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
from passwright_standard.legalize.operands import transposed
from passwright_standard.opset import sampling
from passwright_standard.opset.operands import is_absent
from passwright_standard.opset.source import SourceNode

_MAX_WEIGHTS = 2**20  # of the matrix for one axis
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


@rule("node = Resize(x, *_, mode=mode, **_)", rounds=True)
def resize_by_axis(op: Builder, node: ir.Node, x: Value, mode: str) -> Value:
    """Resize(x) → a Gather, or a MatMul if it interpolates, along each axis of a fixed size"""
    scales, _ = _scales_and_sizes(op, node)
    need(scales is None or const(scales), "Resize's scales are not constant")
    need(not attr(node, "antialias"), "Resize has antialias")
    need(mode == "nearest" or dtype(x) == np.float32, "Resize interpolates other than float32")
    y, factors = node.outputs[0], known.tolist() if (known := const(scales)) else None
    # onnxruntime only copies if the shape stays, whatever the scales.
    need(shape(x) != shape(y), "Resize keeps the shape")
    for along in range(rank(x)):
        if factors[along] == 1 if factors else shape(x)[along] == shape(y)[along]:
            continue
        old, new = static_size(x, along), static_size(y, along)
        places = _source_places(node, old, new, factors[along] if factors else new / old)
        if mode == "nearest":
            x = op.Gather(x, _nearest(node, places).clip(0, old - 1), axis=along)
        else:
            assume("what a decomposed Resize interpolates is finite")
            order = list(range(rank(x)))
            order[along], order[-1] = order[-1], along
            product = op.MatMul(transposed(op, x, order), _weights(node, places, old))
            x = transposed(op, product, order)
    return x


def _source_places(node: ir.Node, old: int, new: int, factor: float) -> NDArray[Any]:
    """Where in the input each element of the result lies, in float32 as onnxruntime has it."""
    coordinates = attr(node, "coordinate_transformation_mode")
    steps, scale = np.arange(new, dtype=np.float32), np.float32(factor)
    if coordinates == "asymmetric":
        return steps / scale
    if coordinates == "align_corners":
        return steps * (old - 1) / max(new - 1, 1)
    if coordinates == "pytorch_half_pixel" and new == 1:
        return steps
    return (steps + 0.5) / scale - 0.5


def _nearest(node: ir.Node, places: NDArray[Any]) -> NDArray[np.int64]:
    rounding = attr(node, "nearest_mode")
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    to_whole = np.floor if rounding in ("floor", "round_prefer_ceil") else np.ceil
    return to_whole(places + shift).astype(np.int64)


def _weights(node: ir.Node, places: NDArray[Any], old: int) -> NDArray[np.float32]:
    """The share of each old element, by row, in each new one."""
    need(old * len(places) <= _MAX_WEIGHTS, "Resize's matrix would be too large")
    need(not attr(node, "exclude_outside"), "Resize excludes what lies outside")
    sources = np.floor(places).astype(np.int64) + np.arange(-1, 3)[:, None]
    d = np.abs(places - sources)
    if attr(node, "mode") == "linear":
        shares = np.maximum(1 - d, 0)
    else:
        a = attr(node, "cubic_coeff_a")
        shares = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
    weights = np.zeros((old, len(places)), np.float32)
    np.add.at(weights, (sources.clip(0, old - 1), np.arange(len(places))), shares)
    return weights


OTHER_RESIZES = [resize_of_all_axes, resize_1d]  # to be tried before any that gives up Resize
DECOMPOSITIONS = [resize_by_axis]
