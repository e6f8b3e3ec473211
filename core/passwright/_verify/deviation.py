"""The relative error of one tensor, in a form that adds up over samples."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from passwright._tensors.lazy import Array

_SAMPLE = 1 << 16  # elements in which a gap is looked for
_GAP = 16  # the least ratio between masks and the other elements
_LEAST_MASK, _LEAST_OTHER = 64, 2**-10
_LOWEST_HALF, _WEAKEST_MASK = -65504, -1e4


@dataclasses.dataclass(frozen=True)
class Deviation:
    """Of one part of an output. Add those of several samples with `+`, starting from an empty one.

    For floats, `lost` and `total` are sums of squares. Otherwise they count changed and all
    elements.
    """

    lost: float = 0.0
    total: float = 0.0
    is_float: bool = True
    whole: float = 0.0  # the total of the whole output, which stands in if the part is all zeros
    agreed: int = 0  # of the `predictions`, where the part holds scores that choose a class
    predictions: int = 0

    def __add__(self, other: Deviation) -> Deviation:
        return Deviation(
            self.lost + other.lost,
            self.total + other.total,
            self.is_float and other.is_float,
            self.whole + other.whole,
            self.agreed + other.agreed,
            self.predictions + other.predictions,
        )

    @staticmethod
    def of_scores(expected: Any, actual: Any) -> Deviation:
        """Of class scores along the last axis: without their offset, and with their winners."""
        a, b = np.asarray(expected), np.asarray(actual)
        if not a.ndim or not a.size or a.shape[-1] < 2:
            return Deviation()
        same = a.argmax(-1) == b.argmax(-1) if a.shape == b.shape else np.zeros(a.shape[:-1])
        winners = Deviation(agreed=int(same.sum()), predictions=same.size)
        return deviations(a, b, -1)[""] + winners

    @property
    def error(self) -> float:
        """The relative L2 error of floats, or else the share of elements that changed."""
        total = self.total or self.whole
        ratio = self.lost / total if total else math.inf if self.lost else 0.0
        return math.sqrt(ratio) if self.is_float else ratio


UNLIKE = Deviation(math.inf)  # of results that differ in kind or shape


def deviations(expected: Array, actual: Array, axis: int | None = None) -> dict[str, Deviation]:
    """That of the elements under "", and apart from it that of any masks among them.

    With `axis`, they are scores that compete along it, so their common offset does not count.
    """
    if expected.shape != actual.shape or _is_float(expected) != _is_float(actual):
        return {"": UNLIKE}
    if not _is_float(expected):
        changed = int(np.count_nonzero(expected != actual))
        return {"": Deviation(changed, expected.size, is_float=False)}
    wide: Any = np.float64 if np.float64 in (expected.dtype, actual.dtype) else np.float32
    a, b = (np.atleast_1d(each).astype(wide, copy=False) for each in (expected, actual))
    with np.errstate(all="ignore"):
        masks = _masks(a)
        if masks is None:
            return {"": _squared(a, b, axis, None)}
        others = _squared(np.where(masks, 0, a), np.where(masks, 0, b), axis, masks)
        a, b = a[masks], b[masks]
        # A mask that float16 cannot hold may become any other that still hides its element.
        is_kept = (a == b) | np.isnan(a) & np.isnan(b) | (a < _LOWEST_HALF) & (b <= _WEAKEST_MASK)
        lost = _sum_of_squares((a - b)[~is_kept])
        total = _sum_of_squares(a[np.isfinite(a) & (a >= _LOWEST_HALF) | np.isfinite(a) & ~is_kept])
        return {"": others, "masks": Deviation(lost, total) if math.isfinite(lost) else UNLIKE}


def _is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def _squared(a: Array, b: Array, axis: int | None, masks: Array | None) -> Deviation:
    lost = a - b
    if axis is not None and a.size:
        others = np.ones(a.shape, bool) if masks is None else ~masks
        count = np.maximum(others.sum(axis, keepdims=True), 1)
        a, lost = ((x - x.sum(axis, np.float64, keepdims=True) / count) * others for x in (a, lost))
    error = _sum_of_squares(lost)
    return Deviation(error if math.isfinite(error) else math.inf, _sum_of_squares(a))


def _sum_of_squares(array: Array) -> float:
    flat = array.reshape(-1)
    return float(np.einsum("i,i->", flat, flat, dtype=np.float64))


def _masks(array: Array) -> Array | None:
    """Elements that are not finite, or far larger than all others and negative or all alike."""
    if not array.size:
        return None
    peak = max(-float(array.min()), float(array.max()))
    if peak < _LEAST_MASK:
        return None
    sizes, odd = np.abs(array), None
    if not math.isfinite(peak):
        odd = ~np.isfinite(array)
        sizes[odd] = 0
    some = sizes.reshape(-1)[:: max(1, sizes.size // _SAMPLE) | 1]
    steps = np.unique(np.concatenate([some, [sizes.min(), sizes.max()]]))
    lower, upper = steps[:-1], steps[1:]
    for gap in np.flatnonzero(
        (upper / _GAP >= lower) & (upper >= _LEAST_MASK) & (lower >= _LEAST_OTHER)
    ):
        large: Array = sizes >= upper[gap] / 2
        values = array[large]
        if (values < 0).all() or (np.abs(values) == upper[gap]).all():
            return large if odd is None else large | odd
    return odd
