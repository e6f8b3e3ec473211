"""Pools, resizing and signals whose meaning changed. Each conversion works both ways."""

import math
from typing import Any

import numpy as np

from passwright import Builder, Value, at_least, const, fact, need, rank, shape
from passwright_standard.opset.operands import is_absent, numbers, spread
from passwright_standard.opset.source import Conversion, SourceNode


def last_window(op: Builder, old: SourceNode) -> Any:
    """From opset 22, `ceil_mode` drops a window that would start in the padding."""
    attrs, kernel = old.attrs, old.attrs["kernel_shape"]
    if op.opset >= 22 or not attrs["ceil_mode"] or attrs["auto_pad"] != "NOTSET":
        return None
    strides, dilations = (attrs[name] or [1] * len(kernel) for name in ("strides", "dilations"))
    pads = attrs["pads"] or [0] * 2 * len(kernel)
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations)]
    axes = list(zip(spans, strides, pads, pads[len(kernel) :]))
    if all(after + stride <= span for span, stride, _, after in axes):
        return None
    drops, adds = False, False
    for size, (span, stride, before, after) in zip(shape(old.inputs[0])[2:], axes):
        need(isinstance(size, int), f"{old.op_type}'s last window may start in the padding")
        assert isinstance(size, int)
        steps, rest = divmod(size + before + after - span, stride)
        is_outside = (steps + 1) * stride >= size + before
        drops, adds = drops or (rest > 0 and is_outside), adds or (rest > 0 and not is_outside)
    need(not (drops and adds), f"{old.op_type}'s last window starts in the padding on some axes")
    dilations = None if set(dilations) == {1} else dilations
    return old.rebuild(op, *old.inputs, ceil_mode=0, dilations=dilations) if drops else None


def average_pool(op: Builder, old: SourceNode) -> Any:
    """At opset 19 onnxruntime changed its divisor for a window that is larger than the input."""
    if (old.opset < 19) != (op.opset < 19) and old.attrs["auto_pad"] in ("NOTSET", "VALID"):
        kernel, sizes = old.attrs["kernel_shape"], fact(old.inputs[0]).shape or ()
        pads = old.attrs["pads"] or [0] * 2 * len(kernel)
        for size, before, after, k in zip(sizes[2:], pads, pads[len(kernel) :], kernel):
            is_larger = at_least(k - 1, size + before + after)
            need(not is_larger, "AveragePool's window does not fit into its input")
    return last_window(op, old) if old.opset >= 22 else None


def upsample(op: Builder, old: SourceNode) -> Any:
    """Upsample → Resize, from opset 10"""
    x, mode = old.inputs[0], old.attrs["mode"]
    scales = old.input(1) or op.constant(np.float32(old.attrs["scales"]))
    if op.opset >= 10:
        return _resize_from_corner(op, x, scales, mode, "floor")
    need(op.opset == 9, "Upsample's scales must be an attribute before opset 9")
    return op.Upsample(x, scales, mode=mode)


def _resize_from_corner(op: Builder, x: Value, scales: Value, mode: str, rounding: str) -> Value:
    if op.opset == 10:
        return op.Resize(x, scales, mode=mode)
    region = op.constant([], np.float32) if op.opset < 13 else None
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return op.Resize(x, region, scales, mode=mode, **attrs)


def _first_resize(op: Builder, x: Value, scales: Value, mode: str) -> Value:
    """onnxruntime's Resize-10 rounds down where it enlarges, and up where it shrinks."""
    if mode != "nearest":
        return _resize_from_corner(op, x, scales, mode, "floor")
    factors = numbers(op, scales, "Resize's scales")
    if min(factors) >= 1:
        return _resize_from_corner(op, x, scales, mode, "floor")
    if max(factors) > 1:
        # It merely copies if the shape stays, so the first of two steps must change that.
        grows = max(factors) >= 2 or any(
            isinstance(size, int) and size * factor >= size + 1.001
            for size, factor in zip(shape(x), factors)
        )
        need(grows, "Resize shrinks one axis, and may barely enlarge another")
        x = _resize_from_corner(op, x, op.Max(scales, 1), mode, "floor")
    return _resize_from_corner(op, x, op.Min(scales, 1), mode, "ceil")


def resize(op: Builder, old: SourceNode) -> Any:
    """Resize gained coordinate modes at opset 11, optional inputs at 13, and `axes` at 18."""
    x, mode, axes = old.inputs[0], old.attrs["mode"], old.attrs.get("axes")
    if old.opset < 11:
        return _first_resize(op, x, old.inputs[1], mode)
    region, scales, sizes = (None if is_absent(v) else v for v in map(old.input, (1, 2, 3)))
    coordinates = old.attrs["coordinate_transformation_mode"]
    if op.opset >= 13:
        need(coordinates != "tf_half_pixel_for_nn", f"Resize has no {coordinates} from opset 13")
    if op.opset < 11:
        known = const(scales)
        floors = old.attrs["nearest_mode"] == "floor" and known and known.numpy().min() >= 1
        is_same = mode == "linear" or (mode == "nearest" and floors)
        is_old = coordinates == "asymmetric" and is_same and scales and not axes
        need(is_old, "Resize only scales from the corner before opset 11")
        need(not old.attrs.get("antialias"), "Resize has antialias only from opset 18")
        if op.opset == 10:
            return op.Resize(x, scales, mode=mode)
        need(known and known.numpy().min() >= 1, "Upsample, which stands for Resize, only enlarges")
        return op.Upsample(x, scales, mode=mode)
    if axes:
        need(coordinates != "tf_crop_and_resize", "Resize crops only some of the axes")
        axes, count, region = [axis % rank(x) for axis in axes], rank(x), None
        scales = scales and spread(op, scales, op.constant([1.0] * count), axes, count)
        sizes = sizes and spread(op, sizes, op.Shape(x), axes, count)
    if op.opset < 13:
        region, scales = (each or op.constant([], np.float32) for each in (region, scales))
    return old.rebuild(op, x, region, scales, sizes, axes=None)


def roi_align(op: Builder, old: SourceNode) -> Any:
    """At opset 16, RoiAlign's default became a shift by half a pixel."""
    name, former = "coordinate_transformation_mode", "output_half_pixel"
    need(old.opset < 16 or old.attrs[name] == former, "RoiAlign has half_pixel only from opset 16")
    return old.rebuild(op, *old.inputs, **{name: former if op.opset >= 16 else None})


def grid_sample(op: Builder, old: SourceNode) -> Any:
    """At opset 20, GridSample renamed its modes and gained other ranks."""
    mode = old.attrs["mode"].removeprefix("bi")
    if op.opset < 20:
        need(rank(old.inputs[0]) == 4, "GridSample takes only images before opset 20")
        mode = mode if mode == "nearest" else f"bi{mode}"
    return old.rebuild(op, *old.inputs, mode=mode)


def fourier_transform(op: Builder, old: SourceNode) -> Any:
    """At opset 20, DFT's axis became an input with another default."""
    x, length = old.inputs[0], old.input(1)
    if op.opset >= 20:
        return old.rebuild(op, x, length, op.constant(old.attrs["axis"]))
    if op.opset < 17:
        return None
    [axis] = [-2] if old.input(2) is None else numbers(op, old.inputs[2], "DFT's axis")
    return old.rebuild(op, x, length, axis=axis % rank(x))


def hamming_window(op: Builder, old: SourceNode) -> Any:
    """At opset 29, HammingWindow's coefficients became attributes with other defaults."""
    former = {"alpha": 25 / 46, "beta": 21 / 46}
    if op.opset >= 29:
        return old.rebuild(op, *old.inputs, **former)
    is_same = all(math.isclose(old.attrs[n], v, rel_tol=1e-7) for n, v in former.items())
    need(is_same, "HammingWindow has fixed coefficients before opset 29")
    return old.rebuild(op, *old.inputs, alpha=None, beta=None)


CONVERSIONS = {
    "AveragePool": Conversion(average_pool, [19, 22]),
    "DFT": Conversion(fourier_transform, [17, 20]),
    "GridSample": Conversion(grid_sample, [20]),
    "HammingWindow": Conversion(hamming_window, [29]),
    "LpPool": Conversion(last_window, [22]),
    "MaxPool": Conversion(last_window, [22]),
    "Resize": Conversion(resize, [10, 11, 13, 18]),
    "RoiAlign": Conversion(roi_align, [16]),
    "Upsample": Conversion(upsample, [9, 10]),
}
