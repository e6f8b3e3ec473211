"""Arithmetic whose types or broadcasting changed. Each conversion works both ways."""

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, const, dtype, fact, need, rank, shape
from passwright_standard.opset.history import Old, converts
from passwright_standard.opset.operands import retyped

_FLOAT_MAX = float(np.finfo(np.float32).max)
_FNUZ = (ir.DataType.FLOAT8E4M3FNUZ, ir.DataType.FLOAT8E5M2FNUZ)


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
    return op.Clip(x, retyped(op, old, low), retyped(op, old, high))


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


@converts("QuantizeLinear DequantizeLinear", 13)
def scale_per_axis(op: Builder, old: Old) -> None:
    need(op.opset >= 13 or shape(old.inputs[1]) in ((), (1,)), "it has only one scale there")


@converts("Cast", 24)
def saturation(op: Builder, old: Old) -> None:
    changes = old.settings.get("saturate") and old.settings["to"] in _FNUZ
    need(not changes, "infinities saturate from opset 24, and become NaN before")
