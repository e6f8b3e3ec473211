"""Normalizations and Gelu, where the pipeline writes no standard operator for them."""

from typing import Any

from passwright import Builder, Const, Value, need, rank, rule, shape
from passwright_standard.fusion.activations import GELU, GELU_TANH, ROUNDING, need_single_or_half
from passwright_standard.fusion.normalization import LAYER_NORM, RMS_NORM, normalized_shape
from passwright_standard.transformers.operators import Gelu, LayerNormalization, RMSNormalization
from passwright_standard.transformers.recognition import Recognition


def _need_last_axis(x: Value, axes: list[int], epsilon: Const) -> None:
    need(len(normalized_shape(x, axes, epsilon)) == 1, "ReduceMean is over several axes")


def _row(op: Builder, x: Value, c: Const) -> Value:
    fits = c.ndim <= rank(x) and c.shape[-1:] == shape(x)[-1:] == (c.size,)
    need(fits, "the scale or the bias is not one value per feature")
    return op.Reshape(c, [c.size]) if c.ndim > 1 else c.value


class RecognizeLayerNormalization(Recognition, name="recognize_layer_normalization"):
    """Before opset 17, make `passwright::LayerNormalization` for another pass to fuse."""

    @rule(LAYER_NORM, rounds=True)
    def normalize(self, op: Builder, x: Value, axes: list[int], epsilon: Const) -> Value:
        """(x - mean) / Sqrt(variance + epsilon) → passwright.LayerNormalization(x)"""
        need(not op.has("LayerNormalization"), "the opset has the standard LayerNormalization")
        _need_last_axis(x, axes, epsilon)
        return op.call(LayerNormalization, x, epsilon=epsilon.item())

    @rule("Mul(passwright.LayerNormalization(x, **attrs), scale)")
    def scale(self, op: Builder, x: Value, scale: Const, attrs: dict[str, Any]) -> Value:
        """LayerNormalization(x) * scale → LayerNormalization(x, scale)"""
        return op.call(LayerNormalization, x, _row(op, x, scale), **attrs)

    @rule("Add(passwright.LayerNormalization(x, scale, **attrs), bias)")
    def bias(
        self, op: Builder, x: Value, scale: Value | None, bias: Const, attrs: dict[str, Any]
    ) -> Value:
        """LayerNormalization(x, scale) + bias → LayerNormalization(x, scale, bias)"""
        return op.call(LayerNormalization, x, scale, _row(op, x, bias), **attrs)


class RecognizeRmsNormalization(
    Recognition, name="recognize_rms_normalization", after=["recognize_layer_normalization"]
):
    """Make `passwright::RMSNormalization` for another pass to fuse."""

    @rule(RMS_NORM, rounds=True)
    def normalize(self, op: Builder, x: Value, axes: list[int], epsilon: Const) -> Value:
        """x / Sqrt(ReduceMean(x²) + epsilon) → passwright.RMSNormalization(x)"""
        _need_last_axis(x, axes, epsilon)
        return op.call(RMSNormalization, x, epsilon=epsilon.item())

    @rule("Mul(passwright.RMSNormalization(x, **attrs), scale)")
    def scale(self, op: Builder, x: Value, scale: Const, attrs: dict[str, Any]) -> Value:
        """RMSNormalization(x) * scale → RMSNormalization(x, scale)"""
        return op.call(RMSNormalization, x, _row(op, x, scale), **attrs)


class RecognizeGelu(Recognition, name="recognize_gelu"):
    """Before opset 20, make `passwright::Gelu` for another pass to fuse."""

    @rule(f"{GELU} | (by_tanh := {GELU_TANH})", tolerance=ROUNDING, rounds=True)
    def gelu(self, op: Builder, x: Value, by_tanh: Value | None) -> Value:
        """x * 0.5 * (Erf(x / √2) + 1), or its approximation by Tanh → passwright.Gelu(x)"""
        need(not op.has("Gelu"), "the opset has the standard Gelu")
        need_single_or_half(x)
        return op.call(Gelu, x, approximate="tanh" if by_tanh else "none")
