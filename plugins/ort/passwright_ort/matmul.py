"""Products, with what surrounds them."""

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Trait,
    Value,
    at_least,
    const,
    dtype,
    is_scalar,
    need,
    rank,
    rule,
    shape,
    traits,
)
from passwright_ort import operators as ort
from passwright_ort.fusion import Fusion, need_float32

Attrs = dict[str, Any]
_PRODUCT = "(MatMul | com.microsoft.FusedMatMul)"


class FuseMatmul(
    Fusion, name="ort.fuse_matmul", after=["recognize_attention", "ort.fuse_attention"]
):
    """Use FusedMatMul for a product with a transposed operand or a scale."""

    @rule(f"{_PRODUCT}(Transpose(a, perm=perm), b, **attrs)")
    def first(self, op: Builder, a: Value, b: Value, perm: list[int], attrs: Attrs) -> Value:
        """Transpose(a) @ b → FusedMatMul(a, b, transA=1)"""
        return _fused(op, a, b, _toggled(attrs, "transA", perm))

    @rule(f"{_PRODUCT}(a, Transpose(b, perm=perm), **attrs)")
    def second(self, op: Builder, a: Value, b: Value, perm: list[int], attrs: Attrs) -> Value:
        """a @ Transpose(b) → FusedMatMul(a, b, transB=1)"""
        return _fused(op, a, b, _toggled(attrs, "transB", perm))

    @rule(f"node = (Mul | Div)(product := {_PRODUCT}(a, b, **attrs), c)", rounds=True)
    def scale(
        self,
        op: Builder,
        node: ir.Node,
        product: Value,
        a: Value,
        b: Value,
        c: Const,
        attrs: Attrs,
    ) -> Value:
        """(a @ b) * c → FusedMatMul(a, b, alpha=c)"""
        need(is_scalar(c, product), "MatMul's factor is not one number")
        need(1e-15 < abs(c.item()) < 1e15, "MatMul's factor is extreme")
        factor = c.item() if node.op_type == "Mul" else 1 / c.item()
        return _fused(op, a, b, attrs | {"alpha": attrs.get("alpha", 1.0) * factor})


def _toggled(attrs: Attrs, flag: str, perm: list[int]) -> Attrs:
    need(perm == ort.last_two_swapped(len(perm)), "Transpose does not swap just the last two axes")
    return attrs | {flag: 1 - attrs.get(flag, 0)}


def _fused(op: Builder, a: Value, b: Value, attrs: Attrs) -> Value:
    need_float32(a, "FusedMatMul")
    need(attrs.keys() <= {"alpha", "transA", "transB"}, "FusedMatMul already transposes batch axes")
    need(min(rank(a), rank(b)) >= 2, "an operand of MatMul is a vector")
    need(not const(a) and not const(b), "an operand of MatMul is constant, and is folded instead")
    # Before release 1.32, the kernel leaves its result unwritten if there is nothing to sum.
    inner = shape(a)[-2 if attrs.get("transA") else -1], shape(b)[-1 if attrs.get("transB") else -2]
    need(any(at_least(size, 1) for size in inner), "MatMul's inner axis may be empty")
    sources = [each.producer() for each in (a, b)]
    need(
        not any(node and Trait.DEQUANTIZES in traits(node) for node in sources),
        "backends expect a quantized MatMul as it is",
    )
    return op.call(ort.FusedMatMul, a, b, **attrs)


class FuseIntegerMatmul(Fusion, name="ort.fuse_integer_matmul"):
    """Use MatMulIntegerToFloat for a dynamically quantized product, with its scales and bias."""

    @rule("Mul(Cast(MatMulInteger(a, w, a_zero, w_zero), to=1), Mul(a_scale, w_scale))")
    def scaled(
        self,
        op: Builder,
        a: Value,
        w: Const,
        a_zero: Value,
        w_zero: Const,
        a_scale: Value,
        w_scale: Const,
    ) -> Value:
        """Cast(MatMulInteger(a, w)) * (a_scale * w_scale) → MatMulIntegerToFloat(a, w, ...)"""
        need(w.ndim == 2 and rank(a) >= 2, "MatMulInteger's weights are not a matrix")
        need(dtype(a) == np.uint8, "MatMulInteger's activations are signed")
        need(
            shape(a_scale) == shape(a_zero) == (), "MatMulInteger's activations have several scales"
        )
        need(
            w_scale.shape == w_zero.shape and w_scale.shape in ((), w.shape[1:]),
            "MatMulInteger's weights have neither one scale nor one per column",
        )
        return op.call(ort.MatMulIntegerToFloat, a, w, a_scale, w_scale, a_zero, w_zero)

    @rule("Add(com.microsoft.MatMulIntegerToFloat(a, w, a_scale, w_scale, a_zero, w_zero), bias)")
    def bias(
        self,
        op: Builder,
        a: Value,
        w: Const,
        a_scale: Value,
        w_scale: Value,
        a_zero: Value,
        w_zero: Value,
        bias: Const,
    ) -> Value:
        """MatMulIntegerToFloat(a, w, ...) + bias → MatMulIntegerToFloat(a, w, ..., bias)"""
        need(
            w.ndim == 2 and bias.shape == w.shape[1:],
            "the product's bias is not one value per column",
        )
        return op.call(ort.MatMulIntegerToFloat, a, w, a_scale, w_scale, a_zero, w_zero, bias)
