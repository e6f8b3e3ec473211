"""Arithmetic on a rule's constants, which refuses where it would change more than the rounding."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passwright import Builder, Const, Value, const, fact, need, rank

Numbers = NDArray[np.float64]


def wide(each: Const) -> Numbers:
    need(each.dtype.kind == "f", "the constant is not a float")
    need(each.size <= 1 << 22, "the constant is too large")
    return each.numpy().astype(np.float64)


def narrow(numbers: Numbers, like: Const) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        result = np.asarray(numbers).astype(like.dtype)
    need(np.isfinite(result).all(), "a constant would not be finite")
    return result


def reciprocal(numbers: Numbers) -> Numbers:
    need(numbers.all(), "it divides by zero")
    return 1 / numbers


def scaled(op: Builder, w: Const, factor: Numbers) -> Value:
    """`w * factor`, computed when it is written."""
    need(w.dtype.kind == "f", "the weights are not floats")
    if w.dtype != np.float16:
        sizes = np.abs(factor[factor != 0])
        need(((sizes > 1e-20) & (sizes < 1e20)).all(), "the factor is extreme")
        if (most := sizes.max(initial=0)) > 1:
            need(_largest(w) < float(np.finfo(w.dtype).max) / most, "the weights could overflow")
        return op.Mul(w, narrow(factor, w))
    exact = op.Mul(op.Cast(w, to=ir.DataType.FLOAT), factor.astype(np.float32))
    result: Value = op.Cast(exact, to=ir.DataType.FLOAT16)
    largest = _largest(const(result) or w)
    need(1e-3 < largest < np.inf, "half precision cannot hold the scaled weights")
    return result


def _largest(w: Const) -> float:
    return max(float(max(block.max(initial=0), -block.min(initial=0))) for block in w.blocks())


def factor_of(mul: ir.Node, numbers: Numbers) -> Numbers:
    """What a Mul or a Div by `numbers` multiplies by."""
    return numbers if mul.op_type == "Mul" else reciprocal(numbers)


def is_one_number(c: Const, beside: Value) -> bool:
    """Whether a constant has one element, and adds no axis to the value that it meets."""
    return c.size == 1 and (c.ndim == 0 or c.ndim <= rank(beside))


def is_uniform(value: Value, number: float) -> bool:
    """Whether every element is `number`, for every input."""
    if (span := fact(value).span) is not None:
        return span == (number, number)
    found = const(value)
    return found is not None and found.is_all(number)


def moderate_factor(mul: ir.Node, c: Const) -> np.ndarray:
    """What a Mul or a Div multiplies by, if regrouping it can only change the rounding."""
    need(c.dtype.itemsize >= 4, "half precision may overflow in another order")
    sizes = np.abs(wide(c))
    need(((sizes > 1e-6) & (sizes < 1e6)).all(), "a factor is extreme")
    return factor_of(mul, wide(c))
