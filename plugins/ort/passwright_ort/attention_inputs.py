"""What GroupQueryAttention can take over from the nodes before it."""

from typing import Any

import onnx_ir as ir

from passwright import Builder, Const, Value, need, rank, rule, static_size
from passwright_ort.attention import joined_biases, projection
from passwright_ort.fusion import Fusion

_QUERY_SEQLENS = 6  # among the inputs from the bias on


def _rotated(name: str) -> str:
    return (
        f"com.microsoft.RotaryEmbedding({name}, positions, cos, sin, "
        f"num_heads={name}_heads, rotary_embedding_dim=_)"
    )


class FuseAttentionInputs(
    Fusion,
    name="ort.fuse_attention_inputs",
    after=["ort.fuse_cached_attention", "ort.update_cache_in_place"],
):
    """Rotate inside GroupQueryAttention, and give it its three projections as one product."""

    @rule(
        f"""
        node = com.microsoft.GroupQueryAttention(
            {_rotated("q")}, {_rotated("k")}, v, past_k, past_v, lengths, total, None, None, None,
            *others, num_heads=q_heads, kv_num_heads=k_heads, scale=_, causal=1
        )
        """,
        may_grow=True,
    )
    def rotation(
        self,
        op: Builder,
        node: ir.Node,
        q: Value,
        k: Value,
        v: Value,
        past_k: Value,
        past_v: Value,
        lengths: Value,
        total: Value,
        positions: Value,
        cos: Value,
        sin: Value,
        q_heads: int,
        others: list[Value | None],
    ) -> Any:
        """GroupQueryAttention(RotaryEmbedding(q), RotaryEmbedding(k)) → the same, with do_rotary"""
        # Otherwise the kernel counts a prompt's positions itself, which is wrong after padding.
        need(len(others) > _QUERY_SEQLENS, "GroupQueryAttention has no query_seqlens")
        is_aligned = static_size(q, 2) // q_heads % 16 == 0 and static_size(cos, 1) % 8 == 0
        need(is_aligned, "the head size or the rotated part is not a multiple of 16")
        if rank(positions) == 1:
            new = op.Cast(op.Gather(others[_QUERY_SEQLENS], 0), to=ir.DataType.INT64)
            row = op.Add(op.Range(0, new, 1), positions)
            positions = op.Expand(row, op.Concat(op.Shape(lengths), [1], axis=0))
        # The kernel wants a row for each of all positions, although it reads only the new ones'.
        rows = op.Unsqueeze(op.Cast(total, to=ir.DataType.INT64), [0])
        tables = (op.Pad(each, op.Concat([0, 0], rows, [0], axis=0)) for each in (cos, sin))
        given = q, k, v, past_k, past_v, lengths, total, *tables, positions, *others
        return op.remake(node, *given, do_rotary=1)

    @rule(
        f"""
        node = com.microsoft.GroupQueryAttention(
            {projection("q")}, {projection("k")}, {projection("v")}, past_k, *others,
            num_heads=_, kv_num_heads=_, scale=_, causal=_, do_rotary=_
        )
        """,
        rounds=True,
    )
    def projections(
        self,
        op: Builder,
        node: ir.Node,
        x: Value,
        wq: Const,
        wk: Const,
        wv: Const,
        bq: Const | None,
        bk: Const | None,
        bv: Const | None,
        past_k: Value,
        others: list[Value | None],
    ) -> Any:
        """GroupQueryAttention(x @ wq, x @ wk, x @ wv) → GroupQueryAttention(x @ all three)"""
        need(wq.ndim == wk.ndim == wv.ndim == 2, "a projection's weights are not a matrix")
        packed = op.MatMul(x, op.Concat(wq, wk, wv, axis=1))
        if bq or bk or bv:
            widths = [w.shape[1] for w in (wq, wk, wv)]
            packed = op.Add(packed, joined_biases(op, [bq, bk, bv], widths, wq.dtype))
        return op.remake(node, packed, None, None, past_k, *others)
