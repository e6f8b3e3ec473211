"""Axes that an input declares as dynamic, although a constant in the graph still fixes them."""

import math
from collections.abc import Iterator

import onnx_ir as ir

from passwright import Dim, Refusal, axes_of, estimate, fact
from passwright_standard.interface.dynamic.derived_numbers import Doubt
from passwright_standard.interface.dynamic.node_view import Site


def held_size(graph: ir.Graph, size: Dim) -> int | None:
    """The only number that `size` can be, if some node demands one."""
    for node in graph:
        try:
            pairs = list(_equal_sizes(Site(node)))
        except Refusal:
            continue
        for free, fixed in pairs:
            times = estimate(free) // estimate(size)
            if times and free == times * size and isinstance(fixed, int) and fixed % times == 0:
                return fixed // times or None
    return None


def _equal_sizes(site: Site) -> Iterator[tuple[Dim, Dim]]:
    """Pairs of sizes that must be equal for the node to run."""
    if site.name == "Reshape":
        target = site.numbers(1)
        if min(target, default=0) > 0:
            yield math.prod(site.shape()), math.prod(target)
        return
    if site.name == "Squeeze":
        yield from ((site.shape()[axis], 1) for axis in site.numbers(1))
        return
    axes = axes_of(site.node)
    for label in {each for labels in axes.inputs for each in labels} - {None, *axes.resized}:
        sizes = [
            site.shape(index)[axis]
            for index, axis in axes.places(label)
            if label not in axes.broadcast.get(index, ())
        ]
        yield from ((first, second) for first in sizes for second in sizes)


def swallowed_batches(graph: ir.Graph, batch: Dim) -> Iterator[Doubt]:
    """The nodes that would run on a larger batch, but turn it into one sample."""
    for node in graph:
        site = Site(node)
        if site.name not in ("Reshape", "Resize") or site.inputs[0] is None:
            continue
        source, result = fact(site.inputs[0]).shape or (), fact(node.outputs[0]).shape or ()
        target = site.content(1 if site.name == "Reshape" else 3) or ()
        if source[:1] == (batch,) and target[:1] == result[:1] == (1,) and batch not in result:
            yield (
                node,
                "gives a batch of 1 (to have it changed, first fix the size with --input-shape)",
            )
