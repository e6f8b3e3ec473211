"""Functions that have no exact form in simpler operators. Each declares its error."""

from collections.abc import Sequence

from passwright import Builder, Value, rule
from passwright_standard.legalize.operands import need_floats

# A minimax fit of artanh(erf(x)) / x in powers of x², up to where erf rounds to 1.
_ERF_COEFFICIENTS = [1.12837501, 0.102851088, -4.0612824e-4, -4.47386275e-4, 3.56166436e-5]
_ERF_LIMIT = 4
# The series of 2 * artanh(z) / z in powers of z².
_LOG_COEFFICIENTS = [2 / (2 * power + 1) for power in range(7)]


def _odd_polynomial(op: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    square = op.Mul(x, x)
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = op.Add(op.Mul(square, total), coefficient)
    return op.Mul(x, total)


@rule("Erf(x)", error=1e-4)
def erf(op: Builder, x: Value) -> Value:
    """Erf(x) → Tanh(a polynomial in Clip(x, -4, 4))"""
    need_floats(x, "Erf")
    return op.Tanh(_odd_polynomial(op, op.Clip(x, -_ERF_LIMIT, _ERF_LIMIT), _ERF_COEFFICIENTS))


@rule("Softplus(x)", error=1e-4)
def softplus_without_log(op: Builder, x: Value) -> Value:
    """Softplus(x) → Relu(x) + a polynomial in e / (e + 2), where e = Exp(-Abs(x))"""
    e = op.Exp(op.Neg(op.Abs(x)))
    return op.Add(op.Relu(x), _odd_polynomial(op, op.Div(e, op.Add(e, 2)), _LOG_COEFFICIENTS))


DECOMPOSITIONS = [erf, softplus_without_log]
