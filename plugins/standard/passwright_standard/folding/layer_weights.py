"""Scales, biases and BatchNormalization, folded into the weights next to them."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, axis, need, rank, rule, shape
from passwright_standard._common.numerics import (
    MAX_SHIFT,
    Numbers,
    factor_of,
    narrow,
    need_summable,
    per_channel,
    reciprocal,
    scaled,
    term_of,
    wide,
)
from passwright_standard._common.recognized_forms import need_no_gelu
from passwright_standard.folding.tied_weights import may_be_tied

_TIED = "MatMul's weights are an embedding's, which is stored once"
_LAYER = "(Conv | ConvTranspose | Gemm)(x, w, b, **_)"


class _Fusion(RulePass, stage="simplify", kind="fuse", improves="both"):
    pass


def _channels(layer: ir.Node, w: Const) -> int:
    need(w.ndim >= 2, f"{layer.op_type}'s weights have fewer than two axes")
    if layer.op_type == "ConvTranspose":
        return w.shape[1] * layer.attributes.get_int("group", 1)
    return w.shape[0 if _by_rows(layer) else 1]


def _by_rows(layer: ir.Node) -> bool:
    """Whether each row of the weights makes one channel."""
    return layer.op_type == "Conv" or bool(layer.attributes.get_int("transB"))


def _followed_by(
    op: Builder,
    layer: ir.Node,
    x: Value,
    w: Const,
    b: Const | None,
    scale: Numbers | None,
    shift: Numbers | None,
) -> Value:
    """The layer, with `* scale + shift` on each channel of its result."""
    weights: Const | Value = w
    bias = None if b is None else wide(b) * layer.attributes.get_float("beta", 1.0)
    if scale is not None:
        if layer.op_type == "ConvTranspose":  # its weights are [in, out / group, ...]
            group = layer.attributes.get_int("group", 1)
            factor = scale.reshape(group, -1).repeat(w.shape[0] // group, axis=0)
        else:
            factor = scale.reshape((-1, 1) if _by_rows(layer) else (1, -1))
        weights = scaled(op, w, factor.reshape(factor.shape + (1,) * (w.ndim - 2)))
        bias = None if bias is None else bias * scale
    if shift is not None:
        need(w.dtype.kind == "f", "runtimes have Gemm only for floats")
        bias = shift if bias is None else bias + shift
    operands = x, weights, None if bias is None else narrow(bias, w)
    if layer.op_type == "MatMul":
        return op.Gemm(*operands)
    return op.remake(layer, *operands, beta=None)


class FuseBnIntoConv(_Fusion, name="fuse_bn_into_conv"):
    """Fold BatchNormalization into the Conv, ConvTranspose, Gemm or MatMul before it."""

    @rule(
        f"""
        layer = {_LAYER} | MatMul(x, w)
        bn = BatchNormalization(layer, gamma, beta, mean, variance, epsilon=epsilon, momentum=_)
        """,
        rounds=True,
    )
    def batch_norm(
        self,
        op: Builder,
        bn: ir.Node,
        layer: ir.Node,
        x: Value,
        w: Const,
        b: Const | None,
        gamma: Const,
        beta: Const,
        mean: Const,
        variance: Const,
        epsilon: float,
    ) -> Value:
        """BatchNormalization(Conv(x, w, b)) → Conv(x, w * scale, b * scale + shift)"""
        need(len(bn.outputs) == 1, "BatchNormalization is in training mode")
        need(
            layer.op_type != "MatMul" or rank(x) == w.ndim == 2,
            "the channels are not MatMul's columns",
        )
        sizes = {each.shape for each in (gamma, beta, mean, variance)}
        need(sizes == {(_channels(layer, w),)}, "BatchNormalization has not one value per channel")
        need((wide(variance) + epsilon > 0).all(), "a variance is not positive")
        scale = wide(gamma) / np.sqrt(wide(variance) + epsilon)
        return _followed_by(op, layer, x, w, b, scale, wide(beta) - wide(mean) * scale)


class FuseAddBiasIntoConv(_Fusion, name="fuse_add_bias_into_conv"):
    """Fold a term for each channel into the bias of the Conv, ConvTranspose or Gemm before it."""

    @rule(f"add = (Add | Sub)(layer := {_LAYER}, c)", rounds=True)
    def bias(
        self,
        op: Builder,
        add: ir.Node,
        layer: ir.Node,
        x: Value,
        w: Const,
        b: Const | None,
        c: Const,
    ) -> Value:
        """Conv(x, w, b) + c → Conv(x, w, b + c)"""
        shift = term_of(add, per_channel(c, w.ndim, _channels(layer, w)))
        if b is not None:
            need_summable(wide(b), shift, ratio=1024)
        return _followed_by(op, layer, x, w, b, None, shift)

    @rule("Add(Squeeze(layer := Conv(x, w, b, **_), axes), c)", rounds=True)
    def past_squeeze(
        self,
        op: Builder,
        layer: ir.Node,
        x: Value,
        w: Const,
        b: Const | None,
        axes: list[int],
        c: Const,
    ) -> Value:
        """Squeeze(Conv(x, w)) + c → Squeeze(Conv(x, w, c))"""
        need(axes and all(axis(w, each) > 1 for each in axes), "Squeeze moves the channels")
        shift = per_channel(c, w.ndim - len(axes), w.shape[0])
        need(b is None, "Conv has a bias")
        return op.Squeeze(_followed_by(op, layer, x, w, None, None, shift), axes)


class FuseMulIntoConv(_Fusion, name="fuse_mul_into_conv"):
    """Fold a factor for each channel into the Conv, ConvTranspose, Gemm or MatMul before it."""

    @rule(f"mul = (Mul | Div)(layer := {_LAYER}, c)", rounds=True)
    def layer(
        self,
        op: Builder,
        mul: ir.Node,
        layer: ir.Node,
        x: Value,
        w: Const,
        b: Const | None,
        c: Const,
    ) -> Value:
        """Conv(x, w, b) * c → Conv(x, w * c, b * c)"""
        scale = factor_of(mul, per_channel(c, w.ndim, _channels(layer, w)))
        return _followed_by(op, layer, x, w, b, scale, None)

    @rule("mul = (Mul | Div)(MatMul(x, w) | (add := (Add | Sub)(MatMul(x, w), b)), c)", rounds=True)
    def matmul(
        self,
        op: Builder,
        mul: ir.Node,
        add: ir.Node | None,
        x: Value,
        w: Const,
        b: Const | None,
        c: Const,
    ) -> Value:
        """(MatMul(x, w) + b) * c → MatMul(x, w * c) + b * c"""
        need(w.ndim == 2 and c.size in (1, w.shape[1]), "the factor is not one value per column")
        need(
            c.ndim == 0 or (c.size == c.shape[-1] and c.ndim <= rank(x)), "the factor is not a row"
        )
        need(not may_be_tied(w), _TIED)
        scale = factor_of(mul, wide(c).reshape(-1))
        product: Value = op.MatMul(x, scaled(op, w, scale))
        if add is None or b is None:
            return product
        return op.Add(product, narrow(term_of(add, wide(b)) * scale, b))


class FuseAffineBeforeConv(_Fusion, name="fuse_affine_before_conv"):
    """Fold a scale, and where no padding sees it a shift, into the Conv or MatMul after it."""

    @rule("conv = Conv(mul := (Mul | Div)(x, c), w, b, **_)", rounds=True)
    def scale(
        self,
        op: Builder,
        conv: ir.Node,
        mul: ir.Node,
        x: Value,
        c: Const,
        w: Const,
        b: Value | None,
    ) -> Value:
        """Conv(x * c, w) → Conv(x, w * c)"""
        need_no_gelu(x)
        factor = factor_of(mul, _per_input(conv, x, w, c))
        return op.remake(conv, x, scaled(op, w, factor), b)

    @rule("conv = Conv(Add(x, c), w, b, pads=pads, auto_pad='NOTSET', **_)", rounds=True)
    def shift(
        self,
        op: Builder,
        conv: ir.Node,
        x: Value,
        c: Const,
        w: Const,
        b: Const | None,
        pads: list[int] | None,
    ) -> Value:
        """Conv(x + c, w, b) → Conv(x, w, b + sum(w * c))"""
        need(not any(pads or ()), "Conv's padding would not be shifted")
        shift = _per_input(conv, x, w, c)
        need(np.abs(shift).max(initial=0) <= MAX_SHIFT, "a large shift would cancel in the sums")
        moved = (wide(w) * shift).reshape(w.shape[0], -1).sum(axis=1)
        return op.remake(conv, x, w, narrow(moved if b is None else moved + wide(b), w))

    @rule("conv = Conv(Add(Mul(x, a), c), w, b, **_)", rounds=True)
    def scale_past_shift(
        self, op: Builder, conv: ir.Node, x: Value, a: Const, c: Const, w: Const, b: Value | None
    ) -> Value:
        """Conv(x * a + c, w) → Conv(x + c / a, w * a)"""
        factor = _per_input(conv, x, w, a)
        shifted = op.Add(x, narrow(wide(c) * reciprocal(wide(a)), c))
        return op.remake(conv, shifted, scaled(op, w, factor), b)

    @rule("MatMul(mul := (Mul | Div)(x, c), w)", rounds=True)
    def scale_matmul(self, op: Builder, mul: ir.Node, x: Value, c: Const, w: Const) -> Value:
        """MatMul(x * c, w) → MatMul(x, w * c)"""
        need_no_gelu(x)
        need(
            c.ndim == 0 and w.dtype.itemsize >= 4, "the factor is not one number of full precision"
        )
        need(not may_be_tied(w), _TIED)
        return op.MatMul(x, scaled(op, w, factor_of(mul, wide(c))))


def _per_input(conv: ir.Node, x: Value, w: Const, c: Const) -> Numbers:
    """A constant for each input channel, laid out to broadcast against the weights."""
    need(w.dtype.itemsize >= 4, "half precision may overflow without the scale")
    need(w.ndim > 2, "Conv's weights have no spatial axis")
    group = conv.attributes.get_int("group", 1)
    channels = w.shape[1] * group
    need(
        rank(x) == w.ndim and (c.size == 1 or shape(x)[1] == channels),
        "the constant widens the input",
    )
    by_group = per_channel(c, w.ndim, channels).reshape(group, -1)
    by_row = by_group if group == 1 else by_group.repeat(w.shape[0] // group, axis=0)
    return by_row.reshape(by_row.shape + (1,) * (w.ndim - 2))
