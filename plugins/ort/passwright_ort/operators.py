"""ONNX Runtime's own operators, as far as this pack writes them.

A model may come with other forms of them. For those a body refuses, and nothing is inferred.
"""

import math

import onnx_ir as ir

from passwright import (
    Builder,
    Fact,
    Refusal,
    Trait,
    Value,
    merge_heads,
    need,
    operator,
    rank,
    repeat_heads,
    split_heads,
    static_size,
)
from passwright_ort.fusion import DOMAIN

_microsoft = operator(DOMAIN)
_in_any_float = operator(DOMAIN, traits=Trait.FLOAT16)
_attention = operator(DOMAIN, traits=Trait.FLOAT16 | Trait.BOUNDED)


def _unused(*inputs: Value | None) -> None:
    need(not any(inputs), "the node has an optional input that this pack does not write")


def _biased(op: Builder, x: Value, bias: Value | None) -> Value:
    return x if bias is None else op.Add(x, bias)


def _apart(op: Builder, x: Value, heads: int) -> Value:
    """`x` with its heads apart, once it is known to be `[batch, sequence, hidden]`."""
    need(rank(x) == 3, "an input is not [batch, sequence, hidden]")
    need(heads > 0 and static_size(x, 2) % heads == 0, "the heads do not divide the hidden size")
    return split_heads(op, x, heads)


def _attend(
    op: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    scale: float,
    sink: Value | None = None,
) -> Value:
    """A `sink` is one more score for each head, whose value is 0."""
    k, v = (repeat_heads(op, each, static_size(q, 1)) for each in (k, v))
    scores = op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2]))
    scores = op.Mul(scores, scale or static_size(q, 3) ** -0.5)
    scores = _biased(op, scores, mask)
    if sink is not None:
        rows = op.Concat(op.Gather(op.Shape(scores), [0, 1, 2]), [1], axis=0)
        scores = op.Concat(scores, op.Expand(op.Reshape(sink, [-1, 1, 1]), rows), axis=3)
        v = op.Pad(v, [0, 0, 0, 0, 0, 0, 1, 0])
    return merge_heads(op, op.MatMul(op.Softmax(scores, axis=-1), v))


@_attention
def MultiHeadAttention(
    op: Builder,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
) -> Value:
    """Attention on `[batch, sequence, hidden]`. Keys and values may have their heads apart."""
    _unused(key_padding_mask)
    parts = [query, key, value]
    if bias is not None:
        need(rank(key) == 3, "the bias would go to keys with their heads apart")
        biases = op.Split(bias, [static_size(each, 2) for each in parts], axis=0, outputs=3)
        parts = [op.Add(each, its) for each, its in zip(parts, biases)]
    k, v = (each if rank(each) == 4 else _apart(op, each, num_heads) for each in parts[1:])
    return _attend(op, _apart(op, parts[0], num_heads), k, v, attention_bias, scale)


@_attention
def Attention(
    op: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    qkv_hidden_sizes: list[int] | None = None,
) -> Value:
    """Self-attention together with its three projections."""
    _unused(mask_index, past)
    widths = qkv_hidden_sizes or [static_size(weights, 1) // 3] * 3
    parts = op.Split(op.Add(op.MatMul(x, weights), bias), widths, axis=2, outputs=3)
    q, k, v = (_apart(op, each, num_heads) for each in parts)
    return _attend(op, q, k, v, attention_bias, scale)


@_attention
def GroupQueryAttention(
    op: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    causal: int = 1,
    do_rotary: int = 0,
) -> tuple[Value, Value, Value]:
    """Attention in which heads share keys and values. Here all sequences have the full length.

    Without `key` and `value`, `query` holds all three. Of a cache, it reads as many positions as
    the total has beyond the new ones.
    """
    _unused(k_scale, v_scale, q_norm_weight, k_norm_weight)
    need(attention_bias or not causal, "this pack writes no causal attention without a bias")
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        widths = [static_size(query, 2) // sum(counts) * each for each in counts]
        query, key, value = op.Split(query, widths, axis=2, outputs=3)
    q, k, v = (_apart(op, x, heads) for x, heads in zip((query, key, value), counts))
    if do_rotary:
        if cos_cache is None or sin_cache is None or position_ids is None:
            raise Refusal("this pack writes no rotation without tables and positions")
        q, k = (_rotated(op, each, position_ids, cos_cache, sin_cache) for each in (q, k))
    if past_key is not None and past_value is not None:
        total = op.Reshape(op.Cast(total_sequence_length, to=ir.DataType.INT64), [1])
        length = op.Sub(total, op.Gather(op.Shape(key), [1]))
        k = op.Concat(op.Slice(past_key, [0], length, [2]), k, axis=2)
        v = op.Concat(op.Slice(past_value, [0], length, [2]), v, axis=2)
    if causal:
        keys, new = (op.Range(0, op.Gather(op.Shape(x), n), 1) for x, n in ((k, 2), (key, 1)))
        rows = op.Unsqueeze(op.Add(new, op.Sub(op.Shape(keys), op.Shape(new))), [1])
        attention_bias = op.Where(op.Greater(keys, rows), -math.inf, attention_bias)
    return _attend(op, q, k, v, attention_bias, scale, head_sink), k, v


@GroupQueryAttention.infer
def _attended(
    query: Fact, key: Fact | None, *others: Fact | None, num_heads: int, kv_num_heads: int, **_: int
) -> list[Fact]:
    """A cache in place is longer than the body's, so its shape stays unknown."""
    sizes, past_key = query.shape, others[1]
    if key is None and sizes:
        sizes = (*sizes[:-1], sizes[-1] // (num_heads + 2 * kv_num_heads) * num_heads)
    cache = Fact((past_key or query).dtype)
    return [Fact(query.dtype, sizes), cache, cache]


@_in_any_float
def RotaryEmbedding(
    op: Builder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """Rotation by halves. `position_ids` is `[batch, sequence]`, or else the first position."""
    half = static_size(cos_cache, 1)
    heads = x if rank(x) == 4 else _apart(op, x, num_heads or static_size(x, 2) // (2 * half))
    if rank(position_ids) == 1:
        steps = op.Range(0, op.Gather(op.Shape(heads), 2), 1)
        position_ids = op.Unsqueeze(op.Add(steps, position_ids), [0])
    y = _rotated(op, heads, position_ids, cos_cache, sin_cache)
    return y if rank(x) == 4 else merge_heads(op, y)


def _rotated(op: Builder, heads: Value, positions: Value, cosines: Value, sines: Value) -> Value:
    half = static_size(cosines, 1)
    need(2 * half <= static_size(heads, 3), "the tables of the rotation are wider than a head")
    cos, sin = (op.Unsqueeze(op.Gather(each, positions), [1]) for each in (cosines, sines))
    widths = [half, half, static_size(heads, 3) - 2 * half]
    a, b, rest = op.Split(heads, widths, axis=3, outputs=3)
    first, second = op.Sub(op.Mul(a, cos), op.Mul(b, sin)), op.Add(op.Mul(b, cos), op.Mul(a, sin))
    return op.Concat(first, second, rest, axis=3)


def _normalized(op: Builder, x: Value, gamma: Value, epsilon: float) -> tuple[Value, Value]:
    inverse = op.Reciprocal(op.Sqrt(op.Add(op.ReduceMean(op.Mul(x, x), [-1]), epsilon)))
    return op.Mul(op.Mul(x, inverse), gamma), inverse


@_in_any_float
def SkipLayerNormalization(
    op: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    """Normalization of `x + skip + bias`. The fourth result is that sum."""
    total = _biased(op, op.Add(x, skip), bias)
    mean = op.ReduceMean(total, [-1])
    y, inverse = _normalized(op, op.Sub(total, mean), gamma, epsilon)
    return _biased(op, y, beta), mean, inverse, total


@_in_any_float
def SkipSimplifiedLayerNormalization(
    op: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    """RMS normalization of `x + skip + bias`. The fourth result is that sum."""
    total = _biased(op, op.Add(x, skip), bias)
    y, inverse = _normalized(op, total, gamma, epsilon)
    return y, op.Mul(inverse, 0.0), inverse, total


@_microsoft
def EmbedLayerNormalization(
    op: Builder,
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, Value]:
    """Normalization of the sum of word, position and segment embeddings, and a mask's lengths."""
    _unused(mask)
    if position_ids is None:
        position_ids = op.Range(0, op.Gather(op.Shape(input_ids), 1), 1)
    total = op.Add(op.Gather(words, input_ids), op.Gather(positions, position_ids))
    if segments is not None:
        need(segment_ids, "EmbedLayerNormalization has a table of segments, but no ids for it")
        total = op.Add(total, op.Gather(segments, segment_ids))
    y, _ = _normalized(op, op.Sub(total, op.ReduceMean(total, [-1])), gamma, epsilon)
    return op.Add(y, beta), op.Mul(op.Gather(input_ids, 0, axis=1), 0)


def _gated(op: Builder, x: Value, gate: Value) -> Value:
    return op.Mul(op.Mul(x, 0.5), op.Add(gate, 1.0))


def _exact_gelu(op: Builder, x: Value) -> Value:
    return _gated(op, x, op.Erf(op.Div(x, math.sqrt(2))))


@_in_any_float
def Gelu(op: Builder, x: Value) -> Value:
    """The exact Gelu."""
    return _exact_gelu(op, x)


@_in_any_float
def BiasGelu(op: Builder, x: Value, bias: Value) -> Value:
    """The exact Gelu of `x + bias`."""
    return _exact_gelu(op, op.Add(x, bias))


@_in_any_float
def FastGelu(op: Builder, x: Value, bias: Value | None = None) -> Value:
    """Gelu of `x + bias`, by tanh."""
    x = _biased(op, x, bias)
    cubic = op.Add(x, op.Mul(op.Pow(x, 3.0), 0.044715))
    return _gated(op, x, op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi))))


@_in_any_float
def QuickGelu(op: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    """`x * sigmoid(alpha * x)`."""
    return op.Mul(x, op.Sigmoid(op.Mul(x, alpha)))


@_microsoft
def FusedMatMul(
    op: Builder, a: Value, b: Value, *, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    """`alpha * a @ b`, where either may have its last two axes swapped first."""
    need(min(rank(a), rank(b)) >= 2, "an operand of FusedMatMul is a vector")
    a, b = (
        op.Transpose(x, perm=last_two_swapped(rank(x))) if turned else x
        for x, turned in ((a, transA), (b, transB))
    )
    return op.Mul(op.MatMul(a, b), alpha)


def last_two_swapped(ndim: int) -> list[int]:
    return [*range(ndim - 2), ndim - 1, ndim - 2]


@operator(DOMAIN, traits=Trait.QUANTIZED)
def MatMulIntegerToFloat(
    op: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """A product of 8-bit integers, scaled back to floats."""
    product = op.Cast(op.MatMulInteger(a, b, a_zero_point, b_zero_point), to=ir.DataType.FLOAT)
    return _biased(op, op.Mul(product, op.Mul(a_scale, b_scale)), bias)


OPERATORS = [
    Attention,
    BiasGelu,
    EmbedLayerNormalization,
    FastGelu,
    FusedMatMul,
    Gelu,
    GroupQueryAttention,
    MatMulIntegerToFloat,
    MultiHeadAttention,
    QuickGelu,
    RotaryEmbedding,
    SkipLayerNormalization,
    SkipSimplifiedLayerNormalization,
]
