"""Comparisons and tests of floats, in terms of other comparisons."""

from passwright import Builder, Value, rule
from passwright_standard.legalize.operands import largest_float


@rule("IsNaN(x)")
def is_nan(op: Builder, x: Value) -> Value:
    """IsNaN(x) → Not(x >= x), or Not(x == x) before opset 12"""
    # MNN's Equal compares bits, so that a NaN equals itself there.
    return op.Not(op.GreaterOrEqual(x, x) if op.has("GreaterOrEqual") else op.Equal(x, x))


@rule("IsInf(x, detect_negative=negative, detect_positive=positive)")
def is_inf(op: Builder, x: Value, negative: int, positive: int) -> Value:
    """IsInf(x) → Abs(x) > the largest finite number"""
    if not (negative or positive):
        return op.Greater(x, x)
    size = op.Abs(x) if negative and positive else op.Neg(x) if negative else x
    return op.Greater(size, largest_float(x))


@rule("Less(a, b)")
def less(op: Builder, a: Value, b: Value) -> Value:
    """a < b → b > a"""
    return op.Greater(b, a)


@rule("Greater(a, b)")
def greater(op: Builder, a: Value, b: Value) -> Value:
    """a > b → b < a"""
    return op.Less(b, a)


DECOMPOSITIONS = [is_nan, is_inf, less, greater]
