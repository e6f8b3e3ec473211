"""ONNX's Attention in its common forms, more briefly than ONNX's own definition has it."""

import math

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Value,
    dtype,
    merge_heads,
    need,
    rank,
    repeat_heads,
    rule,
    shape,
    split_heads,
    static_size,
)
from passwright_standard.legalize.operands import is_finite
from passwright_standard.transformers.operators import weighted_values

_MAX_CAUSAL_ELEMENTS = 2**20


@rule(
    "node = Attention(q, k, v, mask, past_k, past_v, is_causal=is_causal, scale=scale,"
    " q_num_heads=heads, kv_num_heads=groups)"
)
def attention(
    op: Builder,
    node: ir.Node,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    past_k: Value | None,
    past_v: Value | None,
    is_causal: int,
    scale: float | None,
    heads: int | None,
    groups: int | None,
) -> list[Value]:
    """Attention(q, k, v, mask) → Softmax(scale * q @ kᵀ + mask) @ v"""
    need(len(node.outputs) < 4, "Attention also gives its scores")
    is_packed = rank(q) == 3
    if is_packed:
        assert heads and groups
        q, k, v = split_heads(op, q, heads), split_heads(op, k, groups), split_heads(op, v, groups)
    if past_k is not None and past_v is not None:
        k, v = op.Concat(past_k, k, axis=2), op.Concat(past_v, v, axis=2)
    if mask is not None:
        need(shape(mask)[-1:] == shape(k)[2:3], "Attention's mask may be shorter than the keys")
        if dtype(mask) == np.bool_:
            mask = op.Where(mask, op.constant(0, dtype(q)), -np.inf)
    keys, values = (repeat_heads(op, each, static_size(q, 1)) for each in (k, v))
    may_hide_rows = mask is not None and (is_causal or not is_finite(mask))
    if is_causal:
        causal = _causal_mask(op, q, k, past_k)
        mask = causal if mask is None else op.Add(mask, causal)
    scale = 1 / math.sqrt(static_size(q, 3)) if scale is None else scale
    y = weighted_values(op, q, keys, values, mask, scale, may_hide_rows)
    return [merge_heads(op, y) if is_packed else y, k, v][: len(node.outputs)]


def _causal_mask(op: Builder, q: Value, k: Value, past: Value | None) -> Value:
    sizes = static_size(q, 2), static_size(k, 2)
    need(math.prod(sizes) <= _MAX_CAUSAL_ELEMENTS, "Attention's causal mask is too large to store")
    seen = 0 if past is None else static_size(past, 2)
    return op.constant(np.triu(np.full(sizes, -np.inf), seen + 1), dtype(q))


DECOMPOSITIONS = [attention]
