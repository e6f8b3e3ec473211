"""Rounding, signs and remainders, from comparisons and Floor."""

import math

import numpy as np

from passwright import Builder, Const, Value, dtype, fact, is_scalar, need, rule


def _counted(op: Builder, condition: Value, like: Value) -> Value:
    """1 where the condition holds, and 0 elsewhere."""
    return op.Cast(condition, to=dtype(like))


@rule("Round(x)")
def round_to_even(op: Builder, x: Value) -> Value:
    """Round(x) → e + (x > e + 0.5) + (x >= e + 1.5), where e is the even number below x"""
    even = op.Mul(op.Floor(op.Mul(x, 0.5)), 2)
    is_past_first = op.Greater(x, op.Add(even, 0.5))
    is_past_second = op.Not(op.Greater(op.Add(even, 1.5), x))
    return op.Add(even, op.Add(_counted(op, is_past_first, x), _counted(op, is_past_second, x)))


@rule("Sign(x)")
def sign(op: Builder, x: Value) -> Value:
    """Sign(x) → (x > 0) - (x < 0)"""
    positive = _counted(op, op.Greater(x, 0), x)
    if dtype(x).kind == "u":
        return positive
    signs = op.Sub(positive, _counted(op, op.Greater(0, x), x))
    # The Clip is 0 for every number, and keeps a NaN.
    return signs if dtype(x).kind == "i" else op.Add(signs, op.Clip(x, 0, 0))


@rule("Mod(a, b, fmod=follows_dividend)")
def integer_remainder(op: Builder, a: Value, b: Value, follows_dividend: int) -> Value:
    """Mod(a, b) → a - a / b * b for integers, plus b if it must take the sign of b"""
    need(dtype(a).kind in "iu", "Mod's inputs are not integers")
    if dtype(a).kind == "u":
        return op.Sub(a, op.Mul(op.Div(a, b), b))
    is_positive = (span := fact(b).span) is not None and span[0] > 0
    if not is_positive:  # the least integer over -1 overflows; 1 leaves the same remainder
        b = op.Add(b, op.Mul(_counted(op, op.Equal(b, -1), b), 2))
    rest = op.Sub(a, op.Mul(op.Div(a, b), b))
    if follows_dividend:
        return rest
    is_across = op.Greater(0, rest if is_positive else op.Mul(rest, op.Sign(b)))
    return op.Add(rest, op.Mul(_counted(op, is_across, b), b))


@rule("Mod(a, b, fmod=1)")
def float_remainder(op: Builder, a: Value, b: Const) -> Value:
    """Mod(a, b) → a - (a / b, rounded towards 0) * b, for a power of two b from 1 on"""
    need(dtype(a).kind == "f", "Mod's inputs are not floats")
    size = abs(b.item()) if is_scalar(b, a) else math.nan
    is_exact = size >= 1 and np.frexp(size)[0] == 0.5
    need(is_exact, "Mod of floats has an exact form only for a divisor of 1, 2, 4 and so on")
    quotient = op.Mul(a, 1 / size)
    whole = op.Sub(op.Floor(op.Relu(quotient)), op.Floor(op.Relu(op.Neg(quotient))))
    return op.Sub(a, op.Mul(whole, size))


DECOMPOSITIONS = [round_to_even, sign, integer_remainder, float_remainder]
