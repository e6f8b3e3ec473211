"""Arithmetic whose types or broadcasting changed. Each conversion works both ways."""

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, const, dtype, fact, need, rank, shape
from passwright_standard.opset.operands import by_channel, retyped
from passwright_standard.opset.source import Conversion, SourceNode

_FLOAT_MAX = float(np.finfo(np.float32).max)
_FNUZ = (ir.DataType.FLOAT8E4M3FNUZ, ir.DataType.FLOAT8E5M2FNUZ)


def _is_integer(x: Value) -> bool:
    found = fact(x).dtype
    return found is not None and found.is_integer()


def _extreme(op: Builder, op_type: str, a: Value, b: Value) -> Value:
    if op.opset >= 12:
        return getattr(op, op_type)(a, b)
    return op.Where(op.Less(a, b), *((a, b) if op_type == "Min" else (b, a)))


def clip(op: Builder, old: SourceNode) -> Any:
    """Clip's bounds are inputs from opset 11, and Clip takes integers from opset 12."""
    x, low, high = old.inputs[0], old.input(1), old.input(2)
    if _is_integer(x):
        x = x if low is None else _extreme(op, "Max", x, low)
        return op.Identity(x) if high is None else _extreme(op, "Min", x, high)
    if (old.opset < 11) == (op.opset < 11):
        return None
    if dtype(x) == np.float64:  # an omitted bound was the largest float, and is the largest double
        need(
            old.opset < 11 or (low and high), "Clip's open bound would clip doubles before opset 11"
        )
        low, high = low or op.constant(-_FLOAT_MAX), high or op.constant(_FLOAT_MAX)
    if op.opset < 11 and (floor := const(low)) and (ceiling := const(high)):
        low = high if floor.item() > ceiling.item() else low  # onnxruntime refuses crossed bounds
    return op.Clip(x, retyped(op, old, low), retyped(op, old, high))


def variadic(op: Builder, old: SourceNode) -> Any:
    """These broadcast from opset 8, and Max and Min take integers from opset 12."""
    if op.opset < 8:
        need(
            len({shape(x) for x in old.inputs}) == 1, f"{old.op_type} broadcasts only from opset 8"
        )
    result, *others = old.inputs
    if not _is_integer(result):
        return None
    for other in others:
        result = _extreme(op, old.op_type, result, other)
    return result


def integer_relu(op: Builder, old: SourceNode) -> Any:
    """Relu(x) → Max(x, 0), for integers"""
    [x] = old.inputs
    return _extreme(op, "Max", x, op.constant(0, dtype(x))) if _is_integer(x) else None


def mixed_power(op: Builder, old: SourceNode) -> Any:
    """Pow(x, exponent) → Pow(x, Cast(exponent)), since two types need opset 12"""
    x, exponent = old.inputs
    if op.opset >= 12 or _is_integer(x) or dtype(x) == dtype(exponent):
        return None
    known = const(exponent)
    is_exact = known and (known.numpy().astype(dtype(x)) == known.numpy()).all()
    need(
        is_exact or np.can_cast(dtype(exponent), dtype(x)),
        "Pow's exponent would be rounded to the type of its base",
    )
    return op.Pow(x, op.Cast(exponent, to=dtype(x)))


def floored_float_remainder(op: Builder, old: SourceNode) -> None:
    """From opset 28, Mod of floats may take the sign of the divisor."""
    is_old = op.opset >= 28 or old.attrs["fmod"] or dtype(old.inputs[0]).kind in "iu"
    need(is_old, "Mod of floats needs fmod=1 before opset 28")


def gemm(op: Builder, old: SourceNode) -> Any:
    """C is optional from opset 11. From 29, A has any rank and beta=0 ignores even a NaN in C."""
    a, b, c = old.inputs[0], old.inputs[1], old.input(2)
    if old.opset >= 29:
        need(rank(a) == 2, "Gemm takes only matrices before opset 29")
        c = c if old.attrs["beta"] else None
    if c is None and op.opset < 11:
        return old.rebuild(op, a, b, [0])
    return None if c is old.input(2) else old.rebuild(op, a, b)


def scale_per_axis(op: Builder, old: SourceNode) -> None:
    """From opset 13, there may be one scale for each slice of an axis."""
    if op.opset < 13:
        need(
            shape(old.inputs[1]) in ((), (1,)), f"{old.op_type} has only one scale before opset 13"
        )


def saturation(op: Builder, old: SourceNode) -> None:
    """Before opset 24, an infinity becomes NaN in the float8 types that end in FNUZ."""
    changes = old.attrs.get("saturate") and fact(old.node.outputs[0]).dtype in _FNUZ
    need(not changes, f"{old.op_type} saturates infinities only from opset 24")


def group_normalization(op: Builder, old: SourceNode) -> Value:
    """From opset 21, the weights are for each channel."""
    need(op.opset >= 21, "GroupNormalization has weights for each channel only from opset 21")
    (x, *weights), groups = old.inputs, old.attrs["num_groups"]
    return old.rebuild(op, x, *(by_channel(op, each, x, groups) for each in weights))


def stated_axes(op: Builder, old: SourceNode) -> Any:
    """From version 13 to 28, ONNX's checker fails on MeanVarianceNormalization's default axes."""
    [x], axes = old.inputs, old.attrs["axes"]
    if old.opset >= 29 and not axes:
        axes = list(range(rank(x)))
    is_stated = "axes" in old.node.attributes and axes == old.attrs["axes"]
    return None if is_stated else old.rebuild(op, x, axes=axes)


CONVERSIONS = {
    "Cast": Conversion(saturation, [24]),
    "CastLike": Conversion(saturation, [24]),
    "Clip": Conversion(clip, [11, 12]),
    "DequantizeLinear": Conversion(scale_per_axis, [13]),
    "Gemm": Conversion(gemm, [11, 29]),
    "GroupNormalization": Conversion(group_normalization, [21]),
    "Max": Conversion(variadic, [8, 12]),
    "Mean": Conversion(variadic, [8]),
    "MeanVarianceNormalization": Conversion(stated_axes, [13, 29]),
    "Min": Conversion(variadic, [8, 12]),
    "Mod": Conversion(floored_float_remainder, [28]),
    "Pow": Conversion(mixed_power, [12]),
    "QuantizeLinear": Conversion(scale_per_axis, [13]),
    "Relu": Conversion(integer_relu, [14]),
    "Sum": Conversion(variadic, [8]),
}
