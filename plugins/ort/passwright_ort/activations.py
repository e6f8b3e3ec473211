"""Gelu and its relatives."""

from passwright import Builder, Const, Value, is_scalar, need, rank, rule, shape
from passwright_ort import operators as ort
from passwright_ort.fusion import Fusion, need_float32


class FuseGelu(Fusion, name="ort.fuse_gelu", needs=["recognize_gelu"]):
    """Use BiasGelu or FastGelu, with the bias before it, or else ONNX Runtime's Gelu."""

    @rule("(Gelu | passwright.Gelu)(Add(x, bias), approximate=approximate)")
    def with_bias(self, op: Builder, x: Value, bias: Const, approximate: str) -> Value:
        """Gelu(x + bias) → BiasGelu(x, bias) or FastGelu(x, bias)"""
        need_float32(x, "BiasGelu")
        is_row = rank(x) and bias.shape == shape(x)[-1:]
        need(is_row, "Gelu's bias is not exactly one value per feature")
        return op.call(ort.FastGelu if approximate == "tanh" else ort.BiasGelu, x, bias)

    @rule("passwright.Gelu(x, approximate=approximate)")
    def alone(self, op: Builder, x: Value, approximate: str) -> Value:
        """passwright.Gelu(x) → com.microsoft.Gelu(x) or FastGelu(x)"""
        need_float32(x, "Gelu")
        need(rank(x), "Gelu's kernel takes no scalar")
        return op.call(ort.FastGelu if approximate == "tanh" else ort.Gelu, x)


class FuseQuickGelu(Fusion, name="ort.fuse_quick_gelu"):
    """Use QuickGelu for `x * sigmoid(alpha * x)`, which includes SiLU."""

    @rule("Mul(x, Sigmoid(x | Mul(x, alpha)))", rounds=True)
    def quick_gelu(self, op: Builder, x: Value, alpha: Const | None) -> Value:
        """x * Sigmoid(alpha * x) → QuickGelu(x)"""
        need_float32(x, "QuickGelu")
        need(alpha is None or is_scalar(alpha, x), "QuickGelu's alpha is not one number")
        return op.call(ort.QuickGelu, x, alpha=1.0 if alpha is None else alpha.item())
