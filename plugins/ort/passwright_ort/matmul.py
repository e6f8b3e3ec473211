"""Products, with what surrounds them."""

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, const, dtype, need, rank, rule, shape
from passwright_ort import operators as ort
from passwright_ort.layout import need_single

Attrs = dict[str, Any]
_PRODUCT = "(MatMul | com.microsoft.FusedMatMul)"


class FuseMatmul(
    RulePass,
    name="ort.fuse_matmul",
    after=["recognize_attention", "ort.fuse_attention"],
    kind="fuse",
    improves="both",
):
    """Use FusedMatMul for a product with a transposed operand or a scale."""

    @rule(f"{_PRODUCT}(Transpose(a, perm=perm), b, **attrs)")
    def first(self, op: Builder, a: Value, b: Value, perm: list[int], attrs: Attrs) -> Value:
        return _fused(op, a, b, _toggled(attrs, "transA", perm))

    @rule(f"{_PRODUCT}(a, Transpose(b, perm=perm), **attrs)")
    def second(self, op: Builder, a: Value, b: Value, perm: list[int], attrs: Attrs) -> Value:
        return _fused(op, a, b, _toggled(attrs, "transB", perm))

    @rule(f"node = (Mul | Div)(product := {_PRODUCT}(a, b, **attrs), c)")
    def scale(
        self, op: Builder, node: ir.Node, product: Value, a: Value, b: Value, c: Const,
        attrs: Attrs,
    ) -> Value:  # fmt: skip
        need(c.size == 1 and c.ndim <= rank(product), "the factor is not one number")
        need(1e-15 < abs(c.item()) < 1e15, "the factor is extreme")
        factor = c.item() if node.op_type == "Mul" else 1 / c.item()
        return _fused(op, a, b, attrs | {"alpha": attrs.get("alpha", 1.0) * factor})


def _toggled(attrs: Attrs, flag: str, perm: list[int]) -> Attrs:
    need(perm == ort.last_two_swapped(len(perm)), "it does not swap just the last two axes")
    return attrs | {flag: 1 - attrs.get(flag, 0)}


def _fused(op: Builder, a: Value, b: Value, attrs: Attrs) -> Value:
    need_single(a)
    need(attrs.keys() <= {"alpha", "transA", "transB"}, "it transposes batch axes")
    need(min(rank(a), rank(b)) >= 2, "an operand is a vector")
    need(not const(a) and not const(b), "it is for the weights to take")
    sources = [each.producer() for each in (a, b)]
    need(
        not any(node and node.op_type == "DequantizeLinear" for node in sources),
        "backends expect a quantized MatMul as it is",
    )
    return op.call(ort.FusedMatMul, a, b, **attrs)


class FuseIntegerMatmul(RulePass, name="ort.fuse_integer_matmul", kind="fuse", improves="both"):
    """Use MatMulIntegerToFloat for a dynamically quantized product, with its scales and bias."""

    @rule("Mul(Cast(MatMulInteger(a, w, a_zero, w_zero), to=1), Mul(a_scale, w_scale))")
    def scaled(
        self, op: Builder, a: Value, w: Const, a_zero: Value, w_zero: Const, a_scale: Value,
        w_scale: Const,
    ) -> Value:  # fmt: skip
        need(w.ndim == 2 and rank(a) >= 2, "the weights are not a matrix")
        need(dtype(a) == np.uint8, "the activations are signed")
        need(shape(a_scale) == shape(a_zero) == (), "the activations have several scales")
        need(
            w_scale.shape == w_zero.shape and w_scale.shape in ((), w.shape[1:]),
            "the weights' scale is not one number, or one per column",
        )
        return op.call(ort.MatMulIntegerToFloat, a, w, a_scale, w_scale, a_zero, w_zero)

    @rule("Add(com.microsoft.MatMulIntegerToFloat(a, w, a_scale, w_scale, a_zero, w_zero), bias)")
    def bias(
        self, op: Builder, a: Value, w: Const, a_scale: Value, w_scale: Value, a_zero: Value,
        w_zero: Value, bias: Const,
    ) -> Value:  # fmt: skip
        need(w.ndim == 2 and bias.shape == w.shape[1:], "the bias is not one value per column")
        return op.call(ort.MatMulIntegerToFloat, a, w, a_scale, w_scale, a_zero, w_zero, bias)
