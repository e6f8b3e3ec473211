"""Operators whose form or meaning changed between versions. Each conversion works both ways."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, assume, at_least, const, dtype, fact, need, rank, shape
from passwright_standard.deployment.opsets.history import Old, converts, given

NONEMPTY = "no dimension is empty"
_END = 2**63 - 1
_FLOAT_MAX = float(np.finfo(np.float32).max)
_FNUZ = (ir.DataType.FLOAT8E4M3FNUZ, ir.DataType.FLOAT8E5M2FNUZ)


def sizes_of(op: Builder, x: Value, start: int, end: int | None) -> Value:
    """Part of a shape, in a form that every opset has."""
    return op.Slice(op.Shape(x), [start], [_END if end is None else end])


def _fixed(op: Builder, value: Value | None) -> Value | None:
    """A constant in place of integers that are computed, but always the same."""
    content = None if value is None or const(value) else fact(value).content
    if value is None or content is None or not all(isinstance(each, int) for each in content):
        return value
    return op.constant(np.array(content, dtype(value)).reshape(fact(value).shape))


def _numbers(op: Builder, value: Value | None, what: str) -> list[Any]:
    found = const(_fixed(op, value))
    need(found, f"{what} must be constant there")
    assert found is not None
    return found.numpy().reshape(-1).tolist()


def _is_absent(value: Value | None) -> bool:
    return value is None or fact(value).shape == (0,)


def _reshaped(op: Builder, x: Value, like: Value) -> Value:
    if op.opset >= 14:
        return op.Reshape(x, op.Shape(like), allowzero=1)
    assume(NONEMPTY)
    return op.Reshape(x, op.Shape(like))


@converts("Squeeze Unsqueeze", 11, 13)
@converts("Slice TopK", 10, 11)
def settings_became_inputs(op: Builder, old: Old) -> Any:
    return old.again(op, old.inputs[0], *(_fixed(op, value) for value in old.inputs[1:]))


@converts("ArgMax ArgMin Compress Concat Flatten", 11)
def negative_axis(op: Builder, old: Old) -> Any:
    return old.again(op, *old.inputs) if op.opset < 11 and (old.settings["axis"] or 0) < 0 else None


@converts("Gather OneHot", 11)
def negative_indices(op: Builder, old: Old) -> Any:
    if op.opset >= 11:
        return None
    span = fact(old.inputs[old.op_type == "Gather"]).span
    need(span and span[0] >= 0, "its indices may be negative")
    need(old.op_type == "Gather" or old.settings["axis"] >= -1, "its axis is negative")
    return negative_axis(op, old) if old.op_type == "Gather" else None


@converts("ReduceSum", 11, 13)
@converts("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", 11, 18)
@converts("ReduceMean ReduceProd", 11, 18)
@converts("ReduceMax ReduceMin", 11, 18, 20)
def reduction(op: Builder, old: Old) -> Any:
    x, axes = old.inputs[0], None if _is_absent(old.input(1)) else _fixed(op, old.inputs[1])
    if axes is None and old.settings.get("noop_with_empty_axes"):
        is_plain = old.op_type.removeprefix("Reduce") in ("Sum", "Mean", "Prod", "Max", "Min")
        return op.Identity(x) if is_plain else old.again(op, x)
    changed = {"noop_with_empty_axes": None} if const(axes) else {}
    if fact(x).dtype == ir.DataType.BOOL:
        [result] = old.again(op, op.Cast(x, to=ir.DataType.UINT8), axes, **changed)
        return op.Cast(result, to=ir.DataType.BOOL)
    return old.again(op, x, axes, **changed)


@converts("Split", 11, 13, 18)
def split(op: Builder, old: Old) -> Any:
    x, parts, axis = old.inputs[0], len(old.node.outputs), old.settings["axis"]
    if not _is_absent(old.input(1)):
        return old.again(op, x, _fixed(op, old.inputs[1]))
    if old.opset < 18:
        return old.again(op, x)
    # From opset 18 the last part may be shorter.
    size = shape(x)[axis] if fact(x).shape else None
    if isinstance(size, int) and size % parts == 0:
        return old.again(op, x)
    if isinstance(size, int):
        need(math.ceil(size / parts) * (parts - 1) <= size, "it asks for too many parts")
    total = op.constant([size]) if isinstance(size, int) else op.Gather(op.Shape(x), [axis])
    each = op.Div(op.Add(total, parts - 1), parts)
    last = op.Sub(total, op.Mul(each, parts - 1))
    return old.again(op, x, op.Concat(*[each] * (parts - 1), last, axis=0), num_outputs=None)


@converts("Softmax LogSoftmax Hardmax", 11, 13)
def softmax(op: Builder, old: Old) -> Any:
    """Before opset 13 these work on all axes from `axis` on, and later on that one alone."""
    x, axis, sizes = old.inputs[0], old.settings["axis"], fact(old.inputs[0]).shape
    apply = getattr(op, old.op_type)
    if axis == -1 or (sizes is not None and axis == len(sizes) - 1):
        return apply(x, axis=axis)
    if old.opset >= 13:
        order = list(range(rank(x)))
        order[axis], order[-1] = order[-1], order[axis]
        return op.Transpose(apply(op.Transpose(x, perm=order), axis=-1), perm=order)
    if op.opset < 13 and axis >= 0:
        return None
    if op.opset >= 13 and sizes is not None and all(size == 1 for size in sizes[axis:][1:]):
        return apply(x, axis=axis)
    return _reshaped(op, apply(op.Flatten(x, axis=axis), axis=-1), x)


@converts("Reshape", 14)
def reshape(op: Builder, old: Old) -> Any:
    """Without `allowzero`, a 0 copies the size that the input has in that place."""
    if not old.settings.get("allowzero"):
        return None
    x, target = old.inputs
    before, content = fact(x).shape or (), fact(target).content
    for axis, size in enumerate(content or ()):
        if size != -1 and not at_least(size, 1) and before[axis : axis + 1] != (size,):
            need(size != 0, "it makes an empty tensor, which needs allowzero")
            assume(NONEMPTY)
    if content is None:
        assume(NONEMPTY)
    return op.Reshape(x, target)


@converts("Shape", 15)
def part_of_shape(op: Builder, old: Old) -> Any:
    start, end = old.settings.get("start") or 0, old.settings.get("end")
    return None if (start, end) == (0, None) else sizes_of(op, old.inputs[0], start, end)


def _retyped(op: Builder, old: Old, setting: Value | None) -> Value | None:
    """A former attribute, which was single precision, in the type of the data."""
    if setting is None or old.opset >= 11:
        return setting
    return op.Cast(setting, to=dtype(old.inputs[0]))


def _spread(op: Builder, part: Value, whole: Value, places: list[int], count: int) -> Value:
    """The `count` elements of `whole`, with those of `part` in `places`."""
    picks = [count + places.index(i) if i in places else i for i in range(count)]
    return op.Gather(op.Concat(whole, part, axis=0), picks)


@converts("Pad", 11, 18)
def pad(op: Builder, old: Old) -> Any:
    x, pads = old.inputs[:2]
    if old.input(3) is not None:
        axes, count = [a % rank(x) for a in _numbers(op, old.inputs[3], "its axes")], 2 * rank(x)
        places = [*axes, *(axis + rank(x) for axis in axes)]
        pads = _spread(op, pads, op.constant([0] * count), places, count)
    return old.again(op, x, _fixed(op, pads), _retyped(op, old, old.input(2)))


def _is_integer(x: Value) -> bool:
    found = fact(x).dtype
    return found is not None and found.is_integer()


def _extreme(op: Builder, op_type: str, a: Value, b: Value) -> Value:
    if op.opset >= 12:
        return getattr(op, op_type)(a, b)
    return op.Where(op.Less(a, b), *((a, b) if op_type == "Min" else (b, a)))


@converts("Clip", 11, 12)
def clip(op: Builder, old: Old) -> Any:
    x, low, high = old.inputs[0], old.input(1), old.input(2)
    if _is_integer(x):
        x = x if low is None else _extreme(op, "Max", x, low)
        return op.Identity(x) if high is None else _extreme(op, "Min", x, high)
    if (old.opset < 11) == (op.opset < 11):
        return None
    if dtype(x) == np.float64:  # an omitted bound was the largest float, and is the largest double
        need(old.opset < 11 or (low and high), "an open bound would clip doubles there")
        low, high = low or op.constant(-_FLOAT_MAX), high or op.constant(_FLOAT_MAX)
    if op.opset < 11 and (floor := const(low)) and (ceiling := const(high)):
        low = high if floor.item() > ceiling.item() else low  # onnxruntime refuses crossed bounds
    return op.Clip(x, _retyped(op, old, low), _retyped(op, old, high))


@converts("Max Min", 8, 12)
@converts("Mean Sum", 8)
def variadic(op: Builder, old: Old) -> Any:
    if op.opset < 8:
        need(len({shape(x) for x in old.inputs}) == 1, "it does not broadcast there")
    result, *others = old.inputs
    if not _is_integer(result):
        return None
    for other in others:
        result = _extreme(op, old.op_type, result, other)
    return result


@converts("Relu", 14)
def integer_relu(op: Builder, old: Old) -> Any:
    [x] = old.inputs
    return _extreme(op, "Max", x, op.constant(0, dtype(x))) if _is_integer(x) else None


@converts("Pow", 12)
def mixed_power(op: Builder, old: Old) -> Any:
    x, exponent = old.inputs
    if op.opset >= 12 or _is_integer(x) or dtype(x) == dtype(exponent):
        return None
    known = const(exponent)
    is_exact = known and (known.numpy().astype(dtype(x)) == known.numpy()).all()
    need(is_exact or np.can_cast(dtype(exponent), dtype(x)), "its exponent would be rounded")
    return op.Pow(x, op.Cast(exponent, to=dtype(x)))


@converts("Mod", 28)
def floored_float_remainder(op: Builder, old: Old) -> None:
    is_old = op.opset >= 28 or old.settings["fmod"] or dtype(old.inputs[0]).kind in "iu"
    need(is_old, "floats need fmod=1 there")


@converts("Gemm", 11, 29)
def gemm(op: Builder, old: Old) -> Any:
    need(old.opset < 29 or rank(old.inputs[0]) == 2, "it takes only matrices there")
    return old.again(op, *old.inputs, [0]) if op.opset < 11 and len(old.inputs) < 3 else None


@converts("Dropout", 10, 12)
def dropout(op: Builder, old: Old) -> Any:
    if old.input(2) is not None:
        need(_numbers(op, old.inputs[2], "its mode") == [False], "it cannot train there")
    if not any(old.needed[1:]):
        return op.Dropout(old.inputs[0])
    # onnxruntime fills the mask only from opset 12.
    need(max(old.opset, op.opset) < 10 or min(old.opset, op.opset) >= 10, "its mask changes type")
    need((old.opset < 12) == (op.opset < 12), "its mask is read, and is defined only from opset 12")
    return None


@converts("BatchNormalization", 9, 14)
def batch_normalization(op: Builder, old: Old) -> None:
    is_training = old.settings.get("training_mode") or len(given(old.node.outputs)) > 1
    need(not is_training, "its results in training differ between versions")


@converts("MeanVarianceNormalization", 13, 29)
def stated_axes(op: Builder, old: Old) -> Any:
    """From version 13 to 28, ONNX's checker fails on the default."""
    is_stated = "axes" in old.node.attributes
    return None if is_stated else old.again(op, *old.inputs, axes=old.settings["axes"])


@converts("MaxPool AveragePool LpPool", 22)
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
    known = const(scales)
    if mode != "nearest" or (known and known.numpy().min() >= 1):
        return _resize_from_corner(op, x, scales, mode, "floor")
    if not known or known.numpy().max() > 1:
        x = _resize_from_corner(op, x, op.Max(scales, 1), mode, "floor")
    return _resize_from_corner(op, x, op.Min(scales, 1), mode, "ceil")


@converts("Resize", 10, 11, 13, 18)
def resize(op: Builder, old: Old) -> Any:
    x, mode, axes = old.inputs[0], old.settings["mode"], old.settings.get("axes")
    if old.opset < 11:
        return _first_resize(op, x, old.inputs[1], mode)
    region, scales, sizes = (None if _is_absent(v) else v for v in map(old.input, (1, 2, 3)))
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
        scales = scales and _spread(op, scales, op.constant([1.0] * count), axes, count)
        sizes = sizes and _spread(op, sizes, op.Shape(x), axes, count)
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
    [axis] = [-2] if old.input(2) is None else _numbers(op, old.inputs[2], "its axis")
    return old.again(op, x, length, axis=axis % rank(x))


@converts("HammingWindow", 29)
def hamming_window(op: Builder, old: Old) -> Any:
    former = {"alpha": 25 / 46, "beta": 21 / 46}
    if op.opset >= 29:
        return old.again(op, *old.inputs, **former)
    is_same = all(math.isclose(old.settings[n], v, rel_tol=1e-7) for n, v in former.items())
    need(is_same, "it has other coefficients there")
    return old.again(op, *old.inputs, alpha=None, beta=None)


@converts("Scatter", 11)
def scatter(op: Builder, old: Old) -> Any:
    return op.ScatterElements(*old.inputs, axis=old.settings["axis"])


@converts("Constant", 12)
def constant(op: Builder, old: Old) -> Any:
    known = const(old.node.outputs[0])
    is_new = op.opset < 12 and "value" not in old.node.attributes
    return op.constant(known.tensor) if known and is_new else None


@converts("QuantizeLinear DequantizeLinear", 13)
def scale_per_axis(op: Builder, old: Old) -> None:
    need(op.opset >= 13 or shape(old.inputs[1]) in ((), (1,)), "it has only one scale there")


@converts("Cast", 24)
def saturation(op: Builder, old: Old) -> None:
    changes = old.settings.get("saturate") and old.settings["to"] in _FNUZ
    need(not changes, "infinities saturate from opset 24, and become NaN before")


@converts("Scan", 9, 11)
def scan(op: Builder, old: Old) -> None:
    need(min(old.opset, op.opset) >= 9, "version 8 scans batches, and later ones do not")
    axes = [a for side in ("input", "output") for a in old.settings[f"scan_{side}_axes"] or ()]
    need(min(axes, default=0) >= 0, "negative axes need opset 11")


@converts("If", 11)
def branch_shapes(op: Builder, old: Old) -> None:
    if op.opset < 11:
        branches = (old.settings[f"{side}_branch"].outputs for side in ("then", "else"))
        need(all(shape(a) == shape(b) for a, b in zip(*branches)), "its branches differ in shape")
