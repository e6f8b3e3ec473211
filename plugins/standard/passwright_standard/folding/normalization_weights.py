"""Scales and shifts, folded into those of the normalization before them."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, need, rank, rule, static_size
from passwright_standard._common.numerics import (
    Numbers,
    factor_of,
    narrow,
    need_summable,
    per_channel,
    scaled,
    term_of,
    wide,
)

_STEP = "(Mul | Div | Add | Sub)"


class FuseAffineIntoNormalization(
    RulePass, name="fuse_affine_into_normalization", stage="simplify", kind="fuse", improves="both"
):
    """Fold a constant factor or term into the scale and bias of the normalization before it."""

    @rule(
        f"""
        norm = (BatchNormalization | InstanceNormalization | GroupNormalization)(
            x, scale, bias, *statistics, **_
        )
        step = {_STEP}(norm, c)
        """,
        rounds=True,
    )
    def by_channel(
        self,
        op: Builder,
        step: ir.Node,
        norm: ir.Node,
        x: Value,
        scale: Const,
        bias: Const,
        statistics: list[Value],
        c: Const,
    ) -> Value:
        """BatchNormalization(x, s, b) * c + d → BatchNormalization(x, s * c, b * c + d)"""
        need(len(norm.outputs) == 1, f"{norm.op_type} has several results")
        need(scale.ndim == 1, f"{norm.op_type}'s scale is not a vector")
        if norm.op_type == "GroupNormalization":
            need(static_size(x, 1) == scale.size, "GroupNormalization has one scale for each group")
        numbers = per_channel(c, rank(x), scale.size)
        return op.remake(norm, x, *_followed_by(op, step, scale, bias, numbers), *statistics)

    @rule(
        f"""
        norm = (LayerNormalization | RMSNormalization)(x, scale, bias, **_)
        step = {_STEP}(norm, c)
        """,
        rounds=True,
    )
    def by_element(
        self,
        op: Builder,
        step: ir.Node,
        norm: ir.Node,
        x: Value,
        scale: Const,
        bias: Const | None,
        c: Const,
    ) -> Value:
        """LayerNormalization(x, s, b) * c + d → LayerNormalization(x, s * c, b * c + d)"""
        need(len(norm.outputs) == 1, f"{norm.op_type} has several results")
        has_bias = norm.op_type == "LayerNormalization"
        need(has_bias or step.op_type in ("Mul", "Div"), "RMSNormalization has no bias")
        need(bias is None or bias.shape == scale.shape, "the scale and the bias differ in shape")
        need(c.ndim <= rank(x), "the constant adds axes")
        is_alike = c.size == scale.size and c.shape[-scale.ndim :] == scale.shape
        need(c.size == 1 or is_alike, "the constant is not one value per normalized element")
        numbers = np.broadcast_to(wide(c).reshape(-1), scale.size).reshape(scale.shape)
        return op.remake(norm, x, *_followed_by(op, step, scale, bias, numbers))


def _followed_by(
    op: Builder, step: ir.Node, scale: Const, bias: Const | None, numbers: Numbers
) -> tuple[Value, Value | None]:
    """The scale and the bias that also do `step`, whose constant is `numbers`."""
    if step.op_type in ("Mul", "Div"):
        factor = factor_of(step, numbers)
        shift = None if bias is None else op.constant(narrow(wide(bias) * factor, bias))
        return scaled(op, scale, factor), shift
    term = term_of(step, numbers)
    if bias is not None:
        need_summable(wide(bias), term, ratio=1024)
        term = term + wide(bias)
    return scale.value, op.constant(narrow(term, scale))
