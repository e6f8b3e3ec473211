"""Intermediate operators that become standard ones, from opset 23."""

import math

import numpy as np

from passwright import Builder, RulePass, Value, need, rule, shape
from passwright_standard.transformers.attention import lowest
from passwright_standard.transformers.operators import fixed_size
from passwright_standard.transformers.recognition import size_of

_SWAP = [0, 2, 1, 3]
_MINIMUM = np.finfo(np.float32).min


def _was_split(x: Value) -> bool:
    """Whether the heads can be merged without one more Transpose."""
    node = x.producer()
    return shape(x)[1] == 1 or (node is not None and node.op_type == "Transpose")


def _merged(op: Builder, x: Value) -> Value:
    return op.Reshape(op.Transpose(x, perm=_SWAP), [0, 0, fixed_size(x, 1) * fixed_size(x, 3)])


def _split(op: Builder, x: Value, heads: int) -> Value:
    return op.Transpose(op.Reshape(x, [0, 0, heads, fixed_size(x, 2) // heads]), perm=_SWAP)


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
        need(op.has("RotaryEmbedding"), "the opset has no RotaryEmbedding")
        heads, rotated = fixed_size(x, 1), 2 * fixed_size(cos, 2)
        need(fixed_size(x, 3) % 2 == 0, "the head size is odd")
        part = rotated if rotated < fixed_size(x, 3) else None
        if shape(cos)[0] != shape(x)[0]:  # the operator does not broadcast over the batch
            sizes = op.Concat(size_of(op, x, 0), [1, 1], axis=0)
            cos, sin = op.Expand(cos, sizes), op.Expand(sin, sizes)
        if not _was_split(x):
            return op.RotaryEmbedding(x, cos, sin, rotary_embedding_dim=part)
        y = op.RotaryEmbedding(_merged(op, x), cos, sin, num_heads=heads, rotary_embedding_dim=part)
        return _split(op, y, heads)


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
        need(op.has("Attention"), "the opset has no Attention")
        mask = mask and _with_same_masked_rows(op, mask, zero)
        if not all(map(_was_split, (q, k, v))):
            return op.Attention(q, k, v, mask, scale=scale)
        heads, shared = fixed_size(q, 1), fixed_size(k, 1)
        q, k, v = (_merged(op, each) for each in (q, k, v))
        y = op.Attention(q, k, v, mask, scale=scale, q_num_heads=heads, kv_num_heads=shared)
        return _split(op, y, heads)


def _with_same_masked_rows(op: Builder, mask: Value, zero_rows: int) -> Value:
    """onnxruntime gives zeros for a row of the least float or of -inf.

    Softmax averages the first, and gives NaN for the second.
    """
    least, above_minimum = lowest(mask), np.nextafter(_MINIMUM, np.float32(0))
    if least > _MINIMUM:
        return mask
    if least > -math.inf:
        return op.Max(mask, above_minimum)
    raised = op.Where(op.Equal(mask, _MINIMUM), above_minimum, mask)
    if zero_rows:
        return raised
    peak = op.ReduceMax(mask, [-1])
    return op.Add(raised, op.Sub(peak, peak))
