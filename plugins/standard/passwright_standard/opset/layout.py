"""Operators on axes and shapes whose form changed. Each conversion works both ways."""

import math
from typing import Any

import onnx_ir as ir

from passwright import Builder, Value, assume, at_least, const, fact, need, rank, shape
from passwright_standard._common.sizes import size_of
from passwright_standard.legalize.operands import counted_from_front, is_from_front
from passwright_standard.opset.operands import NONEMPTY, fixed, is_absent, numbers, retyped, spread
from passwright_standard.opset.source import Conversion, SourceNode

_END = 2**63 - 1
_NEEDS_ALLOWZERO = "Reshape makes an empty tensor, which needs opset 14's allowzero"


def _reshaped(op: Builder, x: Value, like: Value) -> Value:
    if op.opset >= 14:
        return op.Reshape(x, op.Shape(like), allowzero=1)
    assume(NONEMPTY)
    return op.Reshape(x, op.Shape(like))


def attributes_became_inputs(op: Builder, old: SourceNode) -> Any:
    """The builder writes constant inputs as attributes where the opset has them so."""
    return old.rebuild(op, old.inputs[0], *(fixed(op, value) for value in old.inputs[1:]))


def negative_axis(op: Builder, old: SourceNode) -> Any:
    """Before opset 11, an axis counts only from the front."""
    is_negative = (old.attrs["axis"] or 0) < 0
    return old.rebuild(op, *old.inputs) if op.opset < 11 and is_negative else None


def negative_indices(op: Builder, old: SourceNode) -> Any:
    """Before opset 11, indices count only from the front."""
    if op.opset >= 11:
        return None
    if old.op_type == "OneHot":
        need(is_from_front(old.inputs[0]), "OneHot takes negative indices only from opset 11")
        need(old.attrs["axis"] >= -1, "OneHot takes a negative axis only from opset 11")
        return None
    x, indices = old.inputs
    if is_from_front(indices):
        return negative_axis(op, old)
    return old.rebuild(op, x, counted_from_front(op, indices, x, old.attrs["axis"]))


def reduction(op: Builder, old: SourceNode) -> Any:
    """Axes became an input, `noop_with_empty_axes` came with that, and booleans later."""
    x, axes = old.inputs[0], None if is_absent(old.input(1)) else fixed(op, old.inputs[1])
    if axes is None and old.attrs.get("noop_with_empty_axes"):
        is_plain = old.op_type.removeprefix("Reduce") in ("Sum", "Mean", "Prod", "Max", "Min")
        return op.Identity(x) if is_plain else old.rebuild(op, x)
    changed = {"noop_with_empty_axes": None} if const(axes) else {}
    if fact(x).dtype == ir.DataType.BOOL:
        [result] = old.rebuild(op, op.Cast(x, to=ir.DataType.UINT8), axes, **changed)
        return op.Cast(result, to=ir.DataType.BOOL)
    return old.rebuild(op, x, axes, **changed)


def split(op: Builder, old: SourceNode) -> Any:
    """Sizes became an input at opset 13, and `num_outputs` came at opset 18."""
    x, parts, axis = old.inputs[0], len(old.node.outputs), old.attrs["axis"]
    if not is_absent(old.input(1)):
        return old.rebuild(op, x, fixed(op, old.inputs[1]))
    if old.opset < 18:
        return old.rebuild(op, x)
    # From opset 18 the last part may be shorter.
    size = shape(x)[axis] if fact(x).shape else None
    if isinstance(size, int) and size % parts == 0:
        return old.rebuild(op, x)
    if isinstance(size, int):
        need(
            math.ceil(size / parts) * (parts - 1) <= size,
            "Split asks for more parts than the axis has",
        )
    total = op.Gather(op.Shape(x), [axis]) if size is None else size_of(op, x, axis)
    each = op.Div(op.Add(total, parts - 1), parts)
    last = op.Sub(total, op.Mul(each, parts - 1))
    return old.rebuild(op, x, op.Concat(*[each] * (parts - 1), last, axis=0), num_outputs=None)


def softmax(op: Builder, old: SourceNode) -> Any:
    """Before opset 13 these work on all axes from `axis` on, and later on that one alone."""
    x, axis, sizes = old.inputs[0], old.attrs["axis"], fact(old.inputs[0]).shape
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


def reshape(op: Builder, old: SourceNode) -> Any:
    """Without `allowzero`, a 0 copies the size that the input has in that place."""
    if not old.attrs.get("allowzero"):
        return None
    x, target = old.inputs
    before, content = fact(x).shape or (), fact(target).content
    for axis, size in enumerate(content or ()):
        if size != -1 and not at_least(size, 1) and before[axis : axis + 1] != (size,):
            need(size != 0 and 0 not in before, _NEEDS_ALLOWZERO)
            assume(NONEMPTY)
    if content is None:
        need(0 not in before, _NEEDS_ALLOWZERO)
        assume(NONEMPTY)
    return op.Reshape(x, target)


def part_of_shape(op: Builder, old: SourceNode) -> Any:
    """Shape(x, start, end) → Slice(Shape(x), start, end)"""
    start, end = old.attrs.get("start") or 0, old.attrs.get("end")
    if (start, end) == (0, None):
        return None
    return op.Slice(op.Shape(old.inputs[0]), [start], [_END if end is None else end])


def pad(op: Builder, old: SourceNode) -> Any:
    """Pad's amounts are an input from opset 11, and may be for only some axes from opset 18."""
    x, pads = old.inputs[:2]
    if old.input(3) is not None:
        axes = [each % rank(x) for each in numbers(op, old.inputs[3], "Pad's axes")]
        places, count = [*axes, *(each + rank(x) for each in axes)], 2 * rank(x)
        pads = spread(op, pads, op.constant([0] * count), places, count)
    return old.rebuild(op, x, fixed(op, pads), retyped(op, old, old.input(2)))


def scatter(op: Builder, old: SourceNode) -> Any:
    """Scatter → ScatterElements"""
    return op.ScatterElements(*old.inputs, axis=old.attrs["axis"])


def scatter_without_indices(op: Builder, old: SourceNode) -> None:
    """From opset 29, an index of length 0 addresses the whole tensor."""
    sizes = fact(old.inputs[1]).shape
    need(not sizes or sizes[-1] != 0, "ScatterND takes empty indices only from opset 29")


CONVERSIONS = {
    "ArgMax": Conversion(negative_axis, [11]),
    "ArgMin": Conversion(negative_axis, [11]),
    "Compress": Conversion(negative_axis, [11]),
    "Concat": Conversion(negative_axis, [11]),
    "Flatten": Conversion(negative_axis, [11]),
    "Gather": Conversion(negative_indices, [11]),
    "Hardmax": Conversion(softmax, [11, 13]),
    "LogSoftmax": Conversion(softmax, [11, 13]),
    "OneHot": Conversion(negative_indices, [11]),
    "Pad": Conversion(pad, [11, 18]),
    "ReduceL1": Conversion(reduction, [11, 18]),
    "ReduceL2": Conversion(reduction, [11, 18]),
    "ReduceLogSum": Conversion(reduction, [11, 18]),
    "ReduceLogSumExp": Conversion(reduction, [11, 18]),
    "ReduceMax": Conversion(reduction, [11, 18, 20]),
    "ReduceMean": Conversion(reduction, [11, 18]),
    "ReduceMin": Conversion(reduction, [11, 18, 20]),
    "ReduceProd": Conversion(reduction, [11, 18]),
    "ReduceSum": Conversion(reduction, [11, 13]),
    "ReduceSumSquare": Conversion(reduction, [11, 18]),
    "Reshape": Conversion(reshape, [14]),
    "Scatter": Conversion(scatter, [11]),
    "ScatterND": Conversion(scatter_without_indices, [29]),
    "Shape": Conversion(part_of_shape, [15]),
    "Slice": Conversion(attributes_became_inputs, [10, 11]),
    "Softmax": Conversion(softmax, [11, 13]),
    "Split": Conversion(split, [11, 13, 18]),
    "Squeeze": Conversion(attributes_became_inputs, [11, 13]),
    "TopK": Conversion(attributes_became_inputs, [10, 11]),
    "Unsqueeze": Conversion(attributes_became_inputs, [11, 13]),
}
