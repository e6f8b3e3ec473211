"""Normalizations that exporters decompose."""

import numpy as np

from passwright import (
    Builder,
    Const,
    RulePass,
    Value,
    axis,
    const,
    dtype,
    is_scalar,
    need,
    rank,
    rule,
    shape,
)
from passwright_standard._common.numerics import is_uniform

Attrs = dict[str, object]
_SQUARE = "(Pow({0}, 2) | Mul({0}, {0}))"
_DIVIDED = "(Div({0}, Sqrt(spread)) | Mul({0}, Pow(spread, -0.5)))"

LAYER_NORM = f"""
centred = Sub(x, ReduceMean(x, axes, noop_with_empty_axes=_))
spread = Add(ReduceMean({_SQUARE.format("centred")}, axes, noop_with_empty_axes=_), epsilon)
{_DIVIDED.format("centred")}
"""
RMS_NORM = f"""
spread = Add(ReduceMean({_SQUARE.format("x")}, axes, noop_with_empty_axes=_), epsilon)
{_DIVIDED.format("x")}
"""


def normalized_shape(x: Value, axes: list[int], epsilon: Const) -> tuple[int, ...]:
    """The sizes of the trailing axes that are normalized."""
    need(axes and rank(x), "ReduceMean does not name its axes")
    trailing = range(rank(x) - len(axes), rank(x))
    need(
        sorted(axis(x, each) for each in axes) == list(trailing),
        "ReduceMean's axes are not the last ones",
    )
    need(is_scalar(epsilon, x), "epsilon is not one number")
    need(epsilon.item() > 0, "epsilon is not positive")
    need(dtype(x) in (np.float32, np.float16), "the fused operator computes in single precision")
    sizes = tuple(size for size in shape(x)[-len(axes) :] if isinstance(size, int) and size)
    need(len(sizes) == len(axes), "the normalized size is not fixed")
    return sizes


def _fitted(op: Builder, x: Value, scale: Value, operand: Value) -> Value:
    """An operand in the shape of the operator's `scale`."""
    sizes = shape(scale)
    need(rank(operand) <= rank(x) and dtype(scale) == dtype(operand), "the operand adds axes")
    added = rank(operand) - len(sizes)
    need(
        shape(operand) == (1,) * added + sizes,
        "the operand is not one value per normalized element",
    )
    need(not added or const(operand), "the operand would need a Reshape")
    return op.Reshape(operand, list(sizes)) if added else operand


def _unscaled(op: Builder, name: str, x: Value, axes: list[int], epsilon: Const) -> Value:
    """The operator with a scale that does nothing and takes no room. Mostly a real one follows."""
    need(op.has(name), f"opset {op.opset} has no {name}")
    sizes = normalized_shape(x, axes, epsilon)
    ones = op.ConstantOfShape(list(sizes), value=np.ones(1, dtype(x)))
    return getattr(op, name)(x, ones, axis=-len(axes), epsilon=epsilon.item())


def _scaled(op: Builder, name: str, x: Value, ones: Value, scale: Value, attrs: Attrs) -> Value:
    need(is_uniform(ones, 1), f"{name} has a scale already")
    return getattr(op, name)(x, _fitted(op, x, ones, scale), **attrs)


class FuseLayerNormalization(
    RulePass, name="fuse_layer_normalization", stage="simplify", kind="fuse", improves="both"
):
    """Recognize LayerNormalization, from opset 17, with the scale and bias that follow it."""

    @rule(LAYER_NORM, rounds=True)
    def normalize(self, op: Builder, x: Value, axes: list[int], epsilon: Const) -> Value:
        """(x - mean) / Sqrt(variance + epsilon) → LayerNormalization(x, ones)"""
        return _unscaled(op, "LayerNormalization", x, axes, epsilon)

    @rule("Mul(LayerNormalization(x, ones, **attrs), scale)", rounds=True)
    def scale(self, op: Builder, x: Value, ones: Value, scale: Value, attrs: Attrs) -> Value:
        """LayerNormalization(x, ones) * scale → LayerNormalization(x, scale)"""
        return _scaled(op, "LayerNormalization", x, ones, scale, attrs)

    @rule("Add(LayerNormalization(x, scale, **attrs), bias)", rounds=True)
    def bias(self, op: Builder, x: Value, scale: Value, bias: Value, attrs: Attrs) -> Value:
        """LayerNormalization(x, scale) + bias → LayerNormalization(x, scale, bias)"""
        return op.LayerNormalization(x, scale, _fitted(op, x, scale, bias), **attrs)


class FuseRmsNormalization(
    RulePass,
    name="fuse_rms_normalization",
    stage="simplify",
    after=["fuse_layer_normalization"],  # whose pattern contains this one
    kind="fuse",
    improves="both",
):
    """Recognize RMSNormalization, from opset 23, with the scale that follows it.

    `--opset` turns it on. It is not a default: MNN and OpenCV 4 do not load the operator.
    """

    @rule(RMS_NORM, rounds=True)
    def normalize(self, op: Builder, x: Value, axes: list[int], epsilon: Const) -> Value:
        """x / Sqrt(ReduceMean(x^2) + epsilon) → RMSNormalization(x, ones)"""
        return _unscaled(op, "RMSNormalization", x, axes, epsilon)

    @rule("Mul(RMSNormalization(x, ones, **attrs), scale)", rounds=True)
    def scale(self, op: Builder, x: Value, ones: Value, scale: Value, attrs: Attrs) -> Value:
        """RMSNormalization(x, ones) * scale → RMSNormalization(x, scale)"""
        return _scaled(op, "RMSNormalization", x, ones, scale, attrs)
