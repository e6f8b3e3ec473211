"""GridSample, as a Gather for each neighbour of a point, and a weighted sum."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from passwright import Builder, Value, dtype, need, rank, rule
from passwright_standard._common.sizes import size_of
from passwright_standard.legalize.operands import cast, positions

_CUBIC_SLOPE = -0.75
_MARGIN = 3  # a point this far from the image has no neighbour in it


class _Tap(NamedTuple):
    """A neighbour along one axis. Its weight is None if it is the only one."""

    place: Value
    weight: Value | None


@rule("GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=is_aligned)")
def grid_sample(
    op: Builder, x: Value, grid: Value, mode: str, padding: str, is_aligned: int
) -> Value:
    """GridSample(x, grid) → a weighted sum of Gathers from the pixels of x"""
    mode, count = mode.removeprefix("bi"), rank(x) - 2
    need(mode in ("nearest", "linear", "cubic"), f"GridSample has the mode {mode!r}")
    need(padding in ("zeros", "border", "reflection"), f"GridSample pads by {padding!r}")
    need(dtype(x).kind == "f", "GridSample's input does not hold floats")
    need(count <= 3, "GridSample has more than three spatial axes")
    wide = np.promote_types(dtype(x), np.float32)  # float16 cannot count the pixels of an image
    image, grid = cast(op, x, wide), cast(op, grid, wide)
    # Each spatial axis gets one more pixel, of zeros, for all that lies outside.
    image = op.Pad(image, [0] * (count + 4) + [1] * count)
    channels_last = op.Transpose(image, perm=[0, *range(2, count + 2), 1])
    pixels = op.Reshape(channels_last, op.Concat([-1], size_of(op, x, 1), axis=0))
    by_axis = []
    for along in range(2, count + 2):
        size = op.Cast(size_of(op, x, along), to=wide)
        coordinate = op.Gather(grid, count + 1 - along, axis=count + 1)
        point = _in_pixels(op, coordinate, size, is_aligned)
        if padding != "reflection":  # an infinite point would have no weights
            point = op.Min(op.Max(point, -_MARGIN), op.Add(size, _MARGIN))
        taps = _taps(op, point, mode)
        by_axis.append([_Tap(_padded(op, at, size, padding, is_aligned), w) for at, w in taps])
    terms = []
    for corner in itertools.product(*by_axis):
        place = positions(op, coordinate, 0)
        for along, tap in enumerate(corner, 2):
            place = op.Add(op.Mul(place, size_of(op, image, along)), tap.place)
        term = op.Gather(pixels, place)
        if weights := [tap.weight for tap in corner if tap.weight is not None]:
            term = op.Mul(term, op.Unsqueeze(functools.reduce(op.Mul, weights), [count + 1]))
        terms.append(term)
    y = op.Transpose(functools.reduce(op.Add, terms), perm=[0, count + 1, *range(1, count + 1)])
    return cast(op, y, dtype(x))


def _in_pixels(op: Builder, coordinate: Value, size: Value, is_aligned: int) -> Value:
    """Computed in the order of ONNX's definition, so that a tie stays one."""
    if is_aligned:
        return op.Mul(op.Mul(op.Add(coordinate, 1), 0.5), op.Sub(size, 1))
    return op.Mul(op.Sub(op.Mul(op.Add(coordinate, 1), size), 1), 0.5)


def _taps(op: Builder, point: Value, mode: str) -> list[_Tap]:
    if mode == "nearest":
        return [_Tap(op.Round(point), None)]
    first = op.Floor(point)
    before = op.Sub(point, first)
    after = op.Sub(1, before)
    if mode == "linear":
        return [_Tap(first, after), _Tap(op.Add(first, 1), before)]

    def near(d: Value) -> Value:
        slope = op.Sub(op.Mul(d, _CUBIC_SLOPE + 2), _CUBIC_SLOPE + 3)
        return op.Add(op.Mul(slope, op.Mul(d, d)), 1)

    ends = op.Mul(op.Mul(before, after), _CUBIC_SLOPE)
    weights = op.Mul(ends, after), near(before), near(after), op.Mul(ends, before)
    return [_Tap(op.Add(first, step), weight) for step, weight in enumerate(weights, -1)]


def _padded(op: Builder, place: Value, size: Value, padding: str, is_aligned: int) -> Value:
    """The index of the pixel that stands for a place. It is `size` for a zero."""
    last = op.Sub(size, 1)
    if padding == "reflection":
        edge, span = (0, op.Max(last, 1)) if is_aligned else (-0.5, size)
        distance, period = op.Sub(place, edge), op.Mul(span, 2)
        rest = op.Sub(distance, op.Mul(op.Floor(op.Div(distance, period)), period))
        place = op.Sub(op.Add(span, edge), op.Abs(op.Sub(rest, span)))
    if padding != "zeros":
        place = op.Min(op.Max(place, 0), last)
    is_inside = op.And(op.Greater(place, -1), op.Greater(size, place))  # which a NaN is not
    return op.Cast(op.Where(is_inside, place, size), to=ir.DataType.INT64)


DECOMPOSITIONS = [grid_sample]
