"""Attention and rotary embeddings."""

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, need, rank, rule, shape
from passwright_ort import operators as ort
from passwright_ort.layout import fixed_size, merged, need_single, repeated, split, was_split


class FuseRotaryEmbedding(
    RulePass,
    name="ort.fuse_rotary_embedding",
    needs=["recognize_rotary_embedding"],
    kind="fuse",
    improves="both",
):
    """Use ONNX Runtime's RotaryEmbedding."""

    @rule("passwright.RotaryEmbedding(x, cos, sin)", may_grow=True)
    def rotary(self, op: Builder, x: Value, cos: Value, sin: Value) -> Value:
        heads, half = fixed_size(x, 1), fixed_size(cos, 2)
        need(fixed_size(x, 3) % 2 == 0, "the head size is odd")
        # The kernel looks angles up by position, so the model's own rows serve as its table.
        positions: Any = [0]
        if shape(cos)[0] != 1:
            sizes = op.Gather(op.Shape(cos), [0, 1])
            positions = op.Reshape(op.Range(0, op.ReduceProd(sizes, keepdims=0), 1), sizes)
        tables = op.Reshape(cos, [-1, half]), op.Reshape(sin, [-1, half])
        attrs: dict[str, Any] = {"num_heads": heads, "rotary_embedding_dim": 2 * half}
        if not was_split(x):
            return op.call(ort.RotaryEmbedding, x, positions, *tables, **attrs)
        y = op.call(ort.RotaryEmbedding, merged(op, x), positions, *tables, **attrs)
        return split(op, y, heads)


def _projection(name: str) -> str:
    return f"(MatMul(x, w{name}) | Add(MatMul(x, w{name}), b{name}))"


class FuseAttention(
    RulePass,
    name="ort.fuse_attention",
    needs=["recognize_attention"],
    after=["ort.fuse_rotary_embedding"],
    kind="fuse",
    improves="both",
):
    """Use Attention, MultiHeadAttention or GroupQueryAttention, whichever does the most."""

    _ATTENTION = "passwright.Attention(q, k, v, mask, scale=scale, zero_masked_rows=zero)"

    @rule(_ATTENTION, may_grow=True)
    def grouped(
        self, op: Builder, q: Value, k: Value, v: Value, mask: Value | None, scale: float, zero: int
    ) -> Value:
        heads, shared = fixed_size(q, 1), fixed_size(k, 1)
        need(shared < heads, "no heads share their keys")
        need(shape(q)[2] == shape(k)[2], "with a past, the kernel limits the batch")
        need(shape(q)[3] == shape(v)[3], "values have another head size")
        need(fixed_size(q, 3) % 8 == 0, "the head size is not a multiple of 8")
        q, k, v = (merged(op, each) for each in (q, k, v))
        sizes = op.Shape(q)
        length = op.Cast(op.Gather(sizes, 1), to=ir.DataType.INT32)
        last = op.Expand(op.Sub(length, 1), op.Gather(sizes, [0]))
        y, _, _ = op.call(
            ort.GroupQueryAttention, q, k, v, None, None, last, length, None, None, None, mask,
            num_heads=heads, kv_num_heads=shared, scale=scale, causal=0,
        )  # fmt: skip
        return _finished(op, y, heads, mask if zero else None)

    @rule(_ATTENTION, may_grow=True)
    def multi_head(
        self, op: Builder, q: Value, k: Value, v: Value, mask: Value | None, scale: float, zero: int
    ) -> Value:
        heads = fixed_size(q, 1)
        k, v = repeated(op, k, heads), repeated(op, v, heads)
        if (was_split(k) and was_split(v)) or shape(k) != shape(v):
            k, v = merged(op, k), merged(op, v)
        y = op.call(
            ort.MultiHeadAttention, merged(op, q), k, v, None, None, mask,
            num_heads=heads, scale=scale,
        )  # fmt: skip
        return _finished(op, y, heads, mask if zero else None)

    @rule(
        f"""
        q = {_projection("q")}
        k = {_projection("k")}
        v = {_projection("v")}
        com.microsoft.MultiHeadAttention(q, k, v, None, None, mask, num_heads=heads, scale=scale)
        """
    )
    def projections(
        self, op: Builder, x: Value, wq: Const, wk: Const, wv: Const, bq: Const | None,
        bk: Const | None, bv: Const | None, mask: Value | None, heads: int, scale: float,
    ) -> Value:  # fmt: skip
        need(rank(x) == 3 and wq.ndim == wk.ndim == wv.ndim == 2, "the weights are not matrices")
        need_single(x)
        widths = [w.shape[1] for w in (wq, wk, wv)]
        return op.call(
            ort.Attention, x, op.Concat(wq, wk, wv, axis=1), _joined(op, [bq, bk, bv], widths),
            None, None, mask, num_heads=heads, scale=scale, qkv_hidden_sizes=widths,
        )  # fmt: skip

    @rule(
        f"""
        q, k, v = Split({_projection("")}, _, axis=axis, **_)
        com.microsoft.MultiHeadAttention(q, k, v, None, None, mask, num_heads=heads, scale=scale)
        """
    )
    def joint_projection(
        self, op: Builder, x: Value, w: Const, b: Const | None, q: Value, k: Value, v: Value,
        axis: int, mask: Value | None, heads: int, scale: float,
    ) -> Value:  # fmt: skip
        need(rank(x) == 3 and w.ndim == 2 and axis % 3 == 2, "it does not split the columns")
        need_single(x)
        widths = [fixed_size(each, 2) for each in (q, k, v)]
        need(sum(widths) == w.shape[1], "the projection has further parts")
        return op.call(
            ort.Attention, x, w, _joined(op, [b], [sum(widths)]), None, None, mask,
            num_heads=heads, scale=scale, qkv_hidden_sizes=widths,
        )  # fmt: skip

    @rule(
        """
        com.microsoft.MultiHeadAttention(
            Add(q, bq), Add(k, bk), Add(v, bv), None, None, mask, num_heads=heads, scale=scale
        )
        """
    )
    def biases(
        self, op: Builder, q: Value, k: Value, v: Value, bq: Const, bk: Const, bv: Const,
        mask: Value | None, heads: int, scale: float,
    ) -> Value:  # fmt: skip
        need(rank(q) == rank(k) == rank(v) == 3, "the keys have their heads apart")
        bias = _joined(op, [bq, bk, bv], [fixed_size(each, 2) for each in (q, k, v)])
        return op.call(
            ort.MultiHeadAttention, q, k, v, bias, None, mask, num_heads=heads, scale=scale
        )


def _joined(op: Builder, biases: list[Const | None], widths: list[int]) -> Value:
    need(
        all(b is None or b.shape == (width,) for b, width in zip(biases, widths)),
        "a bias is not one value per column",
    )
    parts = [np.zeros(n, np.float32) if b is None else b.numpy() for b, n in zip(biases, widths)]
    return op.constant(np.concatenate(parts))


def _finished(op: Builder, y: Value, heads: int, zeroing: Value | None) -> Value:
    """The heads apart. The kernels give NaN for a row of -inf, where `zeroing` asks for zeros."""
    if zeroing is None:
        return split(op, y, heads)
    is_masked = op.Less(op.ReduceMax(zeroing, [3]), np.finfo(np.float32).min)
    if shape(zeroing)[1] == 1:
        return split(op, op.Where(op.Squeeze(is_masked, [1]), 0.0, y), heads)
    return op.Where(is_masked, 0.0, split(op, y, heads))
