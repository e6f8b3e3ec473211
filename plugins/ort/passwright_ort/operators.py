"""ONNX Runtime's own operators, as far as this pack writes them.

A model may come with other forms of them. For those a body refuses, and nothing is inferred.
"""

import math

import onnx_ir as ir

from passwright import Builder, Value, need, operator, rank
from passwright_ort.layout import fixed_size, merged, repeated, split

_microsoft = operator("com.microsoft")
Optional = Value | None


def _unused(*inputs: Optional) -> None:
    need(not any(inputs), "it has an input that this pack does not write")


def _biased(op: Builder, x: Value, bias: Optional) -> Value:
    return x if bias is None else op.Add(x, bias)


def _attend(op: Builder, q: Value, k: Value, v: Value, mask: Optional, scale: float) -> Value:
    k, v = (repeated(op, each, fixed_size(q, 1)) for each in (k, v))
    scores = op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2]))
    scores = op.Mul(scores, scale or fixed_size(q, 3) ** -0.5)
    return merged(op, op.MatMul(op.Softmax(_biased(op, scores, mask), axis=-1), v))


@_microsoft
def MultiHeadAttention(
    op: Builder, query: Value, key: Value, value: Value, bias: Optional = None,
    key_padding_mask: Optional = None, attention_bias: Optional = None,
    *, num_heads: int, scale: float = 0.0,
) -> Value:  # fmt: skip
    """Attention on `[batch, sequence, hidden]`. Keys and values may have their heads apart."""
    _unused(key_padding_mask)
    parts = [query, key, value]
    if bias is not None:
        need(rank(key) == 3, "the bias would go to keys with their heads apart")
        biases = op.Split(bias, [fixed_size(each, 2) for each in parts], axis=0, outputs=3)
        parts = [op.Add(each, its) for each, its in zip(parts, biases)]
    q, k, v = (split(op, each, num_heads) if rank(each) == 3 else each for each in parts)
    return _attend(op, q, k, v, attention_bias, scale)


@_microsoft
def Attention(
    op: Builder, x: Value, weights: Value, bias: Value, mask_index: Optional = None,
    past: Optional = None, attention_bias: Optional = None,
    *, num_heads: int, scale: float = 0.0, qkv_hidden_sizes: list[int] | None = None,
) -> Value:  # fmt: skip
    """Self-attention together with its three projections."""
    _unused(mask_index, past)
    widths = qkv_hidden_sizes or [fixed_size(weights, 1) // 3] * 3
    parts = op.Split(op.Add(op.MatMul(x, weights), bias), widths, axis=2, outputs=3)
    q, k, v = (split(op, each, num_heads) for each in parts)
    return _attend(op, q, k, v, attention_bias, scale)


@_microsoft
def GroupQueryAttention(
    op: Builder, query: Value, key: Value, value: Value, past_key: Optional, past_value: Optional,
    seqlens_k: Value, total_sequence_length: Value, cos_cache: Optional = None,
    sin_cache: Optional = None, position_ids: Optional = None, attention_bias: Optional = None,
    *, num_heads: int, kv_num_heads: int, scale: float = 0.0, causal: int = 1,
) -> tuple[Value, Value, Value]:  # fmt: skip
    """Attention in which heads share keys and values. Here all sequences have the full length."""
    _unused(past_key, past_value, cos_cache, sin_cache, position_ids)
    need(not causal, "this pack leaves causality to the mask")
    k, v = split(op, key, kv_num_heads), split(op, value, kv_num_heads)
    return _attend(op, split(op, query, num_heads), k, v, attention_bias, scale), k, v


@_microsoft
def RotaryEmbedding(
    op: Builder, x: Value, position_ids: Value, cos_cache: Value, sin_cache: Value,
    *, num_heads: int = 0, rotary_embedding_dim: int = 0,
) -> Value:  # fmt: skip
    """Rotation by halves. `position_ids` is `[batch, sequence]`, or else the first position."""
    half = fixed_size(cos_cache, 1)
    heads = x if rank(x) == 4 else split(op, x, num_heads or fixed_size(x, 2) // (2 * half))
    if rank(position_ids) == 1:
        steps = op.Range(0, op.Gather(op.Shape(heads), 2), 1)
        position_ids = op.Unsqueeze(op.Add(steps, position_ids), [0])
    cos, sin = (op.Unsqueeze(op.Gather(each, position_ids), [1]) for each in (cos_cache, sin_cache))
    widths = [half, half, fixed_size(heads, 3) - 2 * half]
    a, b, rest = op.Split(heads, widths, axis=3, outputs=3)
    first, second = op.Sub(op.Mul(a, cos), op.Mul(b, sin)), op.Add(op.Mul(b, cos), op.Mul(a, sin))
    y = op.Concat(first, second, rest, axis=3)
    return y if rank(x) == 4 else merged(op, y)


def _normalized(op: Builder, x: Value, gamma: Value, epsilon: float) -> tuple[Value, Value]:
    inverse = op.Reciprocal(op.Sqrt(op.Add(op.ReduceMean(op.Mul(x, x), [-1]), epsilon)))
    return op.Mul(op.Mul(x, inverse), gamma), inverse


@_microsoft
def SkipLayerNormalization(
    op: Builder, x: Value, skip: Value, gamma: Value, beta: Optional = None, bias: Optional = None,
    *, epsilon: float = 1e-12,
) -> tuple[Value, ...]:  # fmt: skip
    """Normalization of `x + skip + bias`. The fourth result is that sum."""
    total = _biased(op, op.Add(x, skip), bias)
    mean = op.ReduceMean(total, [-1])
    y, inverse = _normalized(op, op.Sub(total, mean), gamma, epsilon)
    return _biased(op, y, beta), mean, inverse, total


@_microsoft
def SkipSimplifiedLayerNormalization(
    op: Builder, x: Value, skip: Value, gamma: Value, bias: Optional = None,
    *, epsilon: float = 1e-12,
) -> tuple[Value, ...]:  # fmt: skip
    """RMS normalization of `x + skip + bias`. The fourth result is that sum."""
    total = _biased(op, op.Add(x, skip), bias)
    y, inverse = _normalized(op, total, gamma, epsilon)
    return y, op.Mul(inverse, 0.0), inverse, total


@_microsoft
def EmbedLayerNormalization(
    op: Builder, input_ids: Value, segment_ids: Optional, words: Value, positions: Value,
    segments: Optional, gamma: Value, beta: Value, mask: Optional = None,
    position_ids: Optional = None, *, epsilon: float = 1e-12,
) -> tuple[Value, Value]:  # fmt: skip
    """Normalization of the sum of word, position and segment embeddings, and a mask's lengths."""
    _unused(mask)
    position_ids = position_ids or op.Range(0, op.Gather(op.Shape(input_ids), 1), 1)
    total = op.Add(op.Gather(words, input_ids), op.Gather(positions, position_ids))
    total = _biased(op, total, segments and op.Gather(segments, segment_ids))
    y, _ = _normalized(op, op.Sub(total, op.ReduceMean(total, [-1])), gamma, epsilon)
    return op.Add(y, beta), op.Mul(op.Gather(input_ids, 0, axis=1), 0)


def _gated(op: Builder, x: Value, gate: Value) -> Value:
    return op.Mul(op.Mul(x, 0.5), op.Add(gate, 1.0))


@_microsoft
def Gelu(op: Builder, x: Value) -> Value:
    """The exact Gelu."""
    return _gated(op, x, op.Erf(op.Div(x, math.sqrt(2))))


@_microsoft
def BiasGelu(op: Builder, x: Value, bias: Value) -> Value:
    """The exact Gelu of `x + bias`."""
    x = op.Add(x, bias)
    return _gated(op, x, op.Erf(op.Div(x, math.sqrt(2))))


@_microsoft
def FastGelu(op: Builder, x: Value, bias: Optional = None) -> Value:
    """Gelu of `x + bias`, by tanh."""
    x = _biased(op, x, bias)
    cubic = op.Add(x, op.Mul(op.Pow(x, 3.0), 0.044715))
    return _gated(op, x, op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi))))


@_microsoft
def QuickGelu(op: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    """`x * sigmoid(alpha * x)`."""
    return op.Mul(x, op.Sigmoid(op.Mul(x, alpha)))


@_microsoft
def FusedMatMul(
    op: Builder, a: Value, b: Value, *, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    """`alpha * a @ b`, where either may have its last two axes swapped first."""
    need(min(rank(a), rank(b)) >= 2, "an operand is a vector")
    a, b = (
        op.Transpose(x, perm=last_two_swapped(rank(x))) if turned else x
        for x, turned in ((a, transA), (b, transB))
    )
    return op.Mul(op.MatMul(a, b), alpha)


def last_two_swapped(ndim: int) -> list[int]:
    return [*range(ndim - 2), ndim - 1, ndim - 2]


@_microsoft
def MatMulIntegerToFloat(
    op: Builder, a: Value, b: Value, a_scale: Value, b_scale: Value,
    a_zero_point: Optional = None, b_zero_point: Optional = None, bias: Optional = None,
) -> Value:  # fmt: skip
    """A product of 8-bit integers, scaled back to floats."""
    product = op.Cast(op.MatMulInteger(a, b, a_zero_point, b_zero_point), to=ir.DataType.FLOAT)
    return _biased(op, op.Mul(product, op.Mul(a_scale, b_scale)), bias)


OPERATORS = [
    Attention, BiasGelu, EmbedLayerNormalization, FastGelu, FusedMatMul, Gelu, GroupQueryAttention,
    MatMulIntegerToFloat, MultiHeadAttention, QuickGelu, RotaryEmbedding, SkipLayerNormalization,
    SkipSimplifiedLayerNormalization,
]  # fmt: skip
