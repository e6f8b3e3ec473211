"""Functions that have no exact form in simpler operators. Each declares its error."""

from collections.abc import Sequence

from passwright import Builder, Value, need, rounding_matters, rule
from passwright_standard.legalize.operands import need_floats

# A minimax fit of artanh(erf(4t)) / t in powers of t², up to t = 1, where erf rounds to 1. Its
# relative error is 1e-7. In powers of x the last coefficients would underflow in float16.
_ERF_COEFFICIENTS = [
    4.51351708,
    6.57721952,
    -0.19643074,
    -10.1546324,
    22.9742645,
    -23.7776205,
    9.52231777,
]
_ERF_LIMIT = 4
# The series of 2 * artanh(z) / z in powers of z².
_LOG_COEFFICIENTS = [2 / (2 * power + 1) for power in range(7)]


def _need_no_step_after(value: Value) -> None:
    """A quantizer or a comparison would magnify an approximation beyond its bound."""
    reason = rounding_matters(value)
    need(reason is None, f"the last bit matters: {reason}")


def _odd_polynomial(op: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    square = op.Mul(x, x)
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = op.Add(op.Mul(square, total), coefficient)
    return op.Mul(x, total)


@rule("y = Erf(x)", error=1e-4)
def erf(op: Builder, x: Value, y: Value) -> Value:
    """Erf(x) → Tanh(a polynomial in Clip(x / 4, -1, 1))"""
    need_floats(x, "Erf")
    _need_no_step_after(y)
    fraction = op.Clip(op.Mul(x, 1 / _ERF_LIMIT), -1, 1)
    return op.Tanh(_odd_polynomial(op, fraction, _ERF_COEFFICIENTS))


@rule("y = Softplus(x)", error=1e-4)
def softplus_without_log(op: Builder, x: Value, y: Value) -> Value:
    """Softplus(x) → Relu(x) + a polynomial in e / (e + 2), where e = Exp(-Abs(x))"""
    _need_no_step_after(y)
    e = op.Exp(op.Neg(op.Abs(x)))
    return op.Add(op.Relu(x), _odd_polynomial(op, op.Div(e, op.Add(e, 2)), _LOG_COEFFICIENTS))


DECOMPOSITIONS = [erf, softplus_without_log]
