"""What the activations are like, and the numbers that each recipe takes from that."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from passwright import Context
from passwright_quantize.forms import qdq, rounding
from passwright_quantize.layers import Array, Convolution, Layer, Numbers, Product, operator_of
from passwright_quantize.recipes import Recipe
from passwright_quantize.samples import Feed

Shapes = Mapping[ir.Value, tuple[int, ...]]
Watched = tuple[ir.Value, int]  # a value, and the axis of its channels

_ELEMENTS_AT_ONCE = 48 << 20
_HEADROOM = 0.5  # of the gap between the median sample's peak and the highest
_FLOOR = 0.1  # of a typical channel's size: one that was quiet in the samples may not stay so


class Channels:
    """Running statistics of each channel of one value. No activation is kept."""

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self.low: Array = np.array(np.inf, np.float32)
        self.high: Array = -self.low
        self._extremes: list[tuple[float, float]] = []  # of each sample
        self._weight = 0.0
        self._sum: Array = np.zeros(())
        self._squares: Array = np.zeros(())

    def add(self, array: Array) -> None:
        if not array.size:
            return
        if self._axis == -1:
            rows = array.reshape(-1, array.shape[-1])
            low, high = rows.min(0), rows.max(0)
            # A few huge rows, such as a transformer's separators, must not speak for all.
            norms = np.einsum("rc,rc->r", rows, rows) + np.float32(1e-30)
            weights = np.minimum(np.median(norms) / norms, 1)
            self._weight += float(weights.sum())
            self._sum = self._sum + np.einsum("r,rc->c", weights, rows)
            self._squares = self._squares + np.einsum("r,rc,rc->c", weights, rows, rows)
        else:
            planes = (
                array.reshape(*array.shape[:2], -1) if array.ndim > 1 else array.reshape(1, 1, -1)
            )
            low, high = planes.min((0, 2)), planes.max((0, 2))
            self._weight += planes.shape[0] * planes.shape[2]
            self._sum = self._sum + planes.sum((0, 2))
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self._extremes.append((float(low.min()), float(high.max())))

    @property
    def is_usable(self) -> bool:
        if not self._weight > 0 or not np.isfinite([self.low, self.high, self._sum]).all():
            return False
        return bool(np.isfinite(self._squares).all() and (self.low.any() or self.high.any()))

    @property
    def mean(self) -> Array:
        return (self._sum / self._weight).astype(np.float32)

    @property
    def mean_square(self) -> Array:
        return (self._squares / self._weight).astype(np.float32)

    @property
    def headroom(self) -> Array:
        """Factors for both ends of the range. Where samples differ, unseen ones go further yet."""
        reach = np.maximum(np.array(self._extremes) * [-1, 1], 1e-30)
        return 1 + _HEADROOM * (1 - np.median(reach, 0) / reach.max(0))

    @property
    def bounds(self) -> Array:
        return np.array([self.low.min(), self.high.max()]) * self.headroom


def shapes_around(context: Context, layers: Sequence[Layer], feed: Feed) -> Shapes:
    """Of what the layers read and write, on one sample."""
    watched = (value for layer in layers for value, _ in _watched(layer))
    values = dict.fromkeys([*watched, *(value for layer in layers for value in layer.inputs)])
    edit = context.edit(copy=True)
    with edit.at_end() as op:
        shapes = [op.Shape(value) for value in values]
    [found] = context.evaluate(shapes, [feed], edit.model)
    return {value: tuple(shape.tolist()) for value, shape in zip(values, found)}


class Statistics:
    """From the calibration samples, one at a time, and for a part of a large model at a time."""

    def __init__(
        self,
        context: Context,
        layers: Sequence[Layer],
        places: Sequence[int],
        shapes: Shapes,
        growth: float = 1.0,
    ) -> None:
        """`shapes` are those of the typical sample, and the largest is `growth` times its size."""
        self._shapes, self._growth = shapes, growth
        self._channels = {key: Channels(key[1]) for layer in layers for key in _watched(layer)}
        self._row_norms: dict[Layer, Array] = {}
        for part in self._parts():
            feeds = (context.samples[index] for index in places)
            for done, arrays in enumerate(context.evaluate([value for value, _ in part], feeds)):
                context.progress(f"collecting statistics: sample {done + 1} of {len(places)}")
                with np.errstate(all="ignore"):
                    for key, array in zip(part, arrays):
                        self._channels[key].add(array)

    def _parts(self) -> list[list[Watched]]:
        parts: list[list[Watched]] = []
        room = 0.0
        for key in self._channels:
            size = math.prod(self._shapes[key[0]]) * self._growth
            if size > room or not parts:
                parts.append([])
                room = _ELEMENTS_AT_ONCE
            parts[-1].append(key)
            room -= size
        return parts

    def planes(self) -> Mapping[ir.Value, Channels]:
        """Of the values around convolutions."""
        return {value: each for (value, axis), each in self._channels.items() if axis == 1}

    def covers(self, layer: Layer) -> bool:
        """Whether the samples have given the layer activations: all finite, and not all zero."""
        return all(self._channels[key].is_usable for key in _watched(layer))

    def shape(self, value: ir.Value) -> tuple[int, ...]:
        return self._shapes[value]

    def numbers(self, layer: Layer, recipe: Recipe) -> Numbers:
        if isinstance(layer, Convolution):
            ranges = [np.clip(self._channels[k].bounds, *_limits(k[0])) for k in _watched(layer)]
            mean = self._channels[layer.x, 1].mean
            return {"mean": mean, "ranges": np.array(ranges, np.float32).reshape(-1)}
        if not isinstance(layer, Product):
            return {}
        channels = self._channels[layer.x, -1]
        numbers, low, high = {"mean": channels.mean}, channels.low, channels.high
        importance = channels.mean_square
        if recipe.balanced:
            low, high = low - channels.mean, high - channels.mean
            if recipe.kernel.startswith("blocks"):
                sizes = np.sqrt(importance)
            elif recipe.rotated or recipe.rows:
                sizes = np.sqrt(np.maximum(importance - np.square(channels.mean), 0))
            else:
                sizes = np.maximum(-low, high)
                sizes = tempered(sizes) if recipe.kernel == "qdq" else sizes
            factor = numbers["factor"] = balance(sizes, self._norms(layer))
            low, high, importance = low * factor, high * factor, importance * np.square(factor)
        if recipe.kernel == "qdq":
            numbers["ranges"] = (channels.headroom * [low.min(), high.max()]).astype(np.float32)
        if recipe.kernel == "blocks4":
            numbers["importance"] = floored(importance)
        return numbers

    def _norms(self, layer: Product) -> Array:
        if layer not in self._row_norms:
            matrix = layer.matrix()
            self._row_norms[layer] = np.sqrt(np.einsum("kn,kn->k", matrix, matrix))
        return self._row_norms[layer]


def floored(sizes: Array) -> Array:
    return rounding.usable(np.maximum(sizes, _FLOOR * sizes.mean()))


def tempered(peaks: Array) -> Array:
    """For fixed ranges, which would clip a channel that was amplified and then grows loud."""
    return peaks + peaks.mean()


def balance(activations: Array, weights: Array) -> Array:
    """Factors for the channels that share their unevenness between activations and weights."""
    factors = np.sqrt(floored(weights)) / np.sqrt(floored(activations))
    return (factors / np.median(factors)).astype(np.float32)


def _limits(value: ir.Value) -> tuple[float, float]:
    """Those of a Clip. A runtime fuses it into a convolution only if the range ends within them."""
    node, limits = value.producer(), [-math.inf, math.inf]
    if node is not None and operator_of(node) == "Clip":
        for place, limit in enumerate(node.inputs[1:]):
            if limit is not None and limit.const_value is not None:
                limits[place] = limit.const_value.numpy().item()
    return limits[0], limits[1]


def _watched(layer: Layer) -> list[Watched]:
    if isinstance(layer, Convolution):
        return [(value, 1) for value in qdq.ranged_values(layer)]
    return [(layer.x, -1)] if isinstance(layer, Product) else []
