"""What takes the place of the nodes that WebGPU gets wrong, or leaves to the CPU."""

import numpy as np
from onnx_ir import Node

from passwright import (
    Builder,
    Const,
    Value,
    attr,
    const,
    inputs,
    need,
    rank,
    rule,
    shape,
    static_size,
)
from passwright_webgpu import faults
from passwright_webgpu.faults import BIAS, operand

_EXTRA = 4  # features for each head: one vector of the kernels


@rule("node = Conv(x, w, b, **_)")
def convolution_in_fours(op: Builder, node: Node, x: Value, w: Value, b: Value | None) -> Value:
    """Conv(x, w) → Conv(Pad(x), Pad(w)), with channels of zeros up to a multiple of 4"""
    need(faults.has_bad_channels(node), "Conv's channels are not the problem")
    pads = [0] * (2 * rank(w))
    pads[rank(w) + 1] = -static_size(w, 1) % 4
    return op.remake(node, op.Pad(x, pads), op.Pad(w, pads), b)


@rule(
    """
    com.microsoft.Attention(
        x, w, b, None, None, mask, num_heads=heads, scale=scale, qkv_hidden_sizes=widths
    )
    """
)
def projections_apart(
    op: Builder,
    x: Value,
    w: Value,
    b: Value,
    mask: Value,
    heads: int,
    scale: float | None,
    widths: list[int] | None,
) -> Value:
    """Attention(x, w, b, mask) → MultiHeadAttention(Split(x @ w), b, mask)"""
    widths = widths or [static_size(w, 1) // 3] * 3
    parts = op.Split(op.MatMul(x, w), widths, axis=2, outputs=3)
    name = "com.microsoft::MultiHeadAttention"
    return op.call(name, *parts, b, None, mask, num_heads=heads, scale=scale)


@rule("node = com.microsoft.MultiHeadAttention(x, *_, **_)")
def bias_for_each_head(op: Builder, node: Node, x: Value) -> Value:
    """MultiHeadAttention(mask) → MultiHeadAttention(Expand(mask, [batch, heads, 1, 1]))"""
    bias, (batch, heads) = operand(node, BIAS), faults.full_bias_shape(node)
    need(bias is not None and shape(bias)[:2] != (batch, heads), "the bias is not the problem")
    assert bias is not None
    if shape(bias)[0] == batch or isinstance(batch, int):
        sizes = op.constant([batch if isinstance(batch, int) else 1, heads, 1, 1])
    else:
        sizes = op.Concat(op.Gather(op.Shape(x), [0]), [heads, 1, 1], axis=0)
    operands = list(inputs(node))
    operands[BIAS] = op.Expand(bias, sizes)
    return op.remake(node, *operands)


@rule("node = com.microsoft.Attention(x, w, b, *rest, **_)")
def wider_queries(
    op: Builder, node: Node, x: Value, w: Const, b: Const, rest: list[Value | None]
) -> Value:
    """Attention(x, w) → Attention(x, w with zeros after each head of the queries and keys)"""
    size, heads = _flash_head_size(node), attr(node, "num_heads")

    def widened(weights: Const) -> Value:
        rows = list(weights.shape[:-1])
        of_scores, of_values = op.Split(
            weights, [2 * heads * size, heads * size], axis=-1, outputs=2
        )
        by_head = op.Reshape(of_scores, [-1, size])
        return op.Concat(
            op.Reshape(op.Pad(by_head, [0, 0, 0, _EXTRA]), [*rows, -1]), of_values, axis=-1
        )

    widths = [heads * (size + _EXTRA), heads * (size + _EXTRA), heads * size]
    scale = attr(node, "scale") or size**-0.5
    return op.remake(node, x, widened(w), widened(b), *rest, qkv_hidden_sizes=widths, scale=scale)


@rule("node = com.microsoft.MultiHeadAttention(q, k, v, *_, **_)")
def wider_values(op: Builder, node: Node, q: Value, k: Value, v: Value) -> Value:
    """MultiHeadAttention(q, k, v) → Gather(MultiHeadAttention(q, k, v with longer heads))"""
    size, heads = _flash_head_size(node), attr(node, "num_heads")
    starts = np.arange(heads)[:, None]
    repeated = (starts * size + np.arange(size + _EXTRA) % size).ravel()
    v = op.Pad(v, [0] * 7 + [_EXTRA]) if rank(v) == 4 else _columns(op, v, repeated)
    if (bias := operand(node, 3)) is not None:
        bias = op.Gather(
            bias, np.concatenate([np.arange(2 * heads * size), 2 * heads * size + repeated])
        )
    y = op.remake(node, q, k, v, bias, *inputs(node)[4:])
    return op.Gather(y, (starts * (size + _EXTRA) + np.arange(size)).ravel(), axis=2)


@rule("node = (com.microsoft.Attention | com.microsoft.MultiHeadAttention)(x, *_, **_)")
def scaled_queries(op: Builder, node: Node, x: Value) -> Value:
    """Attention(q, k, v, scale=s) → Attention(q * s, k, v, scale=1)"""
    need(not faults.has_plain_scale(node), "the scale is not the problem")
    scale, heads = attr(node, "scale"), attr(node, "num_heads")
    of_queries, of_values = (heads * size for size in faults.head_sizes(node))
    factors = [scale] * of_queries + [1.0] * (of_queries + of_values)
    operands = list(inputs(node))
    for place in (1, 2) if node.op_type == "Attention" else (0, 3):
        if (value := operand(node, place)) is not None:
            operands[place] = op.Mul(value, factors if place else scale)
    return op.remake(node, *operands, scale=1.0)


def _flash_head_size(node: Node) -> int:
    """The flash kernel is used only if the heads of queries and of values are equally long."""
    need(faults.takes_flash_kernel(node), "the flash kernel is not the problem")
    need(len(node.outputs) == 1, f"{node.op_type} updates a cache")
    return faults.head_sizes(node)[0]


def _columns(op: Builder, x: Value, columns: np.ndarray) -> Value:
    """One Gather, also where another has repeated the heads that several queries share."""
    source = x.producer()
    if source is not None and source.op_type == "Gather" and attr(source, "axis") == 2:
        data, earlier = inputs(source)
        if (known := const(earlier)) and known.ndim == 1:
            return op.Gather(data, known.numpy()[columns], axis=2)
    return op.Gather(x, columns, axis=2)


@rule("GatherElements(table, indices, axis=along)")
def row_lookup(op: Builder, table: Const, indices: Value, along: int) -> Value:
    """GatherElements(a single row, indices) → Gather(that row, indices)"""
    need(table.size == table.shape[along], "GatherElements' table has several rows")
    return op.Gather(op.Reshape(table, [-1]), indices)


DECOMPOSITIONS = [
    row_lookup,
    convolution_in_fours,
    wider_queries,
    scaled_queries,
    projections_apart,
    bias_for_each_head,
    wider_values,
]
