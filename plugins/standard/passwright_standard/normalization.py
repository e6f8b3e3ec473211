"""Normalizations that exporters spell out."""

import math

import numpy as np

from passwright import Builder, Const, RulePass, Value, dtype, need, rank, rule, shape
from passwright_standard.noops import is_uniform

_SQUARE = "(Pow({0}, 2) | Mul({0}, {0}))"
_DIVIDED = "(Div({0}, Sqrt(spread)) | Mul({0}, Pow(spread, -0.5)))"

LAYER_NORM = f"""
centred = Sub(x, ReduceMean(x, axes))
spread = Add(ReduceMean({_SQUARE.format("centred")}, axes), epsilon)
{_DIVIDED.format("centred")}
"""
RMS_NORM = f"""
spread = Add(ReduceMean({_SQUARE.format("x")}, axes), epsilon)
{_DIVIDED.format("x")}
"""


def normalized_shape(x: Value, axes: list[int], epsilon: Const) -> tuple[int, ...]:
    """The sizes of the trailing axes that are normalized."""
    need(axes and rank(x), "it does not name its axes")
    trailing = range(rank(x) - len(axes), rank(x))
    need(
        sorted(axis % rank(x) for axis in axes) == list(trailing), "the axes are not the last ones"
    )
    need(epsilon.size == 1 and epsilon.ndim <= rank(x), "epsilon is not one number")
    need(epsilon.item() > 0, "epsilon is not positive")
    need(dtype(x) in (np.float32, np.float16), "the fused operator computes in single precision")
    sizes = tuple(size for size in shape(x)[-len(axes) :] if isinstance(size, int) and size)
    need(len(sizes) == len(axes), "the normalized size is not fixed")
    return sizes


def ones(op: Builder, sizes: tuple[int, ...], like: Value) -> Value:
    """A scale that does nothing. It takes no room, and mostly a real one replaces it."""
    return op.ConstantOfShape(list(sizes), value=np.ones(1, dtype(like)))


def fitted(op: Builder, x: Value, scale: Value, c: Const) -> Value:
    """A constant in the shape of the operator's `scale`."""
    sizes = shape(scale)
    need(c.ndim <= rank(x) and dtype(scale) == c.dtype, "the constant adds axes")
    need(
        c.size == math.prod(sizes) and c.shape[-len(sizes) :] == sizes,
        "it is not one value per element",
    )
    return op.Reshape(c, list(sizes)) if c.ndim > len(sizes) else c.value


class FuseLayerNormalization(
    RulePass, name="fuse_layer_normalization", stage="simplify", kind="fuse", improves="both"
):
    """Recognize LayerNormalization, from opset 17, with the scale and bias that follow it."""

    @rule(LAYER_NORM)
    def normalize(self, op: Builder, x: Value, axes: list[int], epsilon: Const) -> Value:
        need(op.has("LayerNormalization"), f"opset {op.opset} has no LayerNormalization")
        sizes = normalized_shape(x, axes, epsilon)
        return op.LayerNormalization(x, ones(op, sizes, x), axis=-len(axes), epsilon=epsilon.item())

    @rule("Mul(LayerNormalization(x, one, **attrs), scale)")
    def scale(
        self, op: Builder, x: Value, one: Value, scale: Const, attrs: dict[str, object]
    ) -> Value:
        need(is_uniform(one, 1), "it has a scale already")
        return op.LayerNormalization(x, fitted(op, x, one, scale), **attrs)

    @rule("Add(LayerNormalization(x, scale, **attrs), bias)")
    def bias(
        self, op: Builder, x: Value, scale: Value, bias: Const, attrs: dict[str, object]
    ) -> Value:
        return op.LayerNormalization(x, scale, fitted(op, x, scale, bias), **attrs)


class FuseRmsNormalization(
    RulePass, name="fuse_rms_normalization", stage="simplify", kind="fuse", improves="both"
):
    """Recognize RMSNormalization, from opset 23, with the scale that follows it."""

    @rule(RMS_NORM)
    def normalize(self, op: Builder, x: Value, axes: list[int], epsilon: Const) -> Value:
        need(op.has("RMSNormalization"), f"opset {op.opset} has no RMSNormalization")
        sizes = normalized_shape(x, axes, epsilon)
        return op.RMSNormalization(x, ones(op, sizes, x), axis=-len(axes), epsilon=epsilon.item())

    @rule("Mul(RMSNormalization(x, one, **attrs), scale)")
    def scale(
        self, op: Builder, x: Value, one: Value, scale: Const, attrs: dict[str, object]
    ) -> Value:
        need(is_uniform(one, 1), "it has a scale already")
        return op.RMSNormalization(x, fitted(op, x, one, scale), **attrs)
