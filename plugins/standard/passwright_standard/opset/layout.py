"""Operators on axes and shapes whose form changed. Each conversion works both ways."""

import math
from typing import Any

import onnx_ir as ir

from passwright import Builder, Value, assume, at_least, const, fact, need, rank, shape
from passwright_standard.opset.history import Old, converts
from passwright_standard.opset.operands import NONEMPTY, fixed, is_absent, numbers, retyped, spread

_END = 2**63 - 1


def _sizes_of(op: Builder, x: Value, start: int, end: int | None) -> Value:
    """Part of a shape, in a form that every opset has."""
    return op.Slice(op.Shape(x), [start], [_END if end is None else end])


def _reshaped(op: Builder, x: Value, like: Value) -> Value:
    if op.opset >= 14:
        return op.Reshape(x, op.Shape(like), allowzero=1)
    assume(NONEMPTY)
    return op.Reshape(x, op.Shape(like))


@converts("Squeeze Unsqueeze", 11, 13)
@converts("Slice TopK", 10, 11)
def settings_became_inputs(op: Builder, old: Old) -> Any:
    return old.again(op, old.inputs[0], *(fixed(op, value) for value in old.inputs[1:]))


@converts("ArgMax ArgMin Compress Concat Flatten", 11)
def negative_axis(op: Builder, old: Old) -> Any:
    return old.again(op, *old.inputs) if op.opset < 11 and (old.settings["axis"] or 0) < 0 else None


@converts("Gather OneHot", 11)
def negative_indices(op: Builder, old: Old) -> Any:
    if op.opset >= 11:
        return None
    span = fact(old.inputs[old.op_type == "Gather"]).span
    need(span and span[0] >= 0, "its indices may be negative")
    need(old.op_type == "Gather" or old.settings["axis"] >= -1, "its axis is negative")
    return negative_axis(op, old) if old.op_type == "Gather" else None


@converts("ReduceSum", 11, 13)
@converts("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", 11, 18)
@converts("ReduceMean ReduceProd", 11, 18)
@converts("ReduceMax ReduceMin", 11, 18, 20)
def reduction(op: Builder, old: Old) -> Any:
    x, axes = old.inputs[0], None if is_absent(old.input(1)) else fixed(op, old.inputs[1])
    if axes is None and old.settings.get("noop_with_empty_axes"):
        is_plain = old.op_type.removeprefix("Reduce") in ("Sum", "Mean", "Prod", "Max", "Min")
        return op.Identity(x) if is_plain else old.again(op, x)
    changed = {"noop_with_empty_axes": None} if const(axes) else {}
    if fact(x).dtype == ir.DataType.BOOL:
        [result] = old.again(op, op.Cast(x, to=ir.DataType.UINT8), axes, **changed)
        return op.Cast(result, to=ir.DataType.BOOL)
    return old.again(op, x, axes, **changed)


@converts("Split", 11, 13, 18)
def split(op: Builder, old: Old) -> Any:
    x, parts, axis = old.inputs[0], len(old.node.outputs), old.settings["axis"]
    if not is_absent(old.input(1)):
        return old.again(op, x, fixed(op, old.inputs[1]))
    if old.opset < 18:
        return old.again(op, x)
    # From opset 18 the last part may be shorter.
    size = shape(x)[axis] if fact(x).shape else None
    if isinstance(size, int) and size % parts == 0:
        return old.again(op, x)
    if isinstance(size, int):
        need(math.ceil(size / parts) * (parts - 1) <= size, "it asks for too many parts")
    total = op.constant([size]) if isinstance(size, int) else op.Gather(op.Shape(x), [axis])
    each = op.Div(op.Add(total, parts - 1), parts)
    last = op.Sub(total, op.Mul(each, parts - 1))
    return old.again(op, x, op.Concat(*[each] * (parts - 1), last, axis=0), num_outputs=None)


@converts("Softmax LogSoftmax Hardmax", 11, 13)
def softmax(op: Builder, old: Old) -> Any:
    """Before opset 13 these work on all axes from `axis` on, and later on that one alone."""
    x, axis, sizes = old.inputs[0], old.settings["axis"], fact(old.inputs[0]).shape
    apply = getattr(op, old.op_type)
    if axis == -1 or (sizes is not None and axis == len(sizes) - 1):
        return apply(x, axis=axis)
    if old.opset >= 13:
        order = list(range(rank(x)))
        order[axis], order[-1] = order[-1], order[axis]
        return op.Transpose(apply(op.Transpose(x, perm=order), axis=-1), perm=order)
    if op.opset < 13 and axis >= 0:
        return None
    if op.opset >= 13 and sizes is not None and all(size == 1 for size in sizes[axis:][1:]):
        return apply(x, axis=axis)
    return _reshaped(op, apply(op.Flatten(x, axis=axis), axis=-1), x)


@converts("Reshape", 14)
def reshape(op: Builder, old: Old) -> Any:
    """Without `allowzero`, a 0 copies the size that the input has in that place."""
    if not old.settings.get("allowzero"):
        return None
    x, target = old.inputs
    before, content = fact(x).shape or (), fact(target).content
    for axis, size in enumerate(content or ()):
        if size != -1 and not at_least(size, 1) and before[axis : axis + 1] != (size,):
            need(size != 0, "it makes an empty tensor, which needs allowzero")
            assume(NONEMPTY)
    if content is None:
        assume(NONEMPTY)
    return op.Reshape(x, target)


@converts("Shape", 15)
def part_of_shape(op: Builder, old: Old) -> Any:
    start, end = old.settings.get("start") or 0, old.settings.get("end")
    return None if (start, end) == (0, None) else _sizes_of(op, old.inputs[0], start, end)


@converts("Pad", 11, 18)
def pad(op: Builder, old: Old) -> Any:
    x, pads = old.inputs[:2]
    if old.input(3) is not None:
        axes, count = [a % rank(x) for a in numbers(op, old.inputs[3], "its axes")], 2 * rank(x)
        places = [*axes, *(axis + rank(x) for axis in axes)]
        pads = spread(op, pads, op.constant([0] * count), places, count)
    return old.again(op, x, fixed(op, pads), retyped(op, old, old.input(2)))


@converts("Scatter", 11)
def scatter(op: Builder, old: Old) -> Any:
    return op.ScatterElements(*old.inputs, axis=old.settings["axis"])
