"""Experimental operators that ONNX has withdrawn, and that onnxruntime runs up to opset 9."""

from collections.abc import Callable

import numpy as np

from passwright import Builder, Value, dtype, need
from passwright_standard.opset.source import SourceNode

WITHDRAWN_IN = 10
_END = 2**63 - 1


def _required(old: SourceNode, *names: str) -> list[float]:
    for name in names:
        need(name in old.attrs, f"{old.op_type} lacks the attribute {name!r}")
    return [old.attrs[name] for name in names]


def affine(op: Builder, old: SourceNode) -> Value:
    """Affine(x) → alpha * x + beta"""
    alpha, beta = old.attrs.get("alpha", 1.0), old.attrs.get("beta", 0.0)
    return op.Add(op.Mul(old.inputs[0], alpha), beta)


def scale(op: Builder, old: SourceNode) -> Value:
    """Scale(x) → scale * x"""
    return op.Mul(old.inputs[0], old.attrs.get("scale", 1.0))


def image_scaler(op: Builder, old: SourceNode) -> Value:
    """ImageScaler(x) → scale * x + bias, with one bias for each channel"""
    y, bias = scale(op, old), old.attrs.get("bias")
    return op.Add(y, np.array(bias, dtype(y)).reshape(-1, 1, 1)) if bias else y


def scaled_tanh(op: Builder, old: SourceNode) -> Value:
    """ScaledTanh(x) → alpha * Tanh(beta * x)"""
    alpha, beta = _required(old, "alpha", "beta")
    return op.Mul(op.Tanh(op.Mul(old.inputs[0], beta)), alpha)


def parametric_softplus(op: Builder, old: SourceNode) -> Value:
    """ParametricSoftplus(x) → alpha * Softplus(beta * x)"""
    alpha, beta = _required(old, "alpha", "beta")
    return op.Mul(op.Softplus(op.Mul(old.inputs[0], beta)), alpha)


def crop(op: Builder, old: SourceNode) -> Value:
    """Crop(x) → Slice(x), inside the border or else of the height and width in `scale`"""
    border, sizes = old.attrs.get("border", ()), old.attrs.get("scale")
    need(len(border) == 4, "Crop's border does not have four numbers")
    left, top, right, bottom = border
    ends = [top + sizes[0], left + sizes[1]] if sizes else [-bottom or _END, -right or _END]
    return op.Slice(old.inputs[0], [top, left], ends, [2, 3])


def dynamic_slice(op: Builder, old: SourceNode) -> Value:
    """DynamicSlice(x, starts, ends, axes) → Slice(x, starts, ends, axes)"""
    return op.Slice(*old.inputs)


# These can be decomposed in their own opset, which gives the nodes after them types and shapes.
DECOMPOSITIONS: dict[str, Callable[..., Value]] = {
    "Affine": affine,
    "Crop": crop,
    "ImageScaler": image_scaler,
    "ParametricSoftplus": parametric_softplus,
    "Scale": scale,
    "ScaledTanh": scaled_tanh,
}
OPERATORS = frozenset({*DECOMPOSITIONS, "DynamicSlice", "GivenTensorFill", "GRUUnit"})
