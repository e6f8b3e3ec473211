"""numpy kernels for the common operators, in their newest forms.

A kernel declines where the specification leaves the result open or onnxruntime departs from it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.traits import Trait, operators_with
from passwright._shapes.layout_rules import slice_range
from passwright._tensors.lazy import Array


class Declined(Exception):
    """The node is better left for the runtime."""


def _unless(condition: object) -> None:
    if condition:
        raise Declined


def _is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def _divide(a: Array, b: Array) -> Any:
    if _is_float(a.dtype):
        return a / b
    _unless((b == 0).any() or ((b == -1) & (a == np.iinfo(a.dtype).min)).any())
    return (a - np.fmod(a, b)) // b  # toward zero


def _power(a: Array, b: Array) -> Any:
    result = np.power(a.astype(np.float64), b.astype(np.float64))
    if not _is_float(a.dtype):
        limit = min(2**53, np.iinfo(a.dtype).max)
        _unless(not (np.abs(result) <= limit).all() or (result != np.trunc(result)).any())
    return result


def _in_double(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    def kernel(x: Array) -> Any:
        _unless(not _is_float(x.dtype))
        return function(x.astype(np.float64))

    return kernel


def _chained(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *arrays: functools.reduce(function, arrays)


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Pow": _power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Relu": lambda x: np.maximum(x, x.dtype.type(0)),
    "Min": _chained(np.minimum),
    "Max": _chained(np.maximum),
    "Sum": _chained(np.add),
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "BitwiseNot": np.bitwise_not,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "IsNaN": np.isnan,
    "Where": np.where,
    "Sqrt": _in_double(np.sqrt),
    "Reciprocal": _in_double(np.reciprocal),
    "Exp": _in_double(np.exp),
    "Log": _in_double(np.log),
    "Sin": _in_double(np.sin),
    "Cos": _in_double(np.cos),
    "Tanh": _in_double(np.tanh),
    "Sigmoid": _in_double(lambda x: 1 / (1 + np.exp(-x))),
    "Erf": _in_double(np.vectorize(math.erf, otypes=[np.float64])),
}

Kernel = Callable[..., Any]
KERNELS: dict[str, Kernel] = {
    op: functools.partial(lambda function, form, *arrays: function(*arrays), function)
    for op, function in ELEMENTWISE.items()
}


def _kernel(*operators: str) -> Callable[[Kernel], Kernel]:
    def enter(function: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(operators, function))
        return function

    return enter


@_kernel("Cast", "CastLike")
def _cast(form: CanonicalOp, x: Array, like: Array | None = None) -> Array:
    dtype = ir.DataType(form.attr("to")).numpy() if like is None else like.dtype
    if _is_float(x.dtype) and dtype.kind in "iu":
        limits, wide = np.iinfo(dtype), np.trunc(x.astype(np.float64))
        _unless(not ((wide >= limits.min) & (wide < float(limits.max + 1))).all())
    return x.astype(dtype)


@_kernel("Mod")
def _mod(form: CanonicalOp, a: Array, b: Array) -> Any:
    if not _is_float(a.dtype):
        # onnxruntime takes the fmod of integers in floating point.
        _unless((b == 0).any() or (form.attr("fmod") and (np.abs(a / 1.0) >= 2**53).any()))
    return np.fmod(a, b) if form.attr("fmod") else np.mod(a, b)


@_kernel("Clip")
def _clip(
    form: CanonicalOp, x: Array, low: Array | None = None, high: Array | None = None
) -> Array:
    # An omitted bound is the type's extreme, which for some runtimes clips an infinity.
    _unless(not all(np.isfinite(each).all() for each in (x, low, high) if each is not None))
    x = x if low is None else np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


@_kernel("Transpose")
def _transpose(form: CanonicalOp, x: Array) -> Array:
    return x.transpose(form.attr("perm"))


@_kernel("Concat")
def _concat(form: CanonicalOp, *arrays: Array) -> Array:
    return np.concatenate(arrays, form.attr("axis"))


@_kernel("Gather")
def _gather(form: CanonicalOp, x: Array, indices: Array) -> Any:
    return x.take(indices, form.attr("axis"))


@_kernel("Slice")
def _slice(
    form: CanonicalOp,
    x: Array,
    starts: Array,
    ends: Array,
    axes: Array | None = None,
    steps: Array | None = None,
) -> Array:
    index = [slice(None)] * x.ndim
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist())):
        axis, step = i if axes is None else int(axes[i]), 1 if steps is None else int(steps[i])
        match slice_range(x.shape[axis], start, end, step):
            case int(first), int(count):
                stop = first + count * step
                index[axis] = slice(first, stop if stop >= 0 else None, step) if count else slice(0)
            case _:
                raise Declined
    return x[tuple(index)]


@_kernel("Pad")
def _pad(
    form: CanonicalOp, x: Array, pads: Array, fill: Array | None = None, axes: Array | None = None
) -> Array:
    _unless((pads < 0).any() or not x.ndim)
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    if (mode := form.attr("mode")) == "constant":
        return np.pad(x, widths, constant_values=0 if fill is None else fill.reshape(()))
    _unless(mode != "edge" and (widths.max(axis=1) >= x.shape).any())  # runtimes go round only once
    padded: Array = np.pad(x, widths, mode)
    return padded


@_kernel("Range")
def _range(form: CanonicalOp, start: Array, limit: Array, step: Array) -> Array:
    first, last, delta = start.item(), limit.item(), step.item()
    _unless(not delta or not math.isfinite((last - first) / delta))
    _unless((last - first) / delta > 1 << 24)
    if _is_float(start.dtype):
        # onnxruntime accumulates the step, so the two agree only while every sum is exact.
        exact = 2 ** (np.finfo(start.dtype).nmant - 4) if start.dtype.kind == "f" else 0
        _unless(any(n * 16 != int(n * 16) or abs(n) > exact for n in (first, last, delta)))
    return np.arange(first, last, delta)


@_kernel("NonZero")
def _nonzero(form: CanonicalOp, x: Array) -> Array:
    _unless(x.ndim == 0)
    return np.array(np.nonzero(x))


@_kernel("MatMul")
def _matmul(form: CanonicalOp, a: Array, b: Array) -> Any:
    _unless(a.size * b.shape[-1] > 1 << 30)
    return a.astype(np.float64) @ b.astype(np.float64) if _is_float(a.dtype) else a @ b


@_kernel("Softmax", "LogSoftmax")
def _softmax(form: CanonicalOp, x: Array) -> Any:
    axis = form.attr("axis") % x.ndim
    axes = tuple(range(axis, x.ndim)) if form.opset < 13 else axis
    shifted = x.astype(np.float64) - x.max(axes, keepdims=True).astype(np.float64)
    logs = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
    return np.exp(logs) if form.op == "Softmax" else logs


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceMean": np.mean,
    "ReduceL1": lambda x, **how: np.sum(np.abs(x), **how),
    "ReduceL2": lambda x, **how: np.sqrt(np.sum(x * x, **how)),
    "ReduceSumSquare": lambda x, **how: np.sum(x * x, **how),
    "ReduceLogSum": lambda x, **how: np.log(np.sum(x, **how)),
    "ReduceLogSumExp": np.logaddexp.reduce,
}


@_kernel(*_REDUCTIONS)
def _reduce(form: CanonicalOp, x: Array, axes: Array | None = None) -> Any:
    chosen = () if axes is None else tuple(axes.tolist())
    if not chosen and not form.attr("noop_with_empty_axes"):
        chosen = tuple(range(x.ndim))
    if _is_float(x.dtype):
        x = x.astype(np.float64)
        _unless(np.isnan(x).any())
    else:
        _unless(form.op not in ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"))
        if form.op in ("ReduceSum", "ReduceProd"):  # onnxruntime takes these in floating point
            largest = _REDUCTIONS[form.op](np.abs(x / 1.0), axis=chosen)
            _unless(np.any(largest > min(2**53 - 1, np.iinfo(x.dtype).max)))
    _unless(x.size == 0)
    return _REDUCTIONS[form.op](x, axis=chosen, keepdims=bool(form.attr("keepdims")))


# These need only their result's shape, which the analysis has worked out.
RESHAPES = frozenset(operators_with(Trait.RESHAPES))
SHAPED = RESHAPES | {"Expand", "ConstantOfShape", "Split"}


def run_shaped(form: CanonicalOp, x: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    if form.op == "Split":
        axis = form.attr("axis")
        return np.split(x, np.cumsum([shape[axis] for shape in shapes])[:-1], axis)
    if form.op == "ConstantOfShape":
        fill = form.attr("value")
        x = np.zeros((), np.float32) if fill is None else fill.numpy().reshape(())
    return [x.reshape(shapes[0]) if form.op in RESHAPES else np.broadcast_to(x, shapes[0])]
