"""Attention and rotary embeddings."""

from typing import Annotated, Any

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Value,
    can_merge_heads,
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
from passwright_ort import operators as ort
from passwright_ort.fusion import Fusion, need_float32

_ATTENTION = "passwright.Attention(q, k, v, mask, scale=scale, zero_masked_rows=zero)"


class FuseRotaryEmbedding(
    Fusion,
    name="ort.fuse_rotary_embedding",
    needs=["recognize_rotary_embedding"],
):
    """Use ONNX Runtime's RotaryEmbedding."""

    @rule(
        "(passwright.RotaryEmbedding | RotaryEmbedding)"
        "(x, cos, sin, num_heads=_, rotary_embedding_dim=_)",
        may_grow=True,
    )
    def rotary(self, op: Builder, x: Value, cos: Value, sin: Value) -> Value:
        """passwright.RotaryEmbedding(x, cos, sin) → RotaryEmbedding(x, positions, cos, sin)"""
        need(rank(x) == 4, "RotaryEmbedding's heads are not apart")
        heads, half = static_size(x, 1), static_size(cos, 2)
        need(static_size(x, 3) % 2 == 0, "RotaryEmbedding's head size is odd")
        # The kernel looks angles up by position, so the model's own rows serve as its table.
        positions: Any = [0]
        if shape(cos)[0] != 1:
            sizes = op.Gather(op.Shape(cos), [0, 1])
            positions = op.Reshape(op.Range(0, op.ReduceProd(sizes, keepdims=0), 1), sizes)
        tables = op.Reshape(cos, [-1, half]), op.Reshape(sin, [-1, half])
        attrs: dict[str, Any] = {"num_heads": heads, "rotary_embedding_dim": 2 * half}
        if not can_merge_heads(x):
            return op.call(ort.RotaryEmbedding, x, positions, *tables, **attrs)
        y = op.call(ort.RotaryEmbedding, merge_heads(op, x), positions, *tables, **attrs)
        return split_heads(op, y, heads)


def projection(name: str) -> str:
    return f"(MatMul(x, w{name}) | Add(MatMul(x, w{name}), b{name}))"


class FuseAttention(
    Fusion,
    name="ort.fuse_attention",
    needs=["recognize_attention"],
    after=["ort.fuse_rotary_embedding"],
):
    """Use Attention or MultiHeadAttention, whichever does more."""

    group_query: Annotated[bool, "Use GroupQueryAttention without a cache too"] = False

    @rule(_ATTENTION, may_grow=True)
    def grouped(
        self, op: Builder, q: Value, k: Value, v: Value, mask: Value | None, scale: float, zero: int
    ) -> Value:
        """passwright.Attention(q, k, v, mask) → GroupQueryAttention(q, k, v, mask)"""
        # Older kernels are always causal, which changes the rows that padding masks entirely.
        need(self.group_query, "GroupQueryAttention is off; set ort.fuse_attention.group_query")
        heads, groups = static_size(q, 1), static_size(k, 1)
        need(groups < heads, "Attention's heads do not share their keys")
        need(shape(q)[2] == shape(k)[2], "GroupQueryAttention limits the batch if there is a cache")
        need(shape(q)[3] == shape(v)[3], "Attention's values have another head size")
        need(static_size(q, 3) % 8 == 0, "Attention's head size is not a multiple of 8")
        q, k, v = (merge_heads(op, each) for each in (q, k, v))
        sizes = op.Shape(q)
        length = op.Cast(op.Gather(sizes, 1), to=ir.DataType.INT32)
        last = op.Expand(op.Sub(length, 1), op.Gather(sizes, [0]))
        inputs = q, k, v, None, None, last, length, None, None, None, mask
        attrs: dict[str, Any] = {"num_heads": heads, "kv_num_heads": groups, "scale": scale}
        y, _, _ = op.call(ort.GroupQueryAttention, *inputs, causal=0, **attrs)
        return with_heads_apart(op, y, heads, hidden_rows(op, mask, zero))

    @rule(_ATTENTION, may_grow=True)
    def multi_head(
        self, op: Builder, q: Value, k: Value, v: Value, mask: Value | None, scale: float, zero: int
    ) -> Value:
        """passwright.Attention(q, k, v, mask) → MultiHeadAttention(q, k, v, mask)"""
        heads = static_size(q, 1)
        if (can_merge_heads(k) and can_merge_heads(v)) or shape(k) != shape(v):
            k, v = _merged_for(op, k, heads), _merged_for(op, v, heads)
        else:
            k, v = repeat_heads(op, k, heads), repeat_heads(op, v, heads)
        inputs = merge_heads(op, q), k, v, None, None, mask
        y = op.call(ort.MultiHeadAttention, *inputs, num_heads=heads, scale=scale)
        return with_heads_apart(op, y, heads, hidden_rows(op, mask, zero))

    @rule(
        f"""
        q = {projection("q")}
        k = {projection("k")}
        v = {projection("v")}
        com.microsoft.MultiHeadAttention(q, k, v, None, None, mask, num_heads=heads, scale=scale)
        """,
        rounds=True,
    )
    def projections(
        self,
        op: Builder,
        x: Value,
        wq: Const,
        wk: Const,
        wv: Const,
        bq: Const | None,
        bk: Const | None,
        bv: Const | None,
        mask: Value | None,
        heads: int,
        scale: float,
    ) -> Value:
        """MultiHeadAttention(x @ wq, x @ wk, x @ wv) → Attention(x, Concat(wq, wk, wv))"""
        need(
            rank(x) == 3 and wq.ndim == wk.ndim == wv.ndim == 2,
            "a projection's weights are not a matrix",
        )
        need_float32(x, "Attention")
        widths = [w.shape[1] for w in (wq, wk, wv)]
        weights, bias = op.Concat(wq, wk, wv, axis=1), joined_biases(op, [bq, bk, bv], widths)
        inputs = x, weights, bias, None, None, mask
        return op.call(
            ort.Attention, *inputs, num_heads=heads, scale=scale, qkv_hidden_sizes=widths
        )

    @rule(
        f"""
        q, k, v = Split({projection("")}, _, axis=axis, **_)
        com.microsoft.MultiHeadAttention(q, k, v, None, None, mask, num_heads=heads, scale=scale)
        """,
        rounds=True,
    )
    def joint_projection(
        self,
        op: Builder,
        x: Value,
        w: Const,
        b: Const | None,
        q: Value,
        k: Value,
        v: Value,
        axis: int,
        mask: Value | None,
        heads: int,
        scale: float,
    ) -> Value:
        """MultiHeadAttention(Split(x @ w + b)) → Attention(x, w, b)"""
        need(rank(x) == 3 and w.ndim == 2 and axis % 3 == 2, "Split does not cut the columns")
        need_float32(x, "Attention")
        widths = [static_size(each, 2) for each in (q, k, v)]
        need(sum(widths) == w.shape[1], "the projection has further parts")
        inputs = x, w, joined_biases(op, [b], [sum(widths)]), None, None, mask
        return op.call(
            ort.Attention, *inputs, num_heads=heads, scale=scale, qkv_hidden_sizes=widths
        )

    @rule(
        """
        com.microsoft.MultiHeadAttention(
            Add(q, bq), Add(k, bk), Add(v, bv), None, None, mask, num_heads=heads, scale=scale
        )
        """
    )
    def biases(
        self,
        op: Builder,
        q: Value,
        k: Value,
        v: Value,
        bq: Const,
        bk: Const,
        bv: Const,
        mask: Value | None,
        heads: int,
        scale: float,
    ) -> Value:
        """MultiHeadAttention(q + bq, k + bk, v + bv) → MultiHeadAttention(q, k, v, bias)"""
        need(
            rank(q) == rank(k) == rank(v) == 3,
            "an input of MultiHeadAttention does not have 3 axes",
        )
        bias = joined_biases(op, [bq, bk, bv], [static_size(each, 2) for each in (q, k, v)])
        return op.call(
            ort.MultiHeadAttention, q, k, v, bias, None, mask, num_heads=heads, scale=scale
        )


def _merged_for(op: Builder, x: Value, heads: int) -> Value:
    """Keys or values as `[batch, sequence, hidden]`, with one head for each of the queries'."""
    groups, size = static_size(x, 1), static_size(x, 3)
    if groups == heads:
        return merge_heads(op, x)
    columns = np.arange(groups * size, dtype=np.int64).reshape(groups, size)
    return op.Gather(merge_heads(op, x), columns.repeat(heads // groups, axis=0).ravel(), axis=2)


def joined_biases(
    op: Builder, biases: list[Const | None], widths: list[int], kind: Any = np.float32
) -> Value:
    need(
        all(b is None or b.shape == (width,) for b, width in zip(biases, widths)),
        "a projection's bias is not one value per column",
    )
    parts = [np.zeros(n, kind) if b is None else b.numpy() for b, n in zip(biases, widths)]
    return op.constant(np.concatenate(parts))


def hidden_rows(op: Builder, mask: Value | None, is_guarded: int) -> Value | None:
    """The queries that are to give zeros. The kernels give NaN for a row of -inf."""
    if mask is None or not is_guarded:
        return None
    return op.Less(op.ReduceMax(mask, [3]), np.finfo(dtype(mask)).min)


def with_heads_apart(op: Builder, y: Value, heads: int, hidden: Value | None) -> Value:
    if hidden is None:
        return split_heads(op, y, heads)
    if shape(hidden)[1] == 1:
        return split_heads(op, op.Where(op.Squeeze(hidden, [1]), 0.0, y), heads)
    return op.Where(hidden, 0.0, split_heads(op, y, heads))
