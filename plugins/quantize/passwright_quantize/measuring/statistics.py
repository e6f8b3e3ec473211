"""What the activations are like, and the numbers that each recipe takes from that."""

# ruff: noqa: SLF001 (its classes make more of their own kind)

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from passwright import Context
from passwright_quantize.families import Family, way_of
from passwright_quantize.forms import qdq, rounding
from passwright_quantize.forms.feedback import feedback_from
from passwright_quantize.layers import Array, Convolution, Layer, Numbers, Product, operator_of
from passwright_quantize.measuring.accuracy import Gauge
from passwright_quantize.measuring.usage import Usage, occurrences
from passwright_quantize.recipes import Recipe

_Key = TypeVar("_Key")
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
            weights = _row_weights(rows)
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

    @classmethod
    def joined(cls, parts: Sequence[Channels]) -> Channels:
        whole = cls(parts[0]._axis)
        for part in parts:
            whole.low, whole.high = (
                np.minimum(whole.low, part.low),
                np.maximum(whole.high, part.high),
            )
            whole._sum, whole._squares = whole._sum + part._sum, whole._squares + part._squares
            whole._weight += part._weight
            whole._extremes += part._extremes
        return whole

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


def _row_weights(rows: Array) -> Array:
    """A few huge rows, such as a transformer's separators, must not speak for all."""
    norms = np.einsum("rc,rc->r", rows, rows) + np.float32(1e-30)
    return np.minimum(np.median(norms) / norms, 1)


class Statistics:
    """Kept for each fold of the samples. They are taken for a part of a large model at a time."""

    def __init__(
        self,
        context: Context,
        layers: Sequence[Layer],
        gauge: Gauge,
        folds: Sequence[Sequence[int]],
        usage: Usage,
    ) -> None:
        self._context, self._gauge, self._usage, self._folds = context, gauge, usage, list(folds)
        keys = list(dict.fromkeys(key for layer in layers for key in _watched(layer)))
        self._by_fold = {key: [Channels(key[1]) for _ in folds] for key in keys}
        self._left_out: int | None = None
        self._inputs: dict[Layer, tuple[ir.Value, ...]] = {}  # of the family of each product
        self._feedback: dict[tuple[ir.Value, ...], dict[str, Path]] = {}
        self._row_norms: dict[Hashable, Array] = {}
        for part in _parts({key: usage.elements[key[0]] for key in keys}):
            for fold, arrays in self._evaluate([value for value, _ in part], "statistics"):
                with np.errstate(all="ignore"):
                    for key, each in zip(part, arrays):
                        for array in occurrences(each):
                            self._by_fold[key][fold].add(array)

    def _evaluate(self, values: Sequence[ir.Value], what: str) -> Iterator[tuple[int, list[Any]]]:
        folds = {p: n for n, fold in enumerate(self._folds) if n != self._left_out for p in fold}
        ours, theirs = itertools.tee((p, feed) for p in folds for feed in self._gauge.feeds(p))
        results = self._context.evaluate(values, (feed for _, feed in theirs))
        for (place, _), arrays in zip(ours, results):
            done = list(folds).index(place) + 1
            self._context.progress(f"collecting {what}: sample {done} of {len(folds)}")
            yield folds[place], arrays

    def pooled(self, families: Sequence[Family]) -> Statistics:
        """With the same numbers for all the products of a family."""
        other = copy.copy(self)
        inputs = {each: tuple(dict.fromkeys(e.x for e in each.layers)) for each in families}
        other._inputs = {layer: inputs[each] for each in families for layer in each.layers}
        return other

    def without(self, fold: int) -> Statistics:
        other = copy.copy(self)
        other._left_out = fold
        return other

    def add_feedback(self, families: Sequence[Family], folder: Path) -> None:
        """For rounding with error feedback. It grows with the square of a layer's depth."""
        products = [each.first for each in families if isinstance(each.first, Product)]
        depths = {self._inputs[layer]: layer.depth for layer in products}
        sizes = {
            key: n**2 + sum(map(self._usage.elements.__getitem__, key)) for key, n in depths.items()
        }
        for part in _parts(sizes):
            moments = {key: np.zeros((depths[key],) * 2, np.float32) for key in part}
            counts = dict.fromkeys(part, 0)
            values = list(dict.fromkeys(value for key in part for value in key))
            for _, arrays in self._evaluate(values, "correlations"):
                found = dict(zip(values, arrays))
                for key in part:
                    for array in (a for value in key for a in occurrences(found[value]) if a.size):
                        rows = array.reshape(-1, depths[key])
                        rows = rows * np.sqrt(_row_weights(rows))[:, None]
                        moments[key] += rows.T @ rows
                        counts[key] += len(rows)
            for key in part:
                self._feedback[key] = {}
                for name, array in feedback_from(moments.pop(key), counts[key]).items():
                    path = self._feedback[key][name] = folder / f"{name}{len(self._feedback)}.npy"
                    np.save(path, array)

    def _channels(self, values: Sequence[ir.Value], axis: int) -> Channels:
        """If only the fold that is left out has reached the values, it counts after all."""
        parts = [(n, e) for value in values for n, e in enumerate(self._by_fold[value, axis])]
        others = Channels.joined([each for fold, each in parts if fold != self._left_out])
        return others if others.is_usable else Channels.joined([each for _, each in parts])

    def planes(self) -> Mapping[ir.Value, Channels]:
        """Of the values around convolutions."""
        return {value: self._channels([value], 1) for value, axis in self._by_fold if axis == 1}

    def covers(self, layer: Layer) -> bool:
        """Whether the samples have given the layer activations: all finite, and not all zero."""
        return all(Channels.joined(self._by_fold[key]).is_usable for key in _watched(layer))

    def numbers(self, layer: Layer, recipe: Recipe) -> Numbers:
        if isinstance(layer, Convolution):
            values = qdq.ranged_values(layer)
            ranges = [np.clip(self._channels([v], 1).bounds, *_limits(v)) for v in values]
            mean = self._channels([layer.x], 1).mean
            return {"mean": mean, "ranges": np.array(ranges, np.float32).reshape(-1)}
        if not isinstance(layer, Product):
            return {}
        inputs = self._inputs.get(layer, (layer.x,))
        channels = self._channels(inputs, -1)
        numbers, low, high = {"mean": channels.mean}, channels.low, channels.high
        importance = channels.mean_square
        if recipe.balanced:
            low, high = low - channels.mean, high - channels.mean
            if recipe.block_bits:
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
        if recipe.feedback:
            numbers |= {name: np.load(path) for name, path in self._feedback[inputs].items()}
        return numbers

    def _norms(self, layer: Product) -> Array:
        if way_of(layer) not in self._row_norms:
            matrix = layer.matrix()
            self._row_norms[way_of(layer)] = np.sqrt(np.einsum("kn,kn->k", matrix, matrix))
        return self._row_norms[way_of(layer)]


def _parts(sizes: Mapping[_Key, int]) -> list[list[_Key]]:
    parts: list[list[_Key]] = []
    room = 0
    for key, size in sizes.items():
        if size > room or not parts:
            parts.append([])
            room = _ELEMENTS_AT_ONCE
        parts[-1].append(key)
        room -= size
    return parts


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
