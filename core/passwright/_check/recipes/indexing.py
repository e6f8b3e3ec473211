"""Operators that read or write at given indices."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from passwright._check.instance import Shape
from passwright._check.recipes.arithmetic import axis_options
from passwright._check.site import Site


def _indices(site: Site, shape: Shape, size: int) -> Any:
    """In order or at random, and perhaps counted from the end."""
    count = math.prod(shape)
    ordered = (np.arange(count) + site.pick("start", (0, 0, 1))) % size
    data = site.pick("indices", [ordered, site.random("indices seed").integers(0, size, count)])
    return np.reshape(data - size * site.pick("from the end", (0, 0, 1)), shape)


def _gather(site: Site) -> None:
    axis = site.attr("axis", [None, *axis_options(max(len(site.shape), 1))]) or 0
    shape, front = list(site.shape or (2,)), axis % max(len(site.shape), 1)
    own = site.pick("own axes", [tuple(shape[front : front + count]) for count in (1, 0, 1, 2)])
    shape[front : front + len(own)] = [site.pick("rows", (*own[:1], 4, 3))]
    x = site.operand(0, shape, is_weight=site.flag("table"))
    site.setting(1, _indices(site, own, x.shape[axis]))


def _elements(site: Site) -> None:
    x = site.operand(0, site.of_rank(1))
    axis = site.attr("axis", [None, *axis_options(len(x.shape))]) or 0
    shape = [max(size - site.pick((at, "fewer"), (0, 0, 1)), 1) for at, size in enumerate(x.shape)]
    if site.name == "GatherElements":
        site.setting(1, _indices(site, tuple(shape), x.shape[axis]))
        return
    # Two updates of one element may land in either order.
    distinct = site.random("order").random(x.shape).argsort(axis)[tuple(map(slice, shape))]
    site.setting(1, distinct - x.shape[axis] * site.flag("from the end"))
    site.operand(2, shape, x.dtype)
    site.attr("reduction", (None, None, "add", "mul", "max"))


def _tuples(site: Site) -> None:
    x = site.operand(0, site.of_rank(1))
    depth = site.pick("depth", range(1, min(len(x.shape), 3) + 1))
    spans = [
        range(site.pick((axis, "from"), (0, 0, 1)) % size, size)
        for axis, size in enumerate(x.shape[:depth])
    ]
    grid = np.array(list(itertools.product(*spans)))
    shuffled = site.random("order").permutation(grid)[: site.size("count")]
    data = site.pick("indices", [grid, grid.reshape(*map(len, spans), depth), shuffled, grid[:1]])
    data = data - np.array(x.shape[:depth]) * site.pick("from the end", (0, 0, 1))
    if not site.is_open(1):
        data = np.zeros((x.shape[0], 1), np.int64)
    indices = site.operand(1, data.shape, np.int64, data=data)
    if site.name == "ScatterND":
        site.operand(2, (*indices.shape[:-1], *x.shape[indices.shape[-1] :]), x.dtype)
        site.attr("reduction", (None, None, "add", "mul", "max", "min"))


def _one_hot(site: Site) -> None:
    depth, shape = site.size("depth"), site.of_rank(1)[1:]
    site.setting(0, _indices(site, shape, depth))
    site.setting(1, depth)
    site.setting(2, site.pick("values", ([0, 1], [-1, 3])), site.dtype)
    site.attr("axis", [None, *axis_options(len(shape) + 1)])


def _reverse(site: Site) -> None:
    x = site.operand(0, site.of_rank(2))
    time = site.attr("time_axis", (None, 1, 0)) or 0
    site.attr("batch_axis", [1 - time])
    site.setting(1, site.random("lengths").integers(1, x.shape[time] + 1, x.shape[1 - time]))


RECIPES = {
    "Gather": _gather,
    "GatherElements ScatterElements": _elements,
    "GatherND ScatterND": _tuples,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse,
}
