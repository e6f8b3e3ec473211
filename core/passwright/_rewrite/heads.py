"""Between `[batch, heads, sequence, features]` and the `[batch, sequence, hidden]` of kernels.

The `simplify` stage cancels these against a model's own Reshapes and Transposes.
"""

from __future__ import annotations

import onnx_ir as ir

from passwright._rewrite.builder import Builder
from passwright._rewrite.queries import shape, static_size

_SWAP = [0, 2, 1, 3]


def split_heads(op: Builder, x: ir.Value, heads: int) -> ir.Value:
    """`[batch, sequence, hidden]` as `[batch, heads, sequence, features]`."""
    grouped = op.Reshape(x, [0, 0, heads, static_size(x, 2) // heads])
    result: ir.Value = op.Transpose(grouped, perm=_SWAP)
    return result


def merge_heads(op: Builder, x: ir.Value) -> ir.Value:
    """`[batch, heads, sequence, features]` as `[batch, sequence, hidden]`."""
    swapped = op.Transpose(x, perm=_SWAP)
    result: ir.Value = op.Reshape(swapped, [0, 0, static_size(x, 1) * static_size(x, 3)])
    return result


def can_merge_heads(x: ir.Value) -> bool:
    """Whether `merge_heads` would cost no Transpose, because one that the model has cancels it."""
    node = x.producer()
    return shape(x)[1] == 1 or (node is not None and node.op_type == "Transpose")


def repeat_heads(op: Builder, x: ir.Value, heads: int) -> ir.Value:
    """Grouped keys or values, with one head for each of the queries' `heads`."""
    groups = static_size(x, 1)
    if groups == heads:
        return x
    result: ir.Value = op.Gather(x, [head * groups // heads for head in range(heads)], axis=1)
    return result
