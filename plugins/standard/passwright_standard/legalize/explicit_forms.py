"""The same operator, with nothing left implicit that a runtime could take in its own way."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Value,
    attr,
    dtype,
    inputs,
    need,
    rank,
    rule,
    shape,
    static_size,
)
from passwright_standard._common.sizes import size_of
from passwright_standard._common.slices import slice_cuts
from passwright_standard.legalize.operands import cast, joined, reshaped, static_shape
from passwright_standard.opset import layout
from passwright_standard.opset.source import SourceNode


def _need_operator(op: Builder, name: str) -> None:
    need(op.has(name), f"{name} is illegal in any form")


@rule("node = (Resize | LogSoftmax)(*_, **_)")
def stated_default(op: Builder, node: ir.Node) -> Value:
    """Resize or LogSoftmax → the same, with its default mode or axis written out"""
    _need_operator(op, node.op_type)
    name = "mode" if node.op_type == "Resize" else "axis"
    need(name not in node.attributes, f"{node.op_type} states its {name}")
    return op.remake(node, *inputs(node), **{name: attr(node, name)})


@rule("node = (Conv | ConvTranspose)(x, w, b, **attrs)")
def stated_convolution(
    op: Builder, node: ir.Node, x: Value, w: Value, b: Value | None, attrs: dict[str, Any]
) -> Value:
    """Conv or ConvTranspose → the same, with its kernel's sizes, strides and pads written out"""
    _need_operator(op, node.op_type)
    need("output_shape" not in attrs, "ConvTranspose takes its pads from output_shape")
    return op.remake(node, x, w, b, **_window(node, x, static_shape(w)[2:]))


@rule("node = (MaxPool | AveragePool | LpPool)(x, kernel_shape=kernel, **_)")
def stated_pool(op: Builder, node: ir.Node, x: Value, kernel: list[int]) -> Value:
    """a pool → the same, with its strides and pads written out"""
    _need_operator(op, node.op_type)
    is_plain = attr(node, "auto_pad") == "NOTSET" or not attr(node, "ceil_mode")
    need(is_plain, f"{node.op_type} has both auto_pad and ceil_mode")
    return op.remake(node, x, **_window(node, x, list(kernel)))


def _window(node: ir.Node, x: Value, kernel: list[int]) -> dict[str, Any]:
    stated = {"kernel_shape", "strides", "pads"} <= node.attributes.keys()
    padding = attr(node, "auto_pad")
    need(not stated or padding != "NOTSET", f"{node.op_type} states its window")
    strides = attr(node, "strides") or [1] * len(kernel)
    pads = attr(node, "pads") or [0] * 2 * len(kernel)
    if padding.startswith("SAME"):
        totals = [_same_padding(node, x, i, *each) for i, each in enumerate(zip(kernel, strides))]
        less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
        pads = less + more if padding == "SAME_UPPER" else more + less
    return {"kernel_shape": kernel, "strides": strides, "pads": pads, "auto_pad": None}


def _same_padding(node: ir.Node, x: Value, index: int, width: int, stride: int) -> int:
    """How much `auto_pad` adds to both ends of a spatial axis together."""
    dilation = (attr(node, "dilations") or [1] * (index + 1))[index]
    # onnxruntime leaves the dilations out of a pool's padding, and ONNX's definition does not.
    need(dilation == 1 or "Pool" not in node.op_type, "a pool has both auto_pad and dilations")
    span = (width - 1) * dilation + 1
    if node.op_type == "ConvTranspose":
        need(not any(attr(node, "output_padding") or ()), "ConvTranspose also pads its result")
        total = span - stride
    else:
        total = span - (1 if stride == 1 else (static_size(x, 2 + index) - 1) % stride + 1)
    need(total >= 0, f"{node.op_type}'s stride is longer than its window")
    return int(total)


@rule("node = AveragePool(x, pads=pads, count_include_pad=1, ceil_mode=0, **_)")
def padded_average(op: Builder, node: ir.Node, x: Value, pads: list[int] | None) -> Value:
    """an AveragePool that counts its padding → AveragePool(Pad(x))"""
    _need_operator(op, node.op_type)
    need(pads and any(pads), "AveragePool has no pads")
    assert pads is not None
    half = len(pads) // 2
    padded = op.Pad(x, [0, 0, *pads[:half], 0, 0, *pads[half:]])
    return op.remake(node, padded, pads=[0] * len(pads), count_include_pad=0)


@rule("node = Pad(_, _, _, axes, **_)")
def pad_of_all_axes(op: Builder, node: ir.Node, axes: Value) -> Value:
    """Pad(x, pads, axes) → Pad(x, pads for every axis)"""
    _need_operator(op, node.op_type)
    return layout.pad(op, SourceNode.matched(node, op.opset))


@rule("node = Slice(x, *_)")
def starts_from_front(op: Builder, node: ir.Node, x: Value) -> Value:
    """Slice(x, a negative start) → Slice(x, Max(size + start, 0))"""
    _need_operator(op, "Slice")
    axes, starts, ends, steps = map(list, zip(*slice_cuts(node)))
    need(min(starts) < 0, "Slice counts no start from the back")
    places = [
        op.Max(op.Add(size_of(op, x, along), start), 0) if start < 0 else op.constant([start])
        for along, start in zip(axes, starts)
    ]
    return op.Slice(x, joined(op, places, 0), ends, axes, steps)


@rule("node = ScatterND(x, indices, updates, **_)")
def scatter_grid(op: Builder, node: ir.Node, x: Value, indices: Value, updates: Value) -> Value:
    """ScatterND → the same, with its updates in a grid of as many axes as it indexes"""
    _need_operator(op, node.op_type)
    added = list(range(static_size(indices, -1) - (rank(indices) - 1)))
    need(added, "ScatterND's updates have an axis for each that it indexes")
    return op.remake(node, x, op.Unsqueeze(indices, added), op.Unsqueeze(updates, added))


@rule("MatMul(a, b)")
def one_way_product(op: Builder, a: Value, b: Value) -> Value:
    """MatMul(a, b) that broadcasts both → MatMul(Expand(a), b)"""
    _need_operator(op, "MatMul")
    along = range(-min(rank(a), rank(b)), -2)
    growing = [index for index in along if shape(a)[index] == 1 != shape(b)[index]]
    need(growing, "MatMul does not broadcast its first input")
    sizes = [size_of(op, b, i) if i in growing else op.constant([1]) for i in range(growing[0], 0)]
    return op.MatMul(op.Expand(a, op.Concat(*sizes, axis=0)), b)


@rule("OneHot(indices, depth, values, axis=along)")
def one_hot(op: Builder, indices: Value, depth: Value, values: Value, along: int) -> Value:
    """OneHot(i) → Gather(values, whether i is each place)"""
    along, count = along % (rank(indices) + 1), reshaped(op, cast(op, depth, np.int64), [])
    places = op.Reshape(op.Range(0, count, 1), [-1, *[1] * (rank(indices) - along)])
    column = op.Unsqueeze(op.Cast(indices, to=ir.DataType.INT64), [along])
    is_hot = op.Or(op.Equal(column, places), op.Equal(column, op.Sub(places, count)))
    return op.Gather(values, op.Cast(is_hot, to=ir.DataType.INT32))


@rule("Cast(x, to=BOOL)")
def nonzero_test(op: Builder, x: Value) -> Value:
    """Cast(x, to bool) → Not(x == 0)"""
    need(dtype(x).kind in "fiu", "Cast's input does not hold numbers")
    if dtype(x).kind != "f":
        return op.Not(op.Equal(x, 0))
    # MNN's Equal compares bits, so that -0 differs from 0 there.
    return op.Not(op.And(op.GreaterOrEqual(x, 0), op.GreaterOrEqual(0, x)))


@rule("node = (ArgMax | ArgMin)(x, axis=along, select_last_index=1, **_)")
def last_extreme(op: Builder, node: ir.Node, x: Value, along: int) -> Value:
    """ArgMax or ArgMin of the last index → that of the first one in x reversed"""
    _need_operator(op, node.op_type)
    last = op.Sub(op.Squeeze(size_of(op, x, along), [0]), 1)
    backwards = op.Gather(x, op.Range(last, -1, -1), axis=along)
    return op.Sub(last, op.remake(node, backwards, select_last_index=0))


@rule("node = If(condition, **_)")
def scalar_condition(op: Builder, node: ir.Node, condition: Value) -> Sequence[Value]:
    """If(a condition with axes) → If(that as a scalar)"""
    _need_operator(op, "If")
    need(rank(condition), "If's condition has no axis")
    branches = {
        name: op.subgraph(functools.partial(Builder.inline, node=node, body=attr(node, name)))
        for name in ("then_branch", "else_branch")
    }
    return op.If(reshaped(op, condition, []), **branches, outputs=len(node.outputs))


@rule("Expand(numbers, sizes)")
def wide_fill(op: Builder, numbers: Const, sizes: Value) -> Value:
    """Expand(a constant of 8 or 16 bits) → Cast(Expand(the same in 32 bits))"""
    _need_operator(op, "Expand")
    need(numbers.dtype.kind in "fiu" and numbers.dtype.itemsize < 4, "Expand's type is not narrow")
    wide = numbers.numpy().astype(np.float32 if numbers.dtype.kind == "f" else np.int32)
    return op.Cast(op.Expand(wide, sizes), to=numbers.dtype)


@rule("Mul(x, x)")
def integer_square(op: Builder, x: Value) -> Value:
    """x * x → x * (x + 1) - x, for integers"""
    _need_operator(op, "Mul")
    need(dtype(x).kind in "iu", "Mul's input does not hold integers")
    return op.Sub(op.Mul(x, op.Add(x, 1)), x)


DECOMPOSITIONS = [
    stated_default,
    stated_convolution,
    stated_pool,
    padded_average,
    pad_of_all_axes,
    starts_from_front,
    scatter_grid,
    one_way_product,
    one_hot,
    nonzero_test,
    last_extreme,
    wide_fill,
    scalar_condition,
    integer_square,
]
