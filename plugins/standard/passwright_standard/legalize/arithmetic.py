"""Elementwise arithmetic, in terms of other arithmetic."""

import functools
import math

import numpy as np

from passwright import Builder, Const, Value, const, dtype, fact, is_scalar, need, rule
from passwright_standard.legalize.operands import (
    cast,
    float_limits,
    in_float32,
    is_nonnegative,
    largest_float,
    need_floats,
)

_MAX_EXPONENT = 16


@rule("Pow(x, 2)")
def square(op: Builder, x: Value) -> Value:
    """Pow(x, 2) → x * x"""
    return op.Mul(x, x)


@rule("Pow(x, exponent)", rounds=True)
def power(op: Builder, x: Value, exponent: Const) -> Value:
    """Pow(x, n) → products of x and Sqrt(x), for a small whole or half n"""
    need(is_scalar(exponent, x), "Pow has several exponents")
    n = float(exponent.item())
    is_small = 0 < abs(n) <= _MAX_EXPONENT and (2 * n).is_integer()
    need(is_small, f"Pow's exponent is not a multiple of 0.5 with a size up to {_MAX_EXPONENT}")
    if n < 0 or n % 1:
        need_floats(x, "Pow")
    x = _base_of_root(op, x) if n % 1 else x
    # Inverting first keeps a tiny result from being 1 over an overflow.
    base = op.Reciprocal(x) if n <= -2 else x
    factors = [op.Reciprocal(op.Sqrt(x)) if n <= -2 else op.Sqrt(x)] if n % 1 else []
    for bit in reversed(f"{int(abs(n)):b}"):
        if bit == "1":
            factors.append(base)
        base = op.Mul(base, base)
    product = functools.reduce(op.Mul, factors)
    result = op.Reciprocal(product) if -2 < n < 0 else product
    # Sqrt keeps the sign of -0, which an inversion would give to an infinity.
    return op.Abs(result) if n < 0 and n % 1 and not is_nonnegative(x) else result


def _base_of_root(op: Builder, x: Value) -> Value:
    """`x` with inf in place of -inf: Pow takes them alike, where Sqrt and Log give NaN for one."""
    if is_nonnegative(x):
        return x
    largest = largest_float(x)
    return op.Max(x, op.Sub(op.Sub(-largest, x), largest))


@rule("Pow(x, exponent)", rounds=True)
def fractional_power(op: Builder, x: Value, exponent: Const) -> Value:
    """Pow(x, c) → Exp(c * Log(x)), for a constant c that is not whole"""
    need_floats(x, "Pow")
    values = exponent.numpy()
    # Both forms give NaN for a negative x, but only if no exponent is whole.
    is_fraction = (np.isfinite(values) & (values != np.round(values))).all()
    need(is_fraction, f"Pow's exponent is whole, and not a single one up to {_MAX_EXPONENT}")

    def compute(wide: Value) -> Value:
        return op.Exp(op.Mul(op.Log(_base_of_root(op, wide)), op.constant(values, dtype(wide))))

    return in_float32(op, x, compute)


@rule("Pow(base, x)", rounds=True)
def exponential(op: Builder, base: Const, x: Value) -> Value:
    """Pow(c, x) → Exp(x * Log(c)), for a constant c above 0"""
    need_floats(base.value, "Pow")
    values = base.numpy().astype(np.float64)
    is_plain = (np.isfinite(values) & (values > 0) & (values != 1)).all()
    need(is_plain, "Pow's base is not a finite number above 0 other than 1")
    wide = np.promote_types(base.dtype, np.float32)
    y = op.Exp(op.Mul(cast(op, x, wide), op.constant(np.log(values), wide)))
    return cast(op, y, base.dtype)


@rule("Sum(*terms)")
def sum_as_adds(op: Builder, terms: list[Value]) -> Value:
    """Sum(a, b, c) → a + b + c"""
    return functools.reduce(op.Add, terms)


@rule("Mean(*terms)")
def mean(op: Builder, terms: list[Value]) -> Value:
    """Mean(a, b, c) → (a + b + c) / 3"""
    if dtype(terms[0]) == np.float16:  # whose sum would soon overflow
        return functools.reduce(op.Add, [op.Div(term, len(terms)) for term in terms])
    return op.Div(functools.reduce(op.Add, terms), len(terms))


@rule("Reciprocal(x)")
def reciprocal(op: Builder, x: Value) -> Value:
    """Reciprocal(x) → 1 / x"""
    return op.Div(1, x)


@rule("Abs(x)")
def absolute(op: Builder, x: Value) -> Value:
    """Abs(x) → Max(x, -x), or Relu(x) + Relu(-x)"""
    if dtype(x).kind == "u":
        return x
    return op.Max(x, op.Neg(x)) if op.has("Max") else op.Add(op.Relu(x), op.Relu(op.Neg(x)))


@rule("Neg(x)")
def negation(op: Builder, x: Value) -> Value:
    """Neg(x) → x * -1"""
    return op.Mul(x, -1)


@rule("Sub(a, b)")
def subtraction(op: Builder, a: Value, b: Value) -> Value:
    """a - b → a + Neg(b)"""
    return op.Add(a, op.Neg(b))


@rule("Div(a, b)", rounds=True)
def division(op: Builder, a: Value, b: Value) -> Value:
    """a / b → a * Reciprocal(b), with both scaled first if that could overflow"""
    need_floats(a, "Div")
    if not _has_normal_reciprocal(b):
        steps = 2.0 ** float_limits(b).nmant  # which makes any number a normal one
        factor = op.Clip(op.Reciprocal(op.Abs(b)), 0.25, steps)
        a, b = op.Mul(a, factor), op.Mul(b, factor)
    return op.Mul(a, op.Reciprocal(b))


def _has_normal_reciprocal(x: Value) -> bool:
    if known := const(x):
        sizes, smallest = np.abs(known.numpy()), float_limits(x).smallest_normal
        return bool(((sizes == 0) | ((sizes >= smallest) & (sizes <= 1 / smallest))).all())
    source = x.producer()
    return source is not None and source.op_type == "Sqrt"


@rule("Relu(x)")
def relu(op: Builder, x: Value) -> Value:
    """Relu(x) → Max(x, 0)"""
    return op.Max(x, 0)


@rule("Clip(x, low, high)")
def clip(op: Builder, x: Value, low: Value | None, high: Value | None) -> Value:
    """Clip(x, low, high) → Min(Max(x, low), high)"""
    if op.opset < 11:  # where the bounds are attributes, in single precision
        low, high = (None if each is None else op.Cast(each, to=dtype(x)) for each in (low, high))
    if dtype(x).kind not in "iu":  # a bound that is left out is the largest finite number
        largest = largest_float(x) if op.opset >= 11 else float(np.finfo(np.float32).max)
        low, high = low or op.constant(-largest, dtype(x)), high or op.constant(largest, dtype(x))
    if low is not None and fact(low).span != (-math.inf, -math.inf):
        x = op.Relu(x) if _is_zero(low) and op.has("Relu") else op.Max(x, low)
    return x if high is None or fact(high).span == (math.inf, math.inf) else op.Min(x, high)


def _is_zero(bound: Value) -> bool:
    return fact(bound).span == (0, 0) and dtype(bound).kind == "f"


@rule("Max(x, low)")
def lower_bound(op: Builder, x: Value, low: Const) -> Value:
    """Max(x, c) → Relu(x) or Clip(x, c, inf), for a single number c"""
    need(is_scalar(low, x), "Max's constant is not a single number")
    if _is_zero(low.value) and op.has("Relu"):
        return op.Relu(x)
    return op.Clip(x, low.item(), None if dtype(x).kind in "iu" else math.inf)


@rule("Min(x, high)")
def upper_bound(op: Builder, x: Value, high: Const) -> Value:
    """Min(x, c) → Clip(x, -inf, c), for a single number c"""
    need(is_scalar(high, x), "Min's constant is not a single number")
    return op.Clip(x, None if dtype(x).kind in "iu" else -math.inf, high.item())


@rule("Min(*operands)")
def minimum(op: Builder, operands: list[Value]) -> Value:
    """Min(a, b) → -Max(-a, -b), for floats"""
    need_floats(operands[0], "Min")
    return op.Neg(functools.reduce(op.Max, map(op.Neg, operands)))


DECOMPOSITIONS = [
    square,
    power,
    fractional_power,
    exponential,
    sum_as_adds,
    mean,
    reciprocal,
    absolute,
    negation,
    subtraction,
    division,
    relu,
    clip,
    lower_bound,
    upper_bound,
    minimum,
]
