"""Convolutions and pools, in the forms that more targets run."""

import math
from typing import Any

import onnx_ir as ir

from passwright import Builder, Value, need, rank, rule, shape, static_size
from passwright_standard.legalize.many_axes import permuted
from passwright_standard.legalize.operands import reshaped, static_shape

# What each attribute says of the added axis.
_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


def _with_row(attrs: dict[str, Any]) -> dict[str, Any]:
    changed = {name: [first, *attrs[name]] for name, first in _NEUTRAL.items() if name in attrs}
    if "pads" in attrs:
        before, after = attrs["pads"]
        changed["pads"] = [0, before, 0, after]
    return changed


@rule("node, = (Conv | ConvTranspose)(x, w, b, **attrs)")
def convolution_1d(
    op: Builder, node: ir.Node, x: Value, w: Value, b: Value | None, attrs: dict[str, Any]
) -> Value:
    """a 1-D Conv or ConvTranspose → Squeeze(the 2-D one of Unsqueeze(x))"""
    need(rank(w) == 3, f"{node.op_type} is not 1-D")
    need(len(attrs.get("output_shape", [0])) == 1, "output_shape lists more than the spatial axis")
    image = op.remake(node, op.Unsqueeze(x, [2]), op.Unsqueeze(w, [2]), b, **_with_row(attrs))
    return op.Squeeze(image, [2])


@rule("node, = (MaxPool | AveragePool | LpPool)(x, **attrs)")
def pool_1d(op: Builder, node: ir.Node, x: Value, attrs: dict[str, Any]) -> Value:
    """a 1-D MaxPool, AveragePool or LpPool → Squeeze(the 2-D one of Unsqueeze(x))"""
    need(len(attrs["kernel_shape"]) == 1, f"{node.op_type} is not 1-D")
    return op.Squeeze(op.remake(node, op.Unsqueeze(x, [2]), **_with_row(attrs)), [2])


@rule("y = Conv(x, w, b, strides=strides, kernel_shape=_, pads=pads, auto_pad=padding)")
def patches(
    op: Builder,
    x: Value,
    y: Value,
    w: Value,
    b: Value | None,
    strides: list[int] | None,
    pads: list[int] | None,
    padding: str,
) -> Value:
    """Conv(x, w) → MatMul(the patches of x, w), if they lie side by side"""
    filters, channels, *kernel = static_shape(w)
    need(kernel == (strides or [1] * len(kernel)), "Conv's strides differ from its kernel's sizes")
    need(padding in ("NOTSET", "VALID") and not any(pads or ()), "Conv pads its input")
    batch, sizes = shape(x)[0], []
    for along, width in enumerate(kernel, 2):
        count, rest = divmod(static_size(x, along), width)
        x = op.Slice(x, [0], [count * width], [along]) if rest else x
        sizes += [count, width]
    places = range(2, 2 + len(sizes), 2)
    order = [0, *places, 1, *(place + 1 for place in places)]
    depth = channels * math.prod(kernel)
    rows = permuted(op, x, [batch, channels, *sizes], order)
    rows = reshaped(op, rows, [batch, math.prod(sizes[::2]), depth])
    product = op.MatMul(rows, op.Transpose(reshaped(op, w, [filters, depth]), perm=[1, 0]))
    product = product if b is None else op.Add(product, b)
    return reshaped(op, op.Transpose(product, perm=[0, 2, 1]), shape(y))


DECOMPOSITIONS = [convolution_1d, pool_1d, patches]
