"""Shape rules for operators that make tensors or move their elements."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from passwright._shapes import dims
from passwright._shapes.dims import Dim
from passwright._shapes.facts import COUNTING_TYPES, MAX_CONTENT, numbers
from passwright._shapes.rule_context import (
    PartialFact,
    RuleContext,
    RuleTable,
    Undetermined,
    axis_in,
    flat,
)

INT64 = ir.DataType.INT64
RULES = RuleTable()


@RULES.infers("Shape")
def _shape(context: RuleContext) -> PartialFact:
    if context.fact().shape is None:
        return PartialFact(INT64, [None])
    content = context.shape()[context.attr("start") : context.attr("end")]
    return PartialFact(INT64, [len(content)], content)


@RULES.infers("Size")
def _size(context: RuleContext) -> PartialFact:
    shape = context.fact().shape
    return PartialFact(INT64, [], None if shape is None else [dims.product(shape)])


@RULES.infers("Reshape")
def _reshape(context: RuleContext) -> PartialFact:
    source, target, copies_zero = (
        context.fact().shape,
        context.content(1),
        not context.attr("allowzero"),
    )
    if copies_zero and source is not None:
        for size in target[len(source) :]:
            if dims.at_least(size, 0):
                context.require(size, 1)  # a 0 here would have nothing to copy

    def size_at(axis: int, size: Dim) -> Dim | None:
        if not dims.at_least(size, 0):
            return None
        if not copies_zero or dims.at_least(size, 1):
            return size
        if source is None or axis >= len(source):
            return None
        if size == 0:
            return source[axis]
        return size if dims.vanishes_with(source[axis], size) else None

    shape = [size_at(axis, size) for axis, size in enumerate(target)]
    others = [dim for dim, size in zip(shape, target) if size != -1]
    if len(others) == len(shape) - 1:
        known = [dim for dim in others if dim is not None]
        for dim in known if copies_zero else ():
            context.require(dim, 1)  # -1 cannot be solved beside an empty dimension
        if source is not None and len(known) == len(others):
            total, rest = dims.product(source), dims.product(known)
            solved = dims.floordiv(total, rest) if dims.at_least(rest, 1) else None
            if solved is None and all(dim in source for dim in known if not isinstance(dim, int)):
                solved = dims.exact_quotient(total, rest)
                solved = solved if isinstance(solved, int) else None
            shape[target.index(-1)] = solved
    return PartialFact(context.dtype, shape, context.fact().content)


@RULES.infers("Flatten")
def _flatten(context: RuleContext) -> PartialFact:
    shape, axis = context.shape(), context.attr("axis")
    result = [dims.product(shape[:axis]), dims.product(shape[axis:])]
    return PartialFact(context.dtype, result, context.fact().content)


@RULES.infers("Squeeze")
def _squeeze(context: RuleContext) -> PartialFact:
    shape = context.shape()
    if context.has(1):
        axes = {axis_in(axis, len(shape)) for axis in context.ints(1)}
        if not axes:  # the specification and onnxruntime disagree on this
            return PartialFact(context.dtype, None)
    elif all(isinstance(dim, int) or dims.at_least(dim, 2) for dim in shape):
        axes = {axis for axis, dim in enumerate(shape) if dim == 1}
    else:
        return PartialFact(context.dtype, None)
    if any(isinstance(shape[axis], int) and shape[axis] != 1 for axis in axes):
        raise Undetermined
    result = [dim for axis, dim in enumerate(shape) if axis not in axes]
    return PartialFact(context.dtype, result, context.fact().content)


@RULES.infers("Unsqueeze")
def _unsqueeze(context: RuleContext) -> PartialFact:
    shape, axes = list(context.shape()), context.ints(1)
    for axis in sorted(axis_in(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return PartialFact(context.dtype, shape, context.fact().content)


@RULES.infers("Transpose")
def _transpose(context: RuleContext) -> PartialFact:
    perm = context.attr("perm") or range(len(context.shape()))[::-1]
    shape, array = context.fact().shape or [None] * len(perm), context.array()
    content = None if array is None else flat(array.transpose(perm))
    return PartialFact(context.dtype, [shape[axis] for axis in perm], content)


@RULES.infers("Concat")
def _concat(context: RuleContext) -> PartialFact:
    shapes = [context.shape(index) for index in range(len(context.facts))]
    axis = axis_in(context.attr("axis"), len(shapes[0]))

    def agreed(sizes: tuple[Dim, ...]) -> Dim | None:
        # onnxruntime does not compare the other sizes of an input that is empty.
        sure = [s for s, shape in zip(sizes, shapes) if all(dims.at_least(d, 1) for d in shape)]
        if len(set(sizes)) > 1 and not sure:
            return None
        return min(sure or sizes, key=dims.weight)

    shape = [
        sum(sizes) if index == axis else agreed(sizes)
        for index, sizes in enumerate(zip(*shapes, strict=True))
    ]
    contents = [context.fact(index).content for index in range(len(shapes))]
    if any(content is None for content in contents):
        return PartialFact(context.dtype, shape)
    if axis == 0:
        return PartialFact(
            context.dtype, shape, [each for content in contents for each in content or ()]
        )
    arrays = [np.asarray(context.array(index)) for index in range(len(shapes))]
    return PartialFact(context.dtype, shape, flat(np.concatenate(arrays, axis)))


@RULES.infers("Split")
def _split(context: RuleContext) -> list[PartialFact]:
    shape, count = context.shape(), len(context.form.node.outputs)
    axis = axis_in(context.attr("axis"), len(shape))
    if context.has(1):
        sizes = list(context.content(1))
    else:
        part = dims.floordiv(shape[axis] + (count - 1 if context.attr("num_outputs") else 0), count)
        last = shape[axis] - part * (count - 1) if context.attr("num_outputs") else part
        sizes = [*[part] * (count - 1), last]
    partials = [
        PartialFact(context.dtype, [*shape[:axis], size, *shape[axis + 1 :]]) for size in sizes
    ]
    array, static = context.array(), numbers(tuple(sizes))
    if array is None or static is None:
        return partials
    parts = np.split(array, np.cumsum(static)[:-1], axis)
    return [partial._replace(content=flat(part)) for partial, part in zip(partials, parts)]


def _position(index: Dim, size: Dim, low: int, high: Dim) -> Dim | None:
    """An index of Slice, counted from the front and clamped."""
    if dims.at_least(index, dims.MAX_SIZE):
        return high
    if dims.at_least(-dims.MAX_SIZE, index):
        return dims.minimum(low, high)
    if dims.at_least(-1, index):
        return dims.minimum(dims.maximum(index + size, low), high)
    return dims.minimum(index, high) if dims.at_least(index, 0) else None


def slice_range(size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim] | None:
    """The first index and the count of the elements that Slice takes."""
    if step > 0:
        first, stop = (_position(index, size, 0, size) for index in (start, end))
    elif step == 0 or dims.at_least(end, dims.MAX_SIZE):
        return None  # onnxruntime runs this end to the front, and the specification does not
    else:
        first, stop = _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)
    if first is None or stop is None:
        return None
    distance = dims.maximum(stop - first if step > 0 else first - stop, 0)
    return first, dims.floordiv(distance + abs(step) - 1, abs(step))


@RULES.infers("Slice")
def _slice(context: RuleContext) -> PartialFact:
    source, array = context.shape(), context.array()
    shape: list[Dim | None] = list(source)
    starts, ends = context.content(1), context.content(2)
    axes = context.ints(3) if context.has(3) else range(len(starts))
    steps = context.ints(4) if context.has(4) else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        first, count = slice_range(source[axis], start, end, step) or (None, None)
        shape[axis] = count
        if array is not None and isinstance(first, int) and isinstance(count, int):
            array = array.take([first + index * step for index in range(count)], axis)
        else:
            array = None
    return PartialFact(context.dtype, shape, flat(array))


@RULES.infers("Gather")
def _gather(context: RuleContext) -> PartialFact:
    shape = context.shape()
    axis = axis_in(context.attr("axis"), len(shape))
    result = [*shape[:axis], *context.shape(1), *shape[axis + 1 :]]
    array, indices = context.array(), numbers(context.fact(1).content)
    if array is None or indices is None:
        return PartialFact(context.dtype, result)
    return PartialFact(context.dtype, result, flat(array.take(np.array(indices, np.int64), axis)))


@RULES.infers("GatherElements")
def _gather_elements(context: RuleContext) -> PartialFact:
    return PartialFact(context.dtype, context.fact(1).shape)


@RULES.infers("ConstantOfShape")
def _constant_of_shape(context: RuleContext) -> PartialFact:
    value, shape = context.attr("value"), context.content(0)
    for dim in shape:
        context.require(dim, 0)
    dtype, static = ir.DataType.FLOAT if value is None else value.dtype, numbers(shape)
    if dtype not in COUNTING_TYPES or static is None or math.prod(static) > MAX_CONTENT:
        return PartialFact(dtype, shape)
    return PartialFact(dtype, shape, [int(value.numpy().item())] * math.prod(static))


@RULES.infers("Range")
def _range(context: RuleContext) -> PartialFact:
    if context.dtype not in COUNTING_TYPES:
        return PartialFact(context.dtype, [None])
    [start], [limit], [step] = context.content(0), context.content(1), context.ints(2)
    distance = dims.maximum(limit - start if step > 0 else start - limit, 0)
    count = dims.floordiv(distance + abs(step) - 1, abs(step))
    if not isinstance(count, int) or count > MAX_CONTENT:
        return PartialFact(context.dtype, [count])
    return PartialFact(context.dtype, [count], [start + index * step for index in range(count)])


@RULES.infers("Pad")
def _pad(context: RuleContext) -> PartialFact:
    shape, pads = list(context.shape()), context.content(1)
    axes = context.ints(3) if context.has(3) else range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] += before + after
    return PartialFact(context.dtype, shape)


@RULES.infers("Tile")
def _tile(context: RuleContext) -> PartialFact:
    return PartialFact(
        context.dtype, [a * b for a, b in zip(context.shape(), context.content(1), strict=True)]
    )


@RULES.infers("NonZero")
def _nonzero(context: RuleContext) -> PartialFact:
    # The specification and onnxruntime disagree on a scalar.
    return PartialFact(INT64, [len(context.fact().shape or ()) or None, None])
