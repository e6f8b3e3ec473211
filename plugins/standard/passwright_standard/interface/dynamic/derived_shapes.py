"""Sizes that a node states as numbers, although they may be meant to follow a free size."""

import functools
import itertools
from collections.abc import Collection, Iterator

import onnx_ir as ir

from passwright import Trait, Value, const, traits
from passwright_standard.interface.dynamic.derived_numbers import Doubt
from passwright_standard.interface.dynamic.node_view import Site
from passwright_standard.interface.dynamic.replacements import Stretching
from passwright_standard.interface.dynamic.tracing import Trace

_REPEATS = ("Expand", "Resize", "Tile")
_FILLS = ("ConstantOfShape", "EyeLike", "OneHot", "Range")
_CARRIES = Trait.ELEMENTWISE | Trait.UNARY | Trait.MOVES_DATA


def stated_sizes(graph: ir.Graph, trace: Trace, sizes: Collection[int]) -> Iterator[Doubt]:
    free = trace.free_axes()

    @functools.cache
    def is_absorbed(value: Value) -> bool:
        """Whether every use of the value is stretched to the free size in the end."""
        return not value.is_graph_output() and all(
            index in mend.expanded
            if isinstance(mend := trace.mends.get(user), Stretching)
            else traits(user) & _CARRIES
            and free.keys().isdisjoint(user.inputs)
            and all(map(is_absorbed, user.outputs))
            for user, index in value.uses()
        )

    crossed: set[Value | None] = set()  # the values behind a node that works along a free axis
    for node in graph:
        site = Site(node)
        first = site.input(0)
        # What is made of a summary of the axis may be meant to get any size that follows from it.
        is_summary = site.name in _REPEATS and first in crossed and not trace.long_axes(first)
        made = [size for size in _made_sizes(site, trace) if is_summary or size in sizes]
        if made and not is_absorbed(node.outputs[0]):
            yield node, f"makes an axis of a size, {made[0]},"
        elif reason := _idle_setting(site, trace):
            yield node, reason
        if node in trace.crossings or not crossed.isdisjoint(node.inputs):
            crossed.update(node.outputs)


def _made_sizes(site: Site, trace: Trace) -> list[object]:
    """The fixed sizes of the result that only settings and constants give it."""
    if Trait.ELEMENTWISE in traits(site.node):
        sources = [value for value in site.inputs if value and not const(value)]
    elif site.name in _REPEATS or site.name in _FILLS:
        sources = list(filter(None, site.inputs[:1])) if site.name in _REPEATS else []
    else:
        return []
    result = site.node.outputs[0]
    shape, free = trace.shape(result), trace.free_axes().get(result, ())
    columns = itertools.zip_longest(shape[::-1], *(trace.shape(each)[::-1] for each in sources))
    return [
        size
        for back, (size, *given) in enumerate(columns, 1)
        if isinstance(size, int)
        and size > 1
        and size not in given
        and len(shape) - back not in free
    ]


def _idle_setting(site: Site, trace: Trace) -> str | None:
    """A node that leaves a free axis as it is may be there to change it at other sizes."""
    long, computed = trace.long_axes(site.input(0)), trace.computed_positions(site)
    if not long:
        return None
    if site.name == "Pad" and site.content(1) and not any(site.numbers(1)):
        return "pads by an amount, 0,"
    if site.name == "Resize" and site.input(3) and not computed(3) and long != [0]:
        return "has a size"  # which is the same for a batch, but may be fixed for an image
    if site.name == "Reshape" and not computed(1):
        following = trace.long_axes(site.node.outputs[0])
        result = site.result_shape()
        for size in {site.shape()[axis] for axis in long} - {2, *(result[a] for a in following)}:
            if result.count(size) >= site.shape().count(size):
                return f"gives another axis a size, {size},"
    return None
