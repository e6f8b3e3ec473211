"""What takes the place of nodes that the NPU lacks or gets wrong, beside the standard pack's."""

import functools

import numpy as np
from onnx_ir import Node

from passwright import Builder, Const, Value, attr, dtype, need, rank, rule, shape
from passwright_qnn.faults import LOWEST_POWER, Axis, axes_of_pool, has_whole_sizes


@rule("Mul(x, gate := HardSigmoid(x, **_))", shared=True)
def gate_first(op: Builder, x: Value, gate: Value) -> Value:
    """x * HardSigmoid(x) → HardSigmoid(x) * x"""
    return op.Mul(gate, x)


@rule("DequantizeLinear(Gather(table, ids, axis=along), scale, zero, axis=_)")
def lookup_in_a_group(
    op: Builder, table: Const, ids: Value, along: int, scale: Const, zero: Const
) -> Value:
    """DQ(Gather(bytes)) → DQ(Q(Gather(DQ(bytes)))), which is a whole group"""
    need(scale.size == 1, "the table has several scales")
    rows = op.Gather(op.DequantizeLinear(table, scale, zero), ids, axis=along)
    return op.DequantizeLinear(op.QuantizeLinear(rows, scale, zero), scale, zero)


@rule("node = AveragePool(x, **_)")
def average_with_pads(op: Builder, node: Node, x: Value) -> Value:
    """AveragePool(x) → AveragePool(x, counting all pads) * (window / elements that count)"""
    need(max(attr(node, "dilations") or [1]) == 1, "AveragePool is dilated")
    axes = list(axes_of_pool(node))
    y = op.AveragePool(
        x,
        kernel_shape=[each.window for each in axes],
        strides=[each.step for each in axes],
        pads=[each.before for each in axes] + [each.after + each.overhang for each in axes],
        count_include_pad=1,
    )
    factors = [each.window / _counted(each, attr(node, "count_include_pad")) for each in axes]
    return op.Mul(y, functools.reduce(np.multiply.outer, factors).astype(dtype(x)))


def _counted(axis: Axis, with_pads: bool) -> np.typing.NDArray[np.int64]:
    """How many elements each window averages."""
    first, end = (-axis.before, axis.size + axis.after) if with_pads else (0, axis.size)
    starts = np.arange(axis.results) * axis.step - axis.before
    return np.minimum(starts + axis.window, end) - np.maximum(starts, first)


@rule("Exp(x)")
def bounded_exp(op: Builder, x: Value) -> Value:
    """Exp(x) → Exp(Clip(x, -87))"""
    return op.Exp(op.Clip(x, LOWEST_POWER))


@rule("y = Resize(x, *_, **_)")
def volume_as_images(op: Builder, y: Node, x: Value) -> Value:
    """Resize(a volume) → a Resize of its slices, and then one of its depth"""
    need(rank(x) == 5 and has_whole_sizes(y), "Resize is not of a volume, to whole sizes")
    batch, channels, depth, *image = shape(x)
    _, _, new_depth, height, width = shape(y.outputs[0])
    slices = op.Reshape(x, [batch, -1, *image])
    slices = op.remake(y, slices, None, None, [batch, channels * depth, height, width])
    columns = op.Reshape(slices, [batch, channels, depth, -1])
    columns = op.remake(y, columns, None, None, [batch, channels, new_depth, height * width])
    return op.Reshape(columns, shape(y.outputs[0]))


@rule("Mish(x)")
def mish_by_softplus(op: Builder, x: Value) -> Value:
    """Mish(x) → x * Tanh(Softplus(x)), in which nothing overflows float16"""
    return op.Mul(x, op.Tanh(op.Softplus(x)))


DECOMPOSITIONS = [mish_by_softplus, volume_as_images, gate_first, bounded_exp, average_with_pads]
