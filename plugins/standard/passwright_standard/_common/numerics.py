"""Arithmetic on a rule's constants, which refuses where it would change more than the rounding."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passwright import Builder, Const, Trait, Value, const, fact, need, traits

Numbers = NDArray[np.float64]

MAX_SHIFT = 16  # a larger term costs too many digits if it is added after a product, not before
_MAX_ELEMENTS = 1 << 22  # of a constant that is held whole in double precision
_LEARNED_VALUES = 16  # a term with this many different values is no epsilon


def wide(each: Const) -> Numbers:
    """The constant in double precision."""
    need(each.dtype.kind == "f", "the constant is not a float")
    need(each.size <= _MAX_ELEMENTS, "the constant is too large")
    return each.numpy().astype(np.float64)


def narrow(numbers: Numbers, like: Const) -> NDArray[Any]:
    """The numbers in the type of `like`."""
    with np.errstate(over="ignore"):
        result = np.asarray(numbers).astype(like.dtype)
    need(np.isfinite(result).all(), "a constant would not be finite")
    return result


def reciprocal(numbers: Numbers) -> Numbers:
    need(numbers.all(), "a divisor is zero")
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


def term_of(add: ir.Node, numbers: Numbers) -> Numbers:
    """What an Add or a Sub of `numbers` adds."""
    return numbers if add.op_type == "Add" else -numbers


def per_channel(c: Const, ndim: int, channels: int) -> Numbers:
    """A constant that varies only along axis 1 of a tensor with `ndim` axes, as a vector."""
    sizes = (1,) * (ndim - c.ndim) + c.shape
    need(len(sizes) == ndim > 1 and c.size == sizes[1], "the constant is not one value per channel")
    need(c.size in (1, channels), "the constant adds channels")
    return np.broadcast_to(wide(c).reshape(-1), channels)


def is_uniform(value: Value, number: float) -> bool:
    """Whether every element is `number`, for every input."""
    if (span := fact(value).span) is not None:
        return span == (number, number)
    found = const(value)
    return found is not None and found.is_all(number)


def is_zeros(value: Value) -> bool:
    """Whether every element is 0, also if it is copied from constants too large to have a span."""
    pending, seen = [value], {value}
    while pending:
        each = pending.pop()
        if is_uniform(each, 0):
            continue
        node = each.producer()
        if node is None or not (node.op_type == "Cast" or Trait.MOVES_DATA in traits(node)):
            return False
        sources = set(filter(None, node.inputs if node.op_type == "Concat" else node.inputs[:1]))
        pending += sources - seen
        seen |= sources
    return True


def moderate_factor(mul: ir.Node, c: Const) -> np.ndarray:
    """What a Mul or a Div multiplies by, if regrouping it can only change the rounding."""
    need(c.dtype.itemsize >= 4, "half precision may overflow in another order")
    sizes = np.abs(wide(c))
    need(((sizes > 1e-6) & (sizes < 1e6)).all(), "a factor is extreme")
    return factor_of(mul, wide(c))


def need_summable(first: Numbers, second: Numbers, ratio: float) -> None:
    """Whether `x + first + second` may add the constants first. `ratio` bounds first / second."""
    largest = np.abs(first).max(initial=0)
    # Adding and taking away something large is a way to round, which a merged sum would not.
    need(largest <= min(64 * np.abs(first + second).max(initial=0), 4096), "the constants cancel")
    # In x - 1 + epsilon, all that is left at x = 1 is the term that a merged sum would lose.
    is_kept = largest <= ratio * np.abs(second).max(initial=0)
    each_is_kept = ((second == 0) | (np.abs(first) <= 1e5 * np.abs(second))).all()
    need(
        is_kept and (each_is_kept or np.unique(second).size >= _LEARNED_VALUES),
        "the second term would be rounded away",
    )
