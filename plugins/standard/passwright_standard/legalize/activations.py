"""Activation functions, in terms of simpler ones."""

from passwright import Builder, Value, at_least, dtype, fact, rule
from passwright_standard.legalize.operands import in_float32, is_finite, positions, scaled
from passwright_standard.transformers.operators import gelu_body

_LARGEST_HALF = 65504


@rule("Gelu(x, approximate=approximate)")
def gelu(op: Builder, x: Value, approximate: str) -> Value:
    """Gelu(x) → x * 0.5 * (Erf(x / √2) + 1), or the form with Tanh if the node asks for it"""
    return gelu_body(op, x, approximate)


@rule("HardSwish(x)")
def hard_swish(op: Builder, x: Value) -> Value:
    """HardSwish(x) → HardSigmoid(x) * x"""
    return op.Mul(op.HardSigmoid(x, alpha=1 / 6, beta=0.5), x)


@rule("Swish(x, alpha=alpha)")
def swish(op: Builder, x: Value, alpha: float) -> Value:
    """Swish(x) → x * Sigmoid(alpha * x)"""
    return op.Mul(x, op.Sigmoid(scaled(op, x, alpha)))


@rule("Celu(x, alpha=alpha)")
def celu(op: Builder, x: Value, alpha: float) -> Value:
    """Celu(x) → Relu(x) + alpha * (Exp(Min(x, 0) / alpha) - 1), which is Elu if alpha is 1"""
    if alpha == 1:
        return op.Elu(x)
    return op.Add(op.Relu(x), op.Mul(op.Sub(op.Exp(op.Div(op.Min(x, 0), alpha)), 1), alpha))


@rule("HardSigmoid(x, alpha=alpha, beta=beta)")
def hard_sigmoid(op: Builder, x: Value, alpha: float, beta: float) -> Value:
    """HardSigmoid(x) → Clip(alpha * x + beta, 0, 1)"""
    return op.Clip(op.Add(scaled(op, x, alpha), beta), 0, 1)


@rule("Softplus(x)")
def softplus(op: Builder, x: Value) -> Value:
    """Softplus(x) → Relu(x) + Log(1 + Exp(-Abs(x))), which cannot overflow"""
    e = op.Exp(op.Neg(op.Abs(x)))
    total = op.Add(e, 1)
    lost = op.Sub(e, op.Sub(total, 1))  # in rounding the sum, which is all of a tiny result
    return op.Add(op.Relu(x), op.Add(op.Log(total), op.Div(lost, total)))


@rule("Mish(x) | Mul(x, Tanh(Softplus(x)))")
def mish(op: Builder, x: Value) -> Value:
    """Mish(x) → x * n / (n + 2), where n = Exp(x) * (Exp(x) + 2)"""
    # From this limit on the fraction rounds to 1, and soon after it n would overflow.
    e = op.Exp(op.Min(x, 5 if dtype(x).itemsize < 4 else 20))
    n = op.Mul(e, op.Add(e, 2))
    return op.Mul(x, op.Div(n, op.Add(n, 2)))


@rule("Elu(x, alpha=alpha)")
def elu(op: Builder, x: Value, alpha: float) -> Value:
    """Elu(x) → Relu(x) + alpha * (Exp(Min(x, 0)) - 1)"""
    return op.Add(op.Relu(x), scaled(op, op.Sub(op.Exp(op.Min(x, 0)), 1), alpha))


@rule("Selu(x, alpha=alpha, gamma=gamma)")
def selu(op: Builder, x: Value, alpha: float, gamma: float) -> Value:
    """Selu(x) → gamma * Elu(x)"""
    return scaled(op, op.Elu(x, alpha=alpha), gamma)


@rule("LeakyRelu(x, alpha=alpha)")
def leaky_relu(op: Builder, x: Value, alpha: float) -> Value:
    """LeakyRelu(x) → Max(x, alpha * x), or Relu(x) + alpha * Min(x, 0)"""
    if 0 < alpha <= 1 and op.has("Max"):
        return op.Max(x, op.Mul(x, alpha))
    return op.Add(op.Relu(x), op.Mul(op.Min(x, 0), alpha))


@rule("PRelu(x, slope)")
def prelu(op: Builder, x: Value, slope: Value) -> Value:
    """PRelu(x, slope) → Relu(x) + slope * Min(x, 0), or a Where if a slope may not be finite"""
    if dtype(x).kind in "iu" or not is_finite(slope):
        return op.Where(op.Greater(0, x), op.Mul(x, slope), x)
    return op.Add(op.Relu(x), op.Mul(op.Min(x, 0), slope))


@rule("ThresholdedRelu(x, alpha=alpha)")
def thresholded_relu(op: Builder, x: Value, alpha: float) -> Value:
    """ThresholdedRelu(x) → Where(x > alpha, x, 0)"""
    return op.Where(op.Greater(x, alpha), x, 0)


@rule("Sigmoid(x)")
def sigmoid(op: Builder, x: Value) -> Value:
    """Sigmoid(x) → 1 / (1 + Exp(-x))"""
    return op.Div(1, op.Add(op.Exp(op.Neg(x)), 1))


@rule("Softmax(x, axis=axis)")
def softmax(op: Builder, x: Value, axis: int) -> Value:
    """Softmax(x) → e / ReduceSum(e), where e = Exp(x - ReduceMax(x))"""

    def compute(x: Value) -> Value:
        e = op.Exp(op.Sub(x, op.ReduceMax(x, [axis])))
        return op.Div(e, op.ReduceSum(e, [axis]))

    return compute(x) if _can_count(x, axis) else in_float32(op, x, compute)


@rule("LogSoftmax(x, axis=axis)")
def log_softmax(op: Builder, x: Value, axis: int) -> Value:
    """LogSoftmax(x) → d - Log(ReduceSum(Exp(d))), where d = x - ReduceMax(x)"""

    def compute(x: Value) -> Value:
        shifted = op.Sub(x, op.ReduceMax(x, [axis]))
        return op.Sub(shifted, op.Log(op.ReduceSum(op.Exp(shifted), [axis])))

    return compute(x) if _can_count(x, axis) else in_float32(op, x, compute)


def _can_count(x: Value, axis: int) -> bool:
    """Whether a sum of ones along the axis is known to stay finite, even in float16."""
    sizes = fact(x).shape
    return sizes is not None and at_least(_LARGEST_HALF, sizes[axis])


@rule("Hardmax(x, axis=axis)")
def hardmax(op: Builder, x: Value, axis: int) -> Value:
    """Hardmax(x) → whether each place is ArgMax(x)"""
    return op.Cast(op.Equal(op.ArgMax(x, axis=axis), positions(op, x, axis)), to=dtype(x))


DECOMPOSITIONS = [
    gelu,
    hard_swish,
    swish,
    celu,
    hard_sigmoid,
    softplus,
    mish,
    elu,
    selu,
    leaky_relu,
    prelu,
    thresholded_relu,
    sigmoid,
    softmax,
    log_softmax,
    hardmax,
]
