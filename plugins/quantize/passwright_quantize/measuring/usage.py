"""How often each layer runs, and on what shapes. One inside If or Loop may not run at all."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from passwright import Context, Feed
from passwright_quantize import samples
from passwright_quantize.forms import qdq
from passwright_quantize.layers import Array, Convolution, Layer, Product, Table
from passwright_quantize.measuring.accuracy import Gauge

_MULTIPLY_ADDS_A_SECOND = 2.5e10
_LEAST_ROWS = 8  # fewer take as long, since the weights must be read


def occurrences(evaluated: Any) -> list[Array]:
    """`context.evaluate` gives a list only for a value inside a subgraph."""
    return evaluated if isinstance(evaluated, list) else [evaluated]


class Usage:
    """From the typical feed, or for a layer that it does not reach, from the first that does."""

    def __init__(self, context: Context, layers: Sequence[Layer], gauge: Gauge) -> None:
        self._layers = layers
        self._shapes: dict[ir.Value, tuple[int, ...]] = {}
        self._runs: dict[ir.Value, tuple[int, int]] = {}  # the first feed's number, and how often
        self._reached: set[ir.Value] = set()  # by the samples, which the typical feed may not be
        self.elements: dict[ir.Value, int] = {}  # the most that one run has given
        self.places: list[int] = []  # a few, which together reach every layer that any does
        self.seconds = 1e-4  # an estimate for a sample, which is the same on any machine
        edit, shapes = context.edit(copy=True), {}
        for value in dict.fromkeys(value for layer in layers for value in _around(layer)):
            with edit.after(value) as op:
                shapes[value] = op.Shape(value)
        sizes = {place: samples.size_of(gauge.feeds(place)[0]) + 1 for place in gauge.places}
        places = sorted(sizes, key=lambda place: -sizes[place])
        tried: list[tuple[int | None, Feed]] = [(None, gauge.typical_feed)]
        feeds = itertools.chain(tried, ((p, feed) for p in places for feed in gauge.feeds(p)))
        for_places, for_runs = itertools.tee(feeds)
        results = context.evaluate([*shapes.values()], (feed for _, feed in for_runs), edit.model)
        for number, ((place, _), found) in enumerate(zip(for_places, results)):
            listed = [[tuple(shape.tolist()) for shape in occurrences(each)] for each in found]
            self._add(number, place, dict(zip(shapes, listed)))
            if len(self._reached) == len(layers):
                break
        self.seconds *= statistics.mean(sizes.values()) / max(sizes.values())
        self.seconds *= len(gauge.feeds(places[0]))

    def _add(
        self, number: int, place: int | None, shapes: dict[ir.Value, list[tuple[int, ...]]]
    ) -> None:
        work = 0.0
        for value, each in shapes.items():
            self.elements[value] = max(self.elements.get(value, 0), sum(map(math.prod, each)))
        for layer in self._layers:
            if not (results := shapes[layer.output]):
                continue
            self._runs.setdefault(layer.output, (number, len(results)))
            for value in _around(layer):
                self._shapes.setdefault(value, shapes[value][0])
            if place is not None and layer.output not in self._reached:
                self._reached.add(layer.output)
                self.places += [place] * (place not in self.places)
            if not isinstance(layer, Table):
                width = layer.width if isinstance(layer, Product) else layer.weight.shape[0]
                rows = sum(max(math.prod(shape) / width, _LEAST_ROWS) for shape in results)
                work += rows * layer.weight.size
        self.seconds = max(self.seconds, work / _MULTIPLY_ADDS_A_SECOND)

    def reaches(self, layer: Layer) -> bool:
        return layer.output in self._reached

    def shape(self, value: ir.Value) -> tuple[int, ...]:
        return self._shapes[value]

    def runs(self, layers: Sequence[Layer]) -> dict[Layer, int]:
        """How often each runs, on the first feed that reaches any of them."""
        first = min(self._runs[layer.output][0] for layer in layers)
        found = {layer: self._runs[layer.output] for layer in layers}
        return {layer: count for layer, (number, count) in found.items() if number == first}


def _around(layer: Layer) -> list[ir.Value]:
    ranged = qdq.ranged_values(layer) if isinstance(layer, Convolution) else []
    return [layer.x, *ranged, *layer.inputs, layer.output]
