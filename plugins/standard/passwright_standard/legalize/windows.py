"""Convolutions and pools along one axis, as those of an image with a single row."""

from typing import Any

import onnx_ir as ir

from passwright import Builder, Value, need, rank, rule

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


DECOMPOSITIONS = [convolution_1d, pool_1d]
