"""Intermediate operators that become standard ones, from opset 23."""

import math

import numpy as np

from passwright import (
    Builder,
    RulePass,
    Value,
    can_merge_heads,
    merge_heads,
    need,
    repeat_heads,
    rule,
    shape,
    split_heads,
    static_size,
)
from passwright_standard._common.sizes import size_of
from passwright_standard.transformers.attention import lower_bound
from passwright_standard.transformers.recognition import need_float32

_MINIMUM = np.finfo(np.float32).min
_ABOVE_MINIMUM = np.nextafter(_MINIMUM, np.float32(0))


class FuseRotaryEmbedding(
    RulePass,
    name="fuse_rotary_embedding",
    needs=["recognize_rotary_embedding"],
    kind="fuse",
    improves="both",
):
    """Use the standard RotaryEmbedding, from opset 23."""

    @rule("passwright.RotaryEmbedding(x, cos, sin)", may_grow=True)
    def rotary(self, op: Builder, x: Value, cos: Value, sin: Value) -> Value:
        """passwright.RotaryEmbedding(x, cos, sin) → RotaryEmbedding(x, cos, sin)"""
        need(op.has("RotaryEmbedding"), f"opset {op.opset} has no RotaryEmbedding")
        heads, rotated = static_size(x, 1), 2 * static_size(cos, 2)
        need(static_size(x, 3) % 2 == 0, "RotaryEmbedding's head size is odd")
        part = rotated if rotated < static_size(x, 3) else None
        if shape(cos)[0] != shape(x)[0]:  # the operator does not broadcast over the batch
            sizes = op.Concat(size_of(op, x, 0), [1, 1], axis=0)
            cos, sin = op.Expand(cos, sizes), op.Expand(sin, sizes)
        if not can_merge_heads(x):
            # With only a part rotated, onnxruntime 1.23 wants the heads stated even for four axes.
            stated = None if part is None else heads
            return op.RotaryEmbedding(x, cos, sin, num_heads=stated, rotary_embedding_dim=part)
        merged = merge_heads(op, x)
        y = op.RotaryEmbedding(merged, cos, sin, num_heads=heads, rotary_embedding_dim=part)
        return split_heads(op, y, heads)


class FuseAttention(
    RulePass,
    name="fuse_attention",
    needs=["recognize_attention"],
    after=["fuse_rotary_embedding"],
    kind="fuse",
    improves="both",
):
    """Use the standard Attention, from opset 23."""

    @rule("passwright.Attention(q, k, v, mask, scale=scale, zero_masked_rows=zero)", may_grow=True)
    def attention(
        self, op: Builder, q: Value, k: Value, v: Value, mask: Value | None, scale: float, zero: int
    ) -> Value:
        """passwright.Attention(q, k, v, mask) → Attention(q, k, v, mask)"""
        need(op.has("Attention"), f"opset {op.opset} has no Attention")
        need_float32(q, "the attention")
        bias = None if mask is None else _portable_mask(op, mask, is_guarded=bool(zero))
        # Before release 1.30, onnxruntime may give NaN for a row of -inf, and not zeros.
        hidden = op.Less(op.ReduceMax(mask, [3]), _MINIMUM) if mask and zero else None
        heads = static_size(q, 1)
        if mask is not None and shape(mask)[1] != 1:
            # Before release 1.25, onnxruntime counts the heads of a mask as those of the keys.
            k, v = repeat_heads(op, k, heads), repeat_heads(op, v, heads)
        if not all(map(can_merge_heads, (q, k, v))):
            y = op.Attention(q, k, v, bias, scale=scale)
            return y if hidden is None else op.Where(hidden, 0.0, y)
        groups = static_size(k, 1)
        q, k, v = (merge_heads(op, each) for each in (q, k, v))
        y = op.Attention(q, k, v, bias, scale=scale, q_num_heads=heads, kv_num_heads=groups)
        if hidden is None:
            return split_heads(op, y, heads)
        if shape(hidden)[1] == 1:
            return split_heads(op, op.Where(op.Squeeze(hidden, [1]), 0.0, y), heads)
        return op.Where(hidden, 0.0, split_heads(op, y, heads))


def _portable_mask(op: Builder, mask: Value, *, is_guarded: bool) -> Value:
    """A mask whose entirely masked rows give what a Softmax gives, in every release.

    Softmax averages a row of the least float, and gives NaN for a row of -inf. Recent releases of
    onnxruntime give zeros for both.
    """
    least = lower_bound(mask)
    if least > _MINIMUM:
        return mask
    if least > -math.inf:
        return op.Max(mask, _ABOVE_MINIMUM)
    raised = op.Where(op.Equal(mask, _MINIMUM), _ABOVE_MINIMUM, mask)
    if is_guarded:
        return raised
    peak = op.ReduceMax(mask, [-1])
    return op.Add(raised, op.Sub(peak, peak))  # NaN in a row of -inf, and 0 in any other
