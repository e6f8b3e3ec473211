"""Reading and writing at constant indices, as Slice and Concat."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passwright import Builder, Value, axis, need, rule, shape, static_size
from passwright_standard.legalize.operands import integers, joined, reshaped

MAX_PIECES = 64  # of one Concat
_END = np.iinfo(np.int64).max
_SCATTER_REDUCTIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def _runs(indices: Sequence[int], *, strided: bool) -> list[list[int]]:
    """The indices in stretches that one Slice each can take."""
    runs: list[list[int]] = []
    for index in indices:
        run = runs[-1] if runs else []
        step = index - run[-1] if run else 0
        is_allowed = step == 1 or (strided and step != 0)
        is_regular = len(run) < 2 or step == run[1] - run[0]
        if is_allowed and is_regular and (index < 0) == (run[-1] < 0):
            run.append(index)
        else:
            runs.append([index])
    return runs


def _sliced(op: Builder, x: Value, run: Sequence[int], along: int) -> Value:
    step = run[1] - run[0] if len(run) > 1 else 1
    if step == 1 and run[0] == 0 and len(run) == shape(x)[along]:
        return x
    direction = 1 if step > 0 else -1
    end = run[-1] + direction
    if (end < 0) != (run[-1] < 0):  # the run reaches the edge
        end = direction * _END
    return op.Slice(x, [run[0]], [end], [along], None if step == 1 else [step])


def picked(op: Builder, x: Value, indices: Sequence[int], along: int) -> Value:
    """What Gather gives for a list of indices, from Slices."""
    need(indices, "there are no indices")
    if isinstance(size := shape(x)[along], int):
        need(all(-size <= index < size for index in indices), "an index is out of range")
        indices = [index % size for index in indices]
    runs = _runs(indices, strided=False)
    if op.opset >= 10:
        runs = min(runs, _runs(indices, strided=True), key=len)
    need(len(runs) <= MAX_PIECES, f"the indices would take more than {MAX_PIECES} Slices")
    return joined(op, [_sliced(op, x, run, along) for run in runs], along)


@rule("y = Gather(x, indices, axis=along)")
def gather(op: Builder, x: Value, y: Value, indices: Value, along: int) -> Value:
    """Gather(x, constant indices) → Concat of Slices"""
    along, fixed = axis(x, along), integers(indices, "Gather's indices")
    rows = picked(op, x, fixed.reshape(-1).tolist(), along)
    return op.Squeeze(rows, [along]) if fixed.ndim == 0 else reshaped(op, rows, shape(y))


def _coordinates(x: Value, indices: Value, operator: str) -> tuple[NDArray[np.int64], list[int]]:
    """One row for each element that `indices` names, and the sizes of the axes that it indexes."""
    fixed = integers(indices, f"{operator}'s indices")
    need(fixed.size, "there are no indices")
    sizes = [static_size(x, index) for index in range(fixed.shape[-1])]
    rows = fixed.reshape(-1, len(sizes))
    need(((rows < sizes) & (-rows <= sizes)).all(), "an index is out of range")
    return rows % sizes, sizes


@rule("y = GatherND(x, indices)")
def gather_nd(op: Builder, x: Value, y: Value, indices: Value) -> Value:
    """GatherND(x, constant indices) → Gather(Reshape(x))"""
    rows, sizes = _coordinates(x, indices, "GatherND")
    flat = reshaped(op, x, [math.prod(sizes), *shape(x)[len(sizes) :]])
    return reshaped(op, op.Gather(flat, np.ravel_multi_index(tuple(rows.T), sizes)), shape(y))


@rule("ScatterND(x, indices, updates, reduction=reduction)")
def scatter_nd(
    op: Builder, x: Value, indices: Value, updates: Value, reduction: str | None
) -> Value:
    """ScatterND(x, constant indices, updates) → Concat of the updates and Slices of x"""
    is_known = reduction in (None, "none", *_SCATTER_REDUCTIONS)
    need(is_known, f"ScatterND has the reduction {reduction!r}")
    rows, sizes = _coordinates(x, indices, "ScatterND")
    places, order = np.unique(np.ravel_multi_index(tuple(rows.T), sizes), return_index=True)
    need(len(places) == len(rows), "ScatterND writes an element more than once")
    rest = shape(x)[len(sizes) :]
    if (order != np.arange(len(order))).any():
        updates = op.Gather(reshaped(op, updates, [len(rows), *rest]), order.astype(np.int64))
    grid, target = [np.unique(column).tolist() for column in rows.T], x
    if math.prod(map(len, grid)) != len(rows):  # any places form a grid on a single axis
        grid, target = [places.tolist()], reshaped(op, x, [math.prod(sizes), *rest])
    block = reshaped(op, updates, [*map(len, grid), *rest])
    return reshaped(op, _assigned(op, target, grid, block, reduction), shape(x))


def _assigned(
    op: Builder,
    x: Value,
    grid: Sequence[list[int]],
    block: Value,
    reduction: str | None,
    along: int = 0,
) -> Value:
    """`x` with `block` at the grid's places, which are sorted, on the axes from `along` on."""
    if along == len(grid):
        combine = _SCATTER_REDUCTIONS.get(reduction or "none")
        return block if combine is None else getattr(op, combine)(x, block)
    places, size = grid[along], static_size(x, along)
    if places[-1] - places[0] < len(places):
        new = _assigned(op, _sliced(op, x, places, along), grid, block, reduction, along + 1)
        before, after = range(places[0]), range(places[-1] + 1, size)
        head, tail = ([_sliced(op, x, run, along)] if run else [] for run in (before, after))
        return joined(op, [*head, new, *tail], along)
    new = _assigned(op, op.Gather(x, places, axis=along), grid, block, reduction, along + 1)
    sources = np.arange(size, dtype=np.int64)
    sources[places] = size + np.arange(len(places))
    return op.Gather(op.Concat(x, new, axis=along), sources, axis=along)


@rule("node = Split(x, *_, axis=along, **_)")
def split(op: Builder, node: ir.Node, x: Value, along: int) -> list[Value]:
    """Split(x) → a Slice for each part"""
    lengths = [0 if shape(y)[along] == 0 else static_size(y, along) for y in node.outputs]
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [op.Slice(x, [start], [end], [along]) for start, end in edges]


DECOMPOSITIONS = [gather, gather_nd, scatter_nd, split]
