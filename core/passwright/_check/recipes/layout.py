"""Operators that rearrange, repeat, cut or pad their data."""

from __future__ import annotations

import itertools
import math

import numpy as np

from passwright._check.instance import Shape
from passwright._check.recipes.arithmetic import axis_options, some_axes
from passwright._check.site import Site

_END = 2**63 - 1


def _regrouped(site: Site, shape: Shape) -> Shape:
    """Another shape with as many elements: axes are merged, parted, added or dropped."""
    sizes = list(shape)
    for step in range(site.pick("steps", (1, 1, 2, 0, 3))):
        way = site.pick((step, "way"), ("merge", "part", "part", "add", "drop", "reverse"))
        at = site.pick((step, "at"), range(max(len(sizes), 1)))
        if way == "add" or not sizes:
            sizes.insert(at + site.flag((step, "after")), 1)
        elif way == "merge":
            sizes[at : at + 2] = [math.prod(sizes[at : at + 2])]
        elif way == "part":
            factor = site.pick((step, "factor"), [n for n in (2, 3, 4, 1) if sizes[at] % n == 0])
            pair = [sizes[at] // factor, factor]
            sizes[at : at + 1] = pair[::-1] if site.flag((step, "after")) else pair
        else:
            sizes = [size for size in sizes if size != 1] if way == "drop" else sizes[::-1]
    return tuple(sizes)


def _reshape(site: Site) -> None:
    x = site.operand(0, _regrouped(site, site.shape))
    fits = math.prod(x.shape) == math.prod(site.shape)
    target = list(site.shape if fits else _regrouped(site, x.shape))
    if target and site.sometimes("inferred"):
        target[site.pick("inferred axis", range(len(target)))] = -1
    if target and target[:1] == list(x.shape[:1]) and site.sometimes("copied"):
        target[0] = 0
    site.setting(1, np.array(target, np.int64))
    site.attr("allowzero", (None, None, None, 1))


def _flatten(site: Site) -> None:
    x = site.operand(0, _regrouped(site, site.shape))
    site.attr("axis", [None, *range(len(x.shape) + 1), -1])


def _squeeze(site: Site) -> None:
    rank = len(site.shape) + site.pick("count", (1, 1, 2))
    axes = site.literal(1) or sorted(
        {site.pick((n, "axis"), range(rank)) for n in range(len(site.shape), rank)}
    )
    x = site.operand(0, np.expand_dims(np.empty(site.shape), axes).shape)
    if any(axis >= len(x.shape) or x.shape[axis] != 1 for axis in axes):
        axes = [axis for axis, size in enumerate(x.shape) if size == 1][:1]
    site.setting(1, _either_end(site, axes or [len(x.shape)], len(x.shape)), optional=True)


def _unsqueeze(site: Site) -> None:
    rank = max(len(site.shape), 1)
    ones = [axis for axis, size in enumerate(site.shape) if size == 1]
    axes = site.pick("axes", [ones[:1], ones, ones[-1:]]) or [site.pick("axis", range(rank))]
    axes = [axis % rank for axis in site.literal(1) or axes]
    x = site.operand(0, [size for axis, size in enumerate(site.shape) if axis not in axes])
    site.setting(1, _either_end(site, axes, len(x.shape) + len(axes)))


def _either_end(site: Site, axes: list[int], rank: int) -> list[int]:
    axes = axes[::-1] if site.sometimes("reversed") else axes
    return [axis - rank for axis in axes] if site.flag("from the end") else axes


def _transpose(site: Site) -> None:
    rank = len(shape := site.of_rank(2))
    in_order = list(range(rank))
    usual = [[*in_order[:-2], rank - 1, rank - 2], None, in_order, [0, *in_order[2:], 1]]
    usual += [[0, 2, 1, *in_order[3:]]] if rank > 2 else []
    shuffled = site.random("order").permutation(rank).tolist()
    named = [each for each in site.vocabulary.orders if len(each) == rank]
    order = site.attr("perm", [*usual, shuffled, shuffled, shuffled, *named]) or in_order[::-1]
    shape = shape if len(order) == rank else site.new_shape("own", len(order))
    site.operand(0, [shape[order.index(axis)] for axis in range(len(order))])


def _expand(site: Site) -> None:
    few = [1 if site.flag(("one", axis)) else size for axis, size in enumerate(site.shape)]
    x = site.operand(0, few[site.pick("dropped", (0, 0, 1, len(few))) :])
    full = (
        np.broadcast_shapes(x.shape, site.shape)
        if x.shape == tuple(few[len(few) - len(x.shape) :])
        else x.shape
    )
    partial = [1 if site.flag(("kept", axis)) else size for axis, size in enumerate(full)]
    site.setting(1, np.array(site.pick("sizes", [full, full, partial, x.shape]), np.int64))


def _tile(site: Site) -> None:
    x = site.operand(0, site.of_rank(1))
    repeats = [site.pick((axis, "times"), (1, 1, 2, 3)) for axis in range(len(x.shape))]
    site.setting(1, repeats)


def _concat(site: Site) -> None:
    count, shape = site.spread(), list(site.of_rank(1))
    axis = site.attr("axis", axis_options(len(shape)))
    if not -len(shape) <= axis < len(shape):
        shape = list(site.new_shape("own", axis + 1 if axis >= 0 else -axis))
    dtype, whole = site.dtype, shape[axis]
    for index in sorted(range(count), key=site.is_open):
        shape[axis] = site.pick(
            (index, "length"), (max(whole // count, 1), 1, 2, 0, max(whole // count, 1))
        )
        part = site.operand(index, shape, dtype)
        shape, dtype = list(part.shape), part.dtype
        if (siblings := site.siblings(part))[1:] and site.flag("all parts"):
            site.operands = dict(enumerate(siblings))
            return


def _split(site: Site) -> None:
    count = site.outputs = site.fixed_outputs or max(site.outputs, site.pick("parts", (2, 1, 3)))
    shape = list(site.of_rank(1))
    axis = site.attr("axis", [*axis_options(len(shape)), None]) or 0
    shape[axis] *= count
    size = site.operand(0, shape).shape[axis]
    even = [size // count] * (count - 1)
    lengths = site.pick("lengths", [even, even, [1] * (count - 1), [0] * (count - 1)])
    site.setting(1, [*lengths, size - sum(lengths)], optional=True)


def _slice(site: Site) -> None:
    shape = list(site.of_rank(1))
    axes = site.literal(3) or some_axes(site, len(shape))
    wanted = [shape[axis] for axis in axes]
    for axis in axes:
        shape[axis] = site.pick((axis, "longer"), (2 * shape[axis], shape[axis], shape[axis] + 1))
    x = site.operand(0, shape)
    bounds = []
    for index, (axis, length) in enumerate(zip(axes, wanted)):
        size = x.shape[axis]
        forwards = [(0, length, 1), (0, _END, 1), (size - length, size, 1), (-length, _END, 1)]
        others = [
            (1, 2, 1),
            (0, size, 2),
            (1, -1, 1),
            (-1, -size - 1, -1),
            (size, 0, -2),
            (0, 1, 1),
            (-1, _END, 1),
        ]
        bounds.append(site.pick((index, "bounds"), [*forwards, *forwards, *others]))
    starts, ends, steps = zip(*bounds)
    site.setting(1, starts)
    site.setting(2, ends)
    site.setting(3, axes, optional=site.sometimes("first axes"))
    site.setting(4, steps, optional=True)


def _pad(site: Site) -> None:
    x = site.operand(0, site.of_rank(1))
    rank = len(x.shape)
    axes = site.setting(3, some_axes(site, rank), optional=True) if site.flag("has axes") else None
    padded = site.pick("padded", [range(2, rank), range(rank), range(0)])
    amounts = [
        site.pick((side, axis), (1, 0, 2, 1, -1)) if axis % rank in padded else 0
        for side, axis in itertools.product(("before", "after"), axes or range(rank))
    ]
    site.setting(1, amounts)
    site.optional(2, (), x.dtype, data=site.pick("fill", (0, None, -math.inf)), is_weight=True)
    site.attr("mode", (None, None, "constant", "reflect", "edge", "wrap"))


def _blocks(site: Site) -> None:
    block = site.attr("blocksize", (2, 3, 1))
    batch, channels, height, width = (min(size, 3) for size in site.of_rank(4, 4))
    if site.name == "DepthToSpace":
        site.operand(0, (batch, channels * block**2, height, width))
        site.attr("mode", (None, "CRD", "DCR"))
    else:
        site.operand(0, (batch, channels, height * block, width * block))


def _sizes(site: Site) -> None:
    x = site.operand(
        0, site.new_shape("own", site.pick("rank", (2, 3, 1))), site.pick("of", ("f4", "i8"))
    )
    if site.name == "Shape":
        site.attr("start", (None, None, 1, -1))
        site.attr("end", (None, None, len(x.shape), 1, -1))


def _fill(site: Site) -> None:
    site.setting(0, np.array(site.shape, np.int64))
    site.attr("value", [np.full(1, number).astype(site.dtype) for number in (1, 0, 2.5)])


def _range(site: Site) -> None:
    dtype = site.dtype if site.dtype.name in ("float32", "int32") else np.int64
    for index, options in enumerate([(0, 0, 1), (site.of_rank(1)[0], 3), (1, 1, 2)]):
        site.setting(index, site.pick(index, options), dtype)


RECIPES = {
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Expand": _expand,
    "Tile": _tile,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "DepthToSpace SpaceToDepth": _blocks,
    "Shape Size": _sizes,
    "ConstantOfShape": _fill,
    "Range": _range,
}
