"""Operators that choose elements by computed places, as a Gather or a Where."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, attr, axis, dtype, need, rank, rule, shape, static_size
from passwright_standard._common.sizes import size_of
from passwright_standard._common.slices import slice_cuts
from passwright_standard.legalize.indexing import picked
from passwright_standard.legalize.operands import (
    cast,
    counted_from_front,
    integers,
    is_from_front,
    joined,
    positions,
)


@rule("node = (GatherElements | ScatterElements | GatherND | ScatterND)(x, indices, *rest, **_)")
def wrapped_indices(
    op: Builder, node: ir.Node, x: Value, indices: Value, rest: list[Value]
) -> Value:
    """GatherND and its kin, whose indices may be negative → the same, at Mod(indices, sizes)"""
    need(op.has(node.op_type), f"{node.op_type} is illegal in any form")
    need(not is_from_front(indices), f"{node.op_type} has no negative index")
    if node.op_type.endswith("ND"):
        first = attr(node, "batch_dims") or 0
        axes = list(range(first, first + static_size(indices, -1)))
    else:
        axes = [attr(node, "axis")]
    sizes = joined(op, [size_of(op, x, each) for each in axes], 0)
    # tract's Mod may keep the sign of a negative index, so the size is added first.
    places = op.Mod(op.Add(cast(op, indices, np.int64), sizes), op.Max(sizes, 1))
    return op.remake(node, x, places, *rest)


@rule("GatherElements(x, indices, axis=along)")
def gather_elements(op: Builder, x: Value, indices: Value, along: int) -> Value:
    """GatherElements(x, indices) → Gather(x as a list, the place of each element in it)"""
    along, indices = axis(x, along), counted_from_front(op, indices, x, along)
    places = None
    for index in range(rank(x)):
        own = indices if index == along else positions(op, indices, index)
        places = own if places is None else op.Add(op.Mul(places, size_of(op, x, index)), own)
    return op.Gather(op.Reshape(x, [-1]), places)


@rule("ReverseSequence(x, lengths, time_axis=time, batch_axis=_)")
def equal_sequences(op: Builder, x: Value, lengths: Value, time: int) -> Value:
    """ReverseSequence(x) → a Slice with the step -1, if the lengths are constant and equal"""
    counts = np.unique(integers(lengths, "ReverseSequence's lengths")).tolist()
    need(len(counts) == 1 and counts[0] > 0, "ReverseSequence's lengths differ")
    head = picked(op, x, list(range(counts[0]))[::-1], time)
    if shape(x)[time] == counts[0]:
        return head
    return op.Concat(head, op.Slice(x, counts, [np.iinfo(np.int64).max], [time]), axis=time)


@rule("ReverseSequence(x, lengths, time_axis=time, batch_axis=batch)")
def reverse_sequence(op: Builder, x: Value, lengths: Value, time: int, batch: int) -> Value:
    """ReverseSequence(x, lengths) → GatherElements(x, each step's place after the reversal)"""
    steps = positions(op, x, time)
    ends = op.Reshape(lengths, [-1, *[1] * (rank(x) - 1 - batch)])
    is_inside = op.Cast(op.Greater(ends, steps), to=ir.DataType.INT64)
    places = op.Add(steps, op.Mul(is_inside, op.Sub(op.Sub(ends, 1), op.Mul(steps, 2))))
    return op.GatherElements(x, op.Expand(places, op.Shape(x)), axis=time)


@rule("Trilu(x, diagonal, upper=is_upper)")
def triangle(op: Builder, x: Value, diagonal: Value | None, is_upper: int) -> Value:
    """Trilu(x, k) → Where(column - row is beyond k, 0, x)"""
    need(dtype(x).kind != "O", "Trilu's input holds strings")
    offsets, edge = op.Sub(positions(op, x, -1), positions(op, x, -2)), diagonal or op.constant(0)
    outside = op.Greater(edge, offsets) if is_upper else op.Greater(offsets, edge)
    if dtype(x) == np.bool_:  # onnxruntime has no Where for them
        return op.And(x, op.Not(outside))
    return op.Where(outside, 0, x)


@rule("node = Slice(x, *_)")
def slice_with_steps(op: Builder, node: ir.Node, x: Value) -> Value:
    """Slice(x) with steps → on each axis, Gather(x, that Slice of its positions)"""
    cuts = slice_cuts(node)
    need(any(cut.step != 1 for cut in cuts), "Slice has no steps")
    for along, start, end, step in cuts:
        places = op.Range(0, op.Squeeze(size_of(op, x, along), [0]), 1)
        x = op.Gather(x, op.Slice(places, [start], [end], [0], [step]), axis=along)
    return x


DECOMPOSITIONS = [
    wrapped_indices,
    gather_elements,
    equal_sequences,
    reverse_sequence,
    triangle,
    slice_with_steps,
]
