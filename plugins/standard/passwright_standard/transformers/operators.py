"""The intermediate operators. Each is defined by its body, which is also its expansion."""

import math

from passwright import Builder, Fact, Value, dtype, operator, rank, static_size

DOMAIN = "passwright"


def _repeated(op: Builder, x: Value, heads: int) -> Value:
    """Shared keys or values, repeated as exporters do it. A single head broadcasts by itself."""
    groups = static_size(x, 1)
    if groups in (1, heads):
        return x
    wide = op.Expand(op.Unsqueeze(x, [2]), [1, 1, heads // groups, 1, 1])
    return op.Reshape(wide, [0, heads, -1, static_size(x, 3)])


def weighted_values(
    op: Builder, q: Value, k: Value, v: Value, mask: Value | None, scale: float, zero_rows: int
) -> Value:
    """Attention over the last two axes."""
    *batch, rows, columns = range(rank(k))
    q = q if scale == 1 else op.Mul(q, scale)  # from here a scale can move into the weights
    scores = op.MatMul(q, op.Transpose(k, perm=[*batch, columns, rows]))
    weights = op.Softmax(scores if mask is None else op.Add(scores, mask), axis=-1)
    return op.MatMul(op.Where(op.IsNaN(weights), 0.0, weights) if zero_rows else weights, v)


@operator(DOMAIN)
def Attention(
    op: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    scale: float,
    zero_masked_rows: int = 0,
) -> Value:
    """`softmax(scale * q @ k.T + mask) @ v`, on `[batch, heads, sequence, features]`."""
    k, v = (_repeated(op, each, static_size(q, 1)) for each in (k, v))
    return weighted_values(op, q, k, v, mask, scale, zero_masked_rows)


@Attention.infer
def _attended(q: Fact, k: Fact, v: Fact, mask: Fact | None, **_: object) -> Fact:
    if q.shape is None or v.shape is None or not len(q.shape) == len(v.shape) == 4:
        return Fact(q.dtype)
    return Fact(q.dtype, (*q.shape[:3], v.shape[3]))


@operator(DOMAIN)
def RotaryEmbedding(op: Builder, x: Value, cos: Value, sin: Value) -> Value:
    """Rotate feature `i` of each head with feature `i + n`, for `cos` and `sin` of width `n`."""
    half = static_size(cos, 2)
    kept = []
    if rest := static_size(x, 3) - 2 * half:
        x, *kept = op.Split(x, [2 * half, rest], axis=3, outputs=2)
    cos, sin = (op.Unsqueeze(op.Concat(each, each, axis=2), [1]) for each in (cos, sin))
    first, second = op.Split(x, [half, half], axis=3, outputs=2)
    rotated = op.Add(op.Mul(x, cos), op.Mul(op.Concat(op.Neg(second), first, axis=3), sin))
    return op.Concat(rotated, *kept, axis=3) if kept else rotated


def root_mean_square(op: Builder, x: Value, axes: list[int], epsilon: float) -> Value:
    return op.Sqrt(op.Add(op.ReduceMean(op.Pow(x, op.constant(2, dtype(x))), axes), epsilon))


def _over_root_mean_square(op: Builder, x: Value, scale: Value | None, epsilon: float) -> Value:
    y = op.Div(x, root_mean_square(op, x, [-1], epsilon))
    return y if scale is None else op.Mul(y, scale)


@operator(DOMAIN)
def LayerNormalization(
    op: Builder, x: Value, scale: Value | None = None, bias: Value | None = None, *, epsilon: float
) -> Value:
    """The standard operator over the last axis, for opsets before 17."""
    y = _over_root_mean_square(op, op.Sub(x, op.ReduceMean(x, [-1])), scale, epsilon)
    return y if bias is None else op.Add(y, bias)


@operator(DOMAIN)
def RMSNormalization(op: Builder, x: Value, scale: Value | None = None, *, epsilon: float) -> Value:
    """The standard operator over the last axis, unless the pipeline writes that one."""
    return _over_root_mean_square(op, x, scale, epsilon)


def gelu_body(op: Builder, x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        cubic = op.Add(x, op.Mul(op.Pow(x, op.constant(3, dtype(x))), 0.044715))
        gate = op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        gate = op.Erf(op.Div(x, math.sqrt(2)))
    return op.Mul(op.Mul(x, 0.5), op.Add(gate, 1.0))


@operator(DOMAIN)
def Gelu(op: Builder, x: Value, *, approximate: str = "none") -> Value:
    """The standard operator, for opsets before 20."""
    return gelu_body(op, x, approximate)


@RotaryEmbedding.infer
@LayerNormalization.infer
@RMSNormalization.infer
@Gelu.infer
def _like_input(x: Fact, *others: Fact | None, **attrs: object) -> Fact:
    return Fact(x.dtype, x.shape)


OPERATORS = [Attention, RotaryEmbedding, LayerNormalization, RMSNormalization, Gelu]
