"""The numbers in one generated input."""

from __future__ import annotations

import dataclasses
import enum
import math
from typing import Any

import numpy as np

from passwright._inputs.hints import Hints
from passwright._inputs.sizes import Sizes
from passwright._tensors.lazy import Array

_WIDE_SCALE = 10
_EXACT_IN_DOUBLE = 2**53  # onnxruntime computes some integer operators in floating point


class Style(enum.Enum):
    ORDINARY = "signed numbers near 1"
    POSITIVE = "numbers between 0 and 1"
    SMALL = "positive floats, and integers of 0 and 1"
    WIDE = "large floats, integers from all of their type's range, and negative indices"
    AROUND = "numbers on and around the thresholds in the graph"
    ABOVE = "numbers above all thresholds"
    BELOW = "numbers below all thresholds"
    TIES = "a few multiples of a half, each many times"
    ZERO_ROWS = "zeros at the first index of each axis, and a row that is masked entirely"
    ZEROS = "nothing but zeros"
    NOT_FINITE = "NaN and infinities, where the graph tests for them"


USUAL = (Style.ORDINARY, Style.POSITIVE, Style.SMALL)
_AT_THRESHOLDS = (Style.AROUND, Style.ABOVE, Style.BELOW)


@dataclasses.dataclass
class ArrayMaker:
    """For the inputs of one feed. `turn` counts the feeds, so that masks go through their cases."""

    rng: np.random.Generator
    style: Style
    turn: int
    sizes: Sizes
    length: int  # the longest dynamic axis that is no batch

    def array(self, dtype: np.dtype[Any], hints: Hints, shape: list[int]) -> Array:
        data = np.array(self._data(dtype, hints, shape))
        is_count = hints.sets_sizes or (hints.is_length and dtype.kind in "iu")
        may_be_zero = dtype.kind != "O" and not is_count
        if self.style is Style.ZEROS and may_be_zero and not hints.is_mask:
            data[...] = 0
        elif self.style is Style.ZERO_ROWS and may_be_zero:
            for axis in (axis for axis, size in enumerate(shape) if size > 1):
                np.moveaxis(data, axis, 0)[0] = 0
        with np.errstate(all="ignore"):
            return data.astype(dtype)

    def _data(self, dtype: np.dtype[Any], hints: Hints, shape: list[int]) -> Any:
        rng, style, is_text = self.rng, self.style, dtype.kind == "O"
        categories = [each for each in hints.categories if isinstance(each, str) == is_text]
        if is_text:
            unknown = ["a", "b", "cat", ""] if style is Style.WIDE or not categories else []
            return rng.choice([*categories, *unknown], shape)
        if categories and style is not Style.WIDE:
            return rng.choice(categories, shape)
        if hints.is_mask and shape:
            return _padded(shape, self.turn)
        if dtype.kind == "b":
            is_uniform = style in (Style.ABOVE, Style.BELOW)
            return np.full(shape, style is Style.ABOVE) if is_uniform else rng.integers(0, 2, shape)
        if hints.tables:
            return self._indices(dtype, hints, shape)
        if dtype.kind in "iu":
            return self._integers(np.iinfo(dtype), hints, shape)
        is_careful = style is Style.SMALL or (hints.sets_sizes and style is not Style.ORDINARY)
        return self._floats(hints, shape, Style.POSITIVE if is_careful else style)

    def _floats(self, hints: Hints, shape: list[int], style: Style) -> Any:
        normal = self.rng.standard_normal(shape, np.float32)
        points = [*hints.thresholds, *hints.equals]
        reach = max(4 * hints.deeper_threshold, _WIDE_SCALE)
        match style:
            case Style.POSITIVE:
                return self.rng.uniform(0.1, 0.9, shape)
            case Style.WIDE:
                return normal * _WIDE_SCALE
            case Style.TIES if hints.meets_steps:
                return self.rng.choice([-1.5, -0.5, 0, 0.5, 2.5, 2.5, -1.5], shape)
            case Style.NOT_FINITE if hints.may_be_nan:
                odd = np.resize([np.nan, 0, np.inf, 0, -np.inf, 0, 0], shape)
                return np.where(odd == 0, normal, odd)
            case Style.AROUND if points:
                centres = self.rng.choice(points, shape)
                spread = self.rng.choice([0, 0.1, 1], shape) * (np.abs(centres) + 1)
                return centres + spread * normal
            case Style.AROUND:
                return normal * reach
            case Style.ABOVE:
                return max(points, default=0) + (np.abs(normal) + 0.5) * reach
            case Style.BELOW:
                return min(points, default=0) - (np.abs(normal) + 0.5) * reach
        return normal

    def _indices(self, dtype: np.dtype[Any], hints: Hints, shape: list[int]) -> Any:
        low, high = hints.index_range(self.sizes)
        if dtype.kind in "iu":
            low, high = (min(max(n, np.iinfo(dtype).min), np.iinfo(dtype).max) for n in (low, high))
        if self.style is Style.SMALL:
            return np.full(shape, low)
        if hints.scatters and math.prod(shape) <= high - low + 1:
            data = low + self.rng.choice(high - low + 1, shape, replace=False)
        else:
            data = self.rng.integers(low, high, shape, endpoint=True)
        if self.style is Style.WIDE and dtype.kind != "u":
            return np.where(self.rng.random(shape) < 0.5, data - (high - low + 1), data)
        return self._near_thresholds(data, hints, low, high)

    def _integers(self, limits: np.iinfo[Any], hints: Hints, shape: list[int]) -> Any:
        style, points = self.style, [round(each) for each in (*hints.thresholds, *hints.equals)]
        reach = max(100, round(4 * hints.deeper_threshold))
        if hints.is_length:
            low, high = (1, 1) if style is Style.SMALL else ((self.length + 1) // 2, self.length)
        elif style in (Style.SMALL, Style.TIES):
            low, high = 0, 1
        elif style is Style.WIDE and not hints.sets_sizes:
            low, high = -_EXACT_IN_DOUBLE, _EXACT_IN_DOUBLE
        elif style in _AT_THRESHOLDS and not hints.sets_sizes:
            low = max(points, default=0) + 1 if style is Style.ABOVE else min([0, *points]) - reach
            high = min(points, default=0) - 1 if style is Style.BELOW else max([0, *points]) + reach
        else:
            is_byte = limits.bits == 8 and not hints.sets_sizes
            low, high = (limits.min, limits.max) if is_byte else (-100, 100)
            low = 0 if style is Style.POSITIVE else low
        low, high = (min(max(end, limits.min), limits.max) for end in (low, high))
        data = self.rng.integers(low, max(low, high), shape, endpoint=True)
        if style is Style.WIDE and not hints.is_length:
            data = data >> self.rng.integers(0, 3, shape) * min(limits.bits, 54) // 3
        return self._near_thresholds(data, hints, low, high)

    def _near_thresholds(self, data: Any, hints: Hints, low: int, high: int) -> Any:
        points = [round(each) for each in (*hints.thresholds, *hints.equals)]
        near = [n for point in points for n in (point - 1, point, point + 1) if low <= n <= high]
        if not near or self.style is not Style.AROUND:
            return data
        shape = np.shape(data)
        return np.where(self.rng.random(shape) < 0.5, self.rng.choice(near, shape), data)


def _padded(shape: list[int], turn: int) -> Array:
    """A mask whose rows are in turn padded on the right, padded on the left, and full."""
    mask = np.ones(shape if len(shape) > 1 else [1, *shape], np.int64)
    mask[-turn % 3 :: 3, ..., (shape[-1] + 1) // 2 :] = 0
    mask[(1 - turn) % 3 :: 3, ..., : shape[-1] // 3] = 0
    return mask.reshape(shape)
