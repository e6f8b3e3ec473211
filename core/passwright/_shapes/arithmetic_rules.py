"""Shape rules for operators that compute, and the arithmetic on sizes that some of them do."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from passwright._ir.canonical_ops import REDUCTIONS
from passwright._shapes import dims
from passwright._shapes.dims import Dim
from passwright._shapes.facts import MAX_CONTENT, numbers
from passwright._shapes.rule_context import (
    PartialFact,
    RuleContext,
    RuleTable,
    Undetermined,
    axis_in,
)

BOOL = ir.DataType.BOOL
RULES = RuleTable()


@RULES.infers("""Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh CumSum
    Elu Erf Exp
    Floor Gelu HardSigmoid HardSwish Hardmax InstanceNormalization LRN LeakyRelu Log LogSoftmax
    LpNormalization Mish PRelu Reciprocal Relu Round ScatterElements ScatterND Selu Sigmoid Sign
    Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Trilu
    RotaryEmbedding""")
def _same(context: RuleContext) -> PartialFact:
    return PartialFact(context.dtype, context.fact().shape)


@RULES.infers("Attention")
def _attention(context: RuleContext) -> PartialFact:
    if len(context.form.node.outputs) > 1:
        raise Undetermined
    query, width = context.shape(), context.shape(2)[-1]
    if len(query) == 3:
        width = dims.floordiv(width, context.attr("kv_num_heads")) * context.attr("q_num_heads")
    return PartialFact(context.dtype, [*query[:-1], width])


@RULES.infers("BatchNormalization LayerNormalization")
def _normalization(context: RuleContext) -> PartialFact:
    if len(context.form.node.outputs) > 1:
        raise Undetermined
    return PartialFact(context.dtype, context.fact().shape)


@RULES.infers("Identity")
def _identity(context: RuleContext) -> PartialFact:
    return PartialFact(*context.fact()[:3])


@RULES.infers("IsNaN IsInf")
def _test(context: RuleContext) -> PartialFact:
    return PartialFact(BOOL, context.fact().shape)


@RULES.infers("Cast CastLike")
def _cast(context: RuleContext) -> PartialFact:
    dtype = ir.DataType(context.attr("to")) if context.form.op == "Cast" else context.fact(1).dtype
    _, shape, content, _ = context.fact()
    if content is not None and dtype == BOOL:
        return PartialFact(dtype, shape, [_not(_equal(each, 0)) for each in content])
    return PartialFact(dtype, shape, content)


def broadcast(context: RuleContext, shapes: Sequence[Sequence[Dim] | None]) -> list[Dim] | None:
    result: list[Dim] = []
    for shape in shapes:
        if shape is None:
            return None
        result[:0] = [1] * (len(shape) - len(result))
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            other = result[axis]
            if other == 1 or other is dim:
                result[axis] = dim
            elif dim != 1 and dim != other:
                if isinstance(dim, int) and isinstance(other, int):
                    raise Undetermined
                result[axis] = size = dims.broadcast(other, dim)
                if cap := dims.cap_of(dim, size) or dims.cap_of(other, size):
                    context.require(cap - size, 0)
    return result


def _at_least(a: Dim, b: Dim) -> int | None:
    return 1 if dims.at_least(a, b) else 0 if dims.at_least(b, a + 1) else None


def _equal(a: Dim, b: Dim) -> int | None:
    return 1 if a == b else 0 if dims.at_least(a, b + 1) or dims.at_least(b, a + 1) else None


def _not(a: Dim | None) -> Dim | None:
    return None if a is None else 1 - a


def _divide(a: Dim, b: Dim) -> Dim | None:
    """Div rounds toward zero, which is down only for what is not negative."""
    if dims.at_least(a, 0) and dims.at_least(b, 1):
        return dims.floordiv(a, b)
    return dims.exact_quotient(a, b) if isinstance(b, int) else None


def _remainder(a: Dim, b: Dim) -> Dim | None:
    return a - dims.floordiv(a, b) * b if dims.at_least(a, 0) and dims.at_least(b, 1) else None


_COMPARISONS: dict[str, Callable[..., Dim | None]] = {
    "Equal": _equal,
    "GreaterOrEqual": _at_least,
    "LessOrEqual": lambda a, b: _at_least(b, a),
    "Greater": lambda a, b: _at_least(a, b + 1),
    "Less": lambda a, b: _at_least(b, a + 1),
}
_ARITHMETIC: dict[str, Callable[..., Dim | None]] = {
    **_COMPARISONS,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _divide,
    "Mod": _remainder,
    "Abs": lambda a: dims.maximum(a, -a),
    "Min": lambda *each: functools.reduce(dims.minimum, each),
    "Max": lambda *each: functools.reduce(dims.maximum, each),
    "Not": _not,
    "And": dims.minimum,
    "Or": dims.maximum,
    "Where": lambda choice, a, b: a if choice == 1 or a == b else b if choice == 0 else None,
}


@RULES.infers(" ".join(_ARITHMETIC) + " Pow Sum Mean Xor BitShift BitwiseAnd BitwiseOr BitwiseXor")
def _elementwise(context: RuleContext) -> PartialFact:
    op = context.form.op
    facts = [context.fact(index) for index in range(len(context.facts))]
    typed = facts[1:] if op == "Where" else facts[:1] if op == "Pow" else facts
    dtype = BOOL if op in _COMPARISONS else next((f.dtype for f in typed if f.dtype), None)
    shape = broadcast(context, [fact.shape for fact in facts])
    if op not in _ARITHMETIC or any(fact.content is None for fact in facts):
        return PartialFact(dtype, shape)
    static = numbers(tuple(shape or ())) or ()
    if math.prod(static) > MAX_CONTENT:
        return PartialFact(dtype, shape)
    columns = [
        np.broadcast_to(np.asarray(context.array(i)), static).flat for i in range(len(facts))
    ]
    return PartialFact(dtype, shape, [_ARITHMETIC[op](*row) for row in zip(*columns)])


@RULES.infers("Expand")
def _expand(context: RuleContext) -> PartialFact:
    target = context.content(1)
    for dim in target:
        context.require(dim, 0)
    shape = broadcast(context, [context.fact().shape, target])
    array, static = context.array(), None if shape is None else numbers(tuple(shape))
    if array is None or static is None or math.prod(static) > MAX_CONTENT:
        return PartialFact(context.dtype, shape)
    return PartialFact(context.dtype, shape, list(np.broadcast_to(array, static).flat))


@RULES.infers("MatMul MatMulInteger")
def _matmul(context: RuleContext) -> PartialFact:
    dtype = ir.DataType.INT32 if context.form.op == "MatMulInteger" else context.dtype
    a, b = context.shape(0), context.shape(1)
    batch = broadcast(context, [a[:-2], b[:-2]]) or []
    return PartialFact(dtype, [*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ())])


@RULES.infers("Gemm")
def _gemm(context: RuleContext) -> PartialFact:
    if context.form.opset >= 29 and len(context.shape()) != 2:
        raise Undetermined
    a, b = (context.fact(index).shape or (None, None) for index in (0, 1))
    return PartialFact(
        context.dtype,
        [a[1 if context.attr("transA") else 0], b[0 if context.attr("transB") else 1]],
    )


_FOLDS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
    "ReduceMin": dims.minimum,
    "ReduceMax": dims.maximum,
}


@RULES.infers(" ".join(REDUCTIONS))
def _reduce(context: RuleContext) -> PartialFact:
    shape = context.shape()
    axes = {axis_in(axis, len(shape)) for axis in (context.ints(1) if context.has(1) else ())}
    if not axes and context.attr("noop_with_empty_axes"):
        return PartialFact(context.dtype, shape)
    axes = axes or set(range(len(shape)))
    keep = context.attr("keepdims")
    result = [1 if i in axes else dim for i, dim in enumerate(shape) if keep or i not in axes]
    content = context.fact().content
    if content and len(axes) == len(shape) and context.form.op in _FOLDS:
        return PartialFact(
            context.dtype, result, [functools.reduce(_FOLDS[context.form.op], content)]
        )
    return PartialFact(context.dtype, result)


@RULES.infers("Conv ConvInteger ConvTranspose MaxPool AveragePool LpPool")
def _window(context: RuleContext) -> list[PartialFact]:
    op = context.form.op
    if op.startswith("Conv"):
        weights = context.shape(1)
        kernel = weights[2:]
    else:
        kernel = context.attr("kernel_shape")
    count = len(kernel)
    batch, channels, *sizes = context.fact().shape or [None] * (count + 2)
    if op.startswith("Conv"):
        channels = weights[1] * context.attr("group") if op == "ConvTranspose" else weights[0]
    pads = context.attr("pads") or [0] * 2 * count
    strides, dilations = (context.attr(name) or [1] * count for name in ("strides", "dilations"))
    auto_pad = context.attr("auto_pad")

    def length(axis: int, size: Dim | None) -> Dim | None:
        stride, reach = strides[axis], dilations[axis] * (kernel[axis] - 1) + 1
        padding = pads[axis] + pads[axis + count]
        if size is None or stride < 1 or (auto_pad == "VALID" and padding):
            return None
        if op == "ConvTranspose":
            if auto_pad.startswith("SAME") or context.attr("output_shape"):
                return None
            extra: int = (context.attr("output_padding") or [0] * count)[axis]
            return (size - 1) * stride + extra + reach - padding  # type: ignore[no-any-return]
        if auto_pad.startswith("SAME"):
            # Runtimes leave the dilation out of the padding that they choose.
            return dims.floordiv(size + stride - 1, stride) if dilations[axis] == 1 else None
        room = size + padding - reach
        if op.startswith("Conv"):
            context.require(room, 0)
        elif not dims.at_least(room, 0):
            return None  # onnxruntime pools a window that does not fit
        if context.attr("ceil_mode") and dims.exact_quotient(room, stride) is None:
            if not isinstance(room, int) or not isinstance(size, int):
                return None
            last: int = -(room // -stride)
            if last * stride < size + pads[axis]:
                return last + 1
            # Runtimes drop a window that starts in the padding. ONNX's inference does from 22.
            return last if context.form.opset >= 22 else None
        return dims.floordiv(room, stride) + 1

    shape = [batch, channels, *(length(axis, size) for axis, size in enumerate(sizes))]
    dtype = ir.DataType.INT32 if op == "ConvInteger" else context.dtype
    return [PartialFact(dtype, shape), PartialFact(ir.DataType.INT64, shape)]


@RULES.infers("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(context: RuleContext) -> PartialFact:
    shape = context.shape()
    return PartialFact(context.dtype, [*shape[:2], *[1] * (len(shape) - 2)])


@RULES.infers("Resize Upsample")
def _resize(context: RuleContext) -> PartialFact:
    shape: list[Dim | None] = list(context.shape())
    axes = context.attr("axes") or range(len(shape))
    sizes: Sequence[Dim | None] = [None] * len(axes)
    modern = context.form.op == "Resize" and context.form.opset >= 11
    index = 2 if modern else 1
    scales = context.form.inputs[index] if context.has(index) else None
    factors = None if scales is None else context.const(scales)
    if context.has(3) and context.fact(3).shape != (0,):
        if context.attr("keep_aspect_ratio_policy") == "stretch":
            sizes = context.fact(3).content or sizes
    elif factors and context.attr("coordinate_transformation_mode") != "tf_crop_and_resize":
        sizes = [_scaled(context.shape()[a], scale) for a, scale in zip(axes, factors.tolist())]
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return PartialFact(context.dtype, shape)


def _scaled(size: Dim, scale: float) -> Dim | None:
    if scale.is_integer():
        return size * int(scale)
    # Implementations multiply in single or in double precision.
    if isinstance(size, int) and int(size * scale) == int(np.float32(size) * np.float32(scale)):
        return int(size * scale)
    return None
