"""The forms of scaled dot-product attention."""

import math
from typing import Annotated

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Trait,
    Value,
    assume,
    axis,
    const,
    dtype,
    fact,
    is_scalar,
    need,
    rank,
    rule,
    shape,
    static_size,
    traits,
)
from passwright_standard._common.sizes import size_of
from passwright_standard._common.views import VIEW
from passwright_standard.transformers.operators import Attention
from passwright_standard.transformers.recognition import Recognition, need_float32

_ABSORBING = -1e38  # adding a score to this leaves it as it is, so filling with it is adding it
_NOT_REPEATED = "Expand does not repeat heads"


# It repeats, since repeated heads show only once the Transposes of the keys have cancelled.
class RecognizeAttention(Recognition, name="recognize_attention", repeats=True):
    """Turn attention into `passwright::Attention`, for another pass to fuse."""

    float16: Annotated[bool, "Also attention in float16, if it has a key/value cache"] = False

    # Code written for `bmm` has batch and heads as one axis, and parts them only for the mask.
    @rule(
        """
        product = MatMul(q, turned)
        scaled = product | (Mul | Div)(product, _)
        biased = scaled | Add(scaled, bias)
        unmasked = biased | (apart := Reshape(biased, _, **_))
        filled = unmasked | Where(keep, unmasked, fill) | Where(drop, fill, unmasked)
        scores = filled | Add(filled, mask)
        softmax = Softmax(scores | Reshape(scores, _, **_), axis=softmax_axis)
        guarded = softmax | (guard := Where(IsNaN(softmax), 0, softmax))
        weights = guarded | Reshape(guarded, _, **_)
        MatMul(weights, v)
        """,
        may_grow=True,  # by the sizes that a mask is expanded to
        rounds=True,
    )
    def attention(
        self,
        op: Builder,
        q: Value,
        turned: Value,
        v: Value,
        product: Value,
        scaled: Value,
        bias: Value | None,
        biased: Value,
        apart: Value | None,
        keep: Value | None,
        drop: Value | None,
        fill: float | None,
        mask: Value | None,
        scores: Value,
        softmax: Value,
        softmax_axis: int,
        guard: Value | None,
        weights: Value,
    ) -> Value:
        """Softmax(scale * q @ kᵀ + mask) @ v → passwright.Attention(q, k, v, mask)"""
        need(axis(softmax, softmax_axis) == rank(softmax) - 1, "the Softmax is not over the keys")
        keeps_rows = shape(softmax)[-1:] == shape(scores)[-1:] == shape(weights)[-1:]
        need(keeps_rows, "a Reshape regroups the rows of the Softmax")
        need_float32(q, "the attention")
        _check_shapes(q, turned, v, weights)
        q, turned, scale = _with_one_scale(q, turned, product, scaled)
        if apart is None:
            need(shape(scores) == shape(weights), "the mask may widen the queries")
        else:
            need(shape(biased) == shape(weights), "the bias may widen the queries")
            parts_heads = (
                rank(q) == 3 and rank(apart) == 4 and shape(apart)[2:] == shape(biased)[1:]
            )
            need(parts_heads, "Reshape does more than part the scores' batch and heads")
            need(shape(scores) == shape(apart), "the mask may widen the queries")
            if bias is not None and rank(bias) == 3 and shape(bias)[0] != 1:
                need(shape(bias)[0] == shape(q)[0], "the bias may broadcast over the heads")
                bias = _regrouped(op, bias, [-1, static_size(apart, 1)])
            q, turned, v = (_regrouped(op, x, [-1, static_size(apart, 1)]) for x in (q, turned, v))
        if fill is not None:
            need(fill <= _ABSORBING, "Where sets masked scores to a number that still counts")
            kept = op.constant(0.0) if bias is None else bias
            bias = op.Where(drop, fill, kept) if keep is None else op.Where(keep, kept, fill)
        if bias is not None:
            mask = bias if mask is None else op.Add(bias, mask)
        y = _attention(op, q, turned, v, mask, scale, is_guarded=guard is not None)
        return y if apart is None else _regrouped(op, y, [-1])

    @rule(
        """
        product = MatMul(q, turned)
        scaled = product | (Mul | Div)(product, _)
        scores = Add(scaled | Cast(scaled, to=FLOAT), mask)
        softmax = Softmax(scores | Cast(scores, to=FLOAT), axis=softmax_axis)
        guarded = softmax | (guard := Where(IsNaN(softmax), 0, softmax))
        weights = guarded | Cast(guarded, to=FLOAT16)
        y = MatMul(weights, Cast(v, to=FLOAT) | v)
        """,
        may_grow=True,
        rounds=True,
    )
    def half_precision(
        self,
        op: Builder,
        q: Value,
        turned: Value,
        v: Value,
        product: Value,
        scaled: Value,
        mask: Value,
        softmax_axis: int,
        guard: Value | None,
        weights: Value,
        y: Value,
    ) -> Value:
        """Softmax(scale * q @ kᵀ + mask) @ v, with Casts → passwright.Attention in float16"""
        need(dtype(q) == dtype(v) == np.float16, "the attention is not in float16")
        need(self.float16 and _is_appended_to(v), "attention in float16 needs a target and a cache")
        need(rank(q) == 4 and softmax_axis in (3, -1), "the Softmax is not over the keys")
        _check_shapes(q, turned, v, weights)
        q, turned, scale = _with_one_scale(q, turned, product, scaled)
        if dtype(mask) != np.float16:
            mask = _in_float16(op, mask)
        result = _attention(op, q, turned, v, mask, scale, is_guarded=guard is not None)
        return result if dtype(y) == np.float16 else op.Cast(result, to=dtype(y))

    # PyTorch's newer exporter transposes the keys with batch and heads as one axis.
    @rule(
        f"""
        wide_k = Expand(few_k := Unsqueeze(own_k, _) | _, _)
        wide_v = Expand(few_v := Unsqueeze(own_v, _) | _, _)
        flat = {VIEW}(wide_k, *_, **_)
        k = flat | Transpose({VIEW}(Transpose(flat, perm=[0, 2, 1]), *_, **_), perm=[0, 1, 3, 2])
        v = {VIEW}(wide_v, *_, **_)
        node = (Attention | passwright.Attention)(q, k, v, mask, **_)
        """,
        shared=True,
    )
    def repeated_heads(
        self,
        op: Builder,
        q: Value,
        k: Value,
        v: Value,
        mask: Value | None,
        flat: Value,
        wide_k: Value,
        wide_v: Value,
        few_k: Value,
        few_v: Value,
        own_k: Value | None,
        own_v: Value | None,
        node: ir.Node,
    ) -> Value:
        """Attention(q, Reshape(Expand(k)), Reshape(Expand(v))) → Attention(q, k, v)"""
        need(shape(flat)[-2:] == shape(k)[2:], "a Reshape regroups the keys")
        for few, wide, x in (few_k, wide_k, k), (few_v, wide_v, v):
            need(rank(wide) == 5, _NOT_REPEATED)
            batch, heads, times, *rest = shape(wide)
            need(shape(few) == (batch, heads, 1, *rest), _NOT_REPEATED)
            need(shape(x) == (batch, heads * times, *rest), _NOT_REPEATED)
        need(static_size(few_k, 1) == static_size(few_v, 1), "keys and values repeat differently")
        if not node.domain:
            need(len(node.outputs) == 1, "Attention also returns its keys")
            # Before release 1.25, onnxruntime counts the heads of a mask as those of the keys.
            need(mask is None or shape(mask)[-3:-2] in ((), (1,)), "Attention's mask is per head")
        k, v = _squeezed(op, few_k, own_k), _squeezed(op, few_v, own_v)
        return op.remake(node, q, k, v, mask, **({} if node.domain else {"kv_num_heads": None}))


def _squeezed(op: Builder, few: Value, source: Value | None) -> Value:
    """Without axis 2. Fusions look at where keys come from, so an Unsqueeze cancels at once."""
    is_undone = source is not None and shape(source) == shape(few)[:2] + shape(few)[3:]
    return source if source and is_undone else op.Squeeze(few, [2])


def lower_bound(mask: Value) -> float:
    """A bound that no element is under."""
    if (found := const(mask)) is not None:
        return min(float(block.min(initial=math.inf)) for block in found.blocks())
    span = fact(mask).span
    return -math.inf if span is None else span[0]


def _attention(
    op: Builder,
    q: Value,
    turned: Value,
    v: Value,
    mask: Value | None,
    scale: float,
    *,
    is_guarded: bool,
) -> Value:
    assume("attention scores are finite before masking")
    assume("attention has no empty batch or sequence")
    zero_rows = is_guarded and mask is not None and lower_bound(mask) == -math.inf
    if mask is not None:
        mask = _full_mask(op, mask, q, turned)
    if is_headless := rank(q) == 3:
        q, turned, v = (op.Unsqueeze(each, [1]) for each in (q, turned, v))
    k = op.Transpose(turned, perm=[0, 1, 3, 2])
    y = op.call(Attention, q, k, v, mask, scale=scale, zero_masked_rows=int(zero_rows))
    return op.Squeeze(y, [1]) if is_headless else y


def _regrouped(op: Builder, x: Value, leading: list[int]) -> Value:
    """`x` with other axes in front of its last two."""
    sizes = (size_of(op, x, index) for index in range(rank(x))[-2:])
    return op.Reshape(x, op.Concat(leading, *sizes, axis=0))


def _check_shapes(q: Value, turned: Value, v: Value, weights: Value) -> None:
    ndim = rank(weights)
    has_axes = ndim in (3, 4) and rank(q) == rank(turned) == rank(v) == ndim
    need(has_axes, "the MatMuls' operands do not all have 3 axes, or all 4")
    need(shape(q)[0] == shape(turned)[0] == shape(v)[0], "MatMul may broadcast the batch")
    need(shape(weights)[:-1] == shape(q)[:-1], "the mask or the keys may widen the queries")
    need(shape(turned)[-1] in (shape(weights)[-1], shape(v)[-2]), "the mask may widen the keys")
    has_sizes = all(isinstance(size, int) and size for size in (shape(q)[-1], shape(v)[-1]))
    need(has_sizes, "the head size of the queries or the values is not fixed")
    if ndim == 4:
        heads = static_size(turned, 1)
        agree = heads == shape(v)[1] and heads in (1, static_size(q, 1))
        need(agree, "queries, keys and values have different numbers of heads")


def _with_one_scale(
    q: Value, turned: Value, product: Value, scaled: Value
) -> tuple[Value, Value, float]:
    source, factor = _unscaled(scaled)
    need(source is product, "the scores are not scaled by one number")
    (q, of_q), (turned, of_k) = _unscaled(q), _unscaled(turned)
    scale = factor * of_q * of_k
    need(1e-30 < scale < 1e30, "the scores' scale is extreme or not positive")
    return q, turned, scale


def _is_appended_to(values: Value | None) -> bool:
    while values is not None and (node := values.producer()) is not None:
        if node.op_type == "Concat":
            return True
        values = node.inputs[0] if Trait.MOVES_DATA in traits(node) else None
    return False


def _in_float16(op: Builder, mask: Value) -> Value:
    """Only -inf may become -inf, or a row that was averaged would give NaN."""
    node = mask.producer()
    if node is not None and node.op_type == "Where" and all(map(const, node.inputs[1:])):
        condition, *numbers = filter(None, node.inputs)  # fusions then still see the condition
        return op.Where(condition, *(_in_float16(op, each) for each in numbers))
    least = float(np.finfo(np.float16).min)
    limited = op.Where(op.Equal(mask, -math.inf), mask, op.Max(mask, least))
    return op.Cast(limited, to=ir.DataType.FLOAT16)


def _unscaled(x: Value) -> tuple[Value, float]:
    """A value and a number whose product is `x`."""
    node = x.producer()
    if node is None or node.domain or node.op_type not in ("Mul", "Div"):
        return x, 1.0
    first, second = node.inputs
    orders = [(first, second), (second, first)] if node.op_type == "Mul" else [(first, second)]
    for other, operand in orders:
        number = const(operand)
        if other is not None and number and is_scalar(number, other) and number.item():
            return other, number.item() if node.op_type == "Mul" else 1 / number.item()
    return x, 1.0


def _full_mask(op: Builder, mask: Value, q: Value, turned: Value) -> Value:
    """Kernels broadcast a mask only over batch and heads."""
    if missing := rank(q) - rank(mask):
        mask = op.Unsqueeze(mask, list(range(missing)))
    if rank(q) == 3:
        mask = op.Unsqueeze(mask, [1])
    # A size that is 1 on some runs and full on others is fine for batch and heads.
    if shape(mask)[2:] == (shape(q)[-2], shape(turned)[-1]):
        return mask
    sizes = size_of(op, q, rank(q) - 2), size_of(op, turned, rank(q) - 1)
    return op.Expand(mask, op.Concat([1, 1], *sizes, axis=0))
