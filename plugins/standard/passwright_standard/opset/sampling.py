"""Pools, resizing and signals whose meaning changed. Each conversion works both ways."""

import math
from typing import Any

import numpy as np

from passwright import Builder, Value, at_least, const, fact, need, rank, shape
from passwright_standard.opset.history import Old, converts
from passwright_standard.opset.operands import is_absent, numbers, spread


@converts("MaxPool LpPool", 22)
def last_window(op: Builder, old: Old) -> Any:
    """From opset 22, `ceil_mode` drops a window that would start in the padding."""
    settings, kernel = old.settings, old.settings["kernel_shape"]
    if op.opset >= 22 or not settings["ceil_mode"] or settings["auto_pad"] != "NOTSET":
        return None
    strides, dilations = (settings[name] or [1] * len(kernel) for name in ("strides", "dilations"))
    pads = settings["pads"] or [0] * 2 * len(kernel)
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations)]
    axes = list(zip(spans, strides, pads, pads[len(kernel) :]))
    if all(after + stride <= span for span, stride, _, after in axes):
        return None
    drops, adds = False, False
    for size, (span, stride, before, after) in zip(shape(old.inputs[0])[2:], axes):
        need(isinstance(size, int), "its last window may start in the padding")
        assert isinstance(size, int)
        steps, rest = divmod(size + before + after - span, stride)
        is_outside = (steps + 1) * stride >= size + before
        drops, adds = drops or (rest > 0 and is_outside), adds or (rest > 0 and not is_outside)
    need(not (drops and adds), "its last window starts in the padding on only some axes")
    dilations = None if set(dilations) == {1} else dilations
    return old.again(op, *old.inputs, ceil_mode=0, dilations=dilations) if drops else None


@converts("AveragePool", 19, 22)
def average_pool(op: Builder, old: Old) -> Any:
    """At opset 19 onnxruntime changed its divisor for a window that is larger than the input."""
    if (old.opset < 19) != (op.opset < 19) and old.settings["auto_pad"] in ("NOTSET", "VALID"):
        kernel, sizes = old.settings["kernel_shape"], fact(old.inputs[0]).shape or ()
        pads = old.settings["pads"] or [0] * 2 * len(kernel)
        for size, before, after, k in zip(sizes[2:], pads, pads[len(kernel) :], kernel):
            need(not at_least(k - 1, size + before + after), "its window does not fit")
    return last_window(op, old) if old.opset >= 22 else None


@converts("Upsample", 9, 10)
def upsample(op: Builder, old: Old) -> Any:
    x, mode = old.inputs[0], old.settings["mode"]
    scales = old.input(1) or op.constant(np.float32(old.settings["scales"]))
    if op.opset >= 10:
        return _resize_from_corner(op, x, scales, mode, "floor")
    need(op.opset == 9, "its scales must be an attribute there")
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
    factors = numbers(op, scales, "its scales")
    if min(factors) >= 1:
        return _resize_from_corner(op, x, scales, mode, "floor")
    if max(factors) > 1:
        # It merely copies if the shape stays, so the first of two steps must change that.
        grows = max(factors) >= 2 or any(
            isinstance(size, int) and size * factor >= size + 1.001
            for size, factor in zip(shape(x), factors)
        )
        need(grows, "it shrinks one axis, and may barely enlarge another")
        x = _resize_from_corner(op, x, op.Max(scales, 1), mode, "floor")
    return _resize_from_corner(op, x, op.Min(scales, 1), mode, "ceil")


@converts("Resize", 10, 11, 13, 18)
def resize(op: Builder, old: Old) -> Any:
    x, mode, axes = old.inputs[0], old.settings["mode"], old.settings.get("axes")
    if old.opset < 11:
        return _first_resize(op, x, old.inputs[1], mode)
    region, scales, sizes = (None if is_absent(v) else v for v in map(old.input, (1, 2, 3)))
    coordinates = old.settings["coordinate_transformation_mode"]
    need(op.opset < 13 or coordinates != "tf_half_pixel_for_nn", f"{coordinates} is gone there")
    if op.opset < 11:
        known = const(scales)
        floors = old.settings["nearest_mode"] == "floor" and known and known.numpy().min() >= 1
        is_same = mode == "linear" or (mode == "nearest" and floors)
        is_old = coordinates == "asymmetric" and is_same and scales and not axes
        need(
            is_old and not old.settings.get("antialias"), "it can only scale from the corner there"
        )
        if op.opset == 10:
            return op.Resize(x, scales, mode=mode)
        need(known and known.numpy().min() >= 1, "it can only enlarge there")
        return op.Upsample(x, scales, mode=mode)
    if axes:
        need(coordinates != "tf_crop_and_resize", "it crops only some axes")
        axes, count, region = [axis % rank(x) for axis in axes], rank(x), None
        scales = scales and spread(op, scales, op.constant([1.0] * count), axes, count)
        sizes = sizes and spread(op, sizes, op.Shape(x), axes, count)
    if op.opset < 13:
        region, scales = (each or op.constant([], np.float32) for each in (region, scales))
    return old.again(op, x, region, scales, sizes, axes=None)


@converts("RoiAlign", 16)
def roi_align(op: Builder, old: Old) -> Any:
    name, former = "coordinate_transformation_mode", "output_half_pixel"
    need(old.opset < 16 or old.settings[name] == former, "it has no half-pixel shift there")
    return old.again(op, *old.inputs, **{name: former if op.opset >= 16 else None})


@converts("GridSample", 20)
def grid_sample(op: Builder, old: Old) -> Any:
    mode = old.settings["mode"].removeprefix("bi")
    if op.opset < 20:
        need(rank(old.inputs[0]) == 4, "it samples only images there")
        mode = mode if mode == "nearest" else f"bi{mode}"
    return old.again(op, *old.inputs, mode=mode)


@converts("DFT", 17, 20)
def fourier_transform(op: Builder, old: Old) -> Any:
    x, length = old.inputs[0], old.input(1)
    if op.opset >= 20:
        return old.again(op, x, length, op.constant(old.settings["axis"]))
    if op.opset < 17:
        return None
    [axis] = [-2] if old.input(2) is None else numbers(op, old.inputs[2], "its axis")
    return old.again(op, x, length, axis=axis % rank(x))


@converts("HammingWindow", 29)
def hamming_window(op: Builder, old: Old) -> Any:
    former = {"alpha": 25 / 46, "beta": 21 / 46}
    if op.opset >= 29:
        return old.again(op, *old.inputs, **former)
    is_same = all(math.isclose(old.settings[n], v, rel_tol=1e-7) for n, v in former.items())
    need(is_same, "it has other coefficients there")
    return old.again(op, *old.inputs, alpha=None, beta=None)
