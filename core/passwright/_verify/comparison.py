"""How far apart two results are, and whether that is more than rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from passwright._tensors.lazy import Array
from passwright._verify.deviation import deviations

NOISE_MARGIN = 20  # times the first model's own rounding noise
_SAMPLE = 1 << 16  # elements from which a typical size is taken
_GAP = 100  # a ratio between neighbouring sizes above which the larger are of another kind


class Tolerance(NamedTuple):
    """An element `a` may be off by `atol + rtol * (|a| + s)`, where `s` is its `small_size`."""

    rtol: float
    atol: float = 0.0


class Difference(NamedTuple):
    error: float  # the largest absolute one; infinite if the results are not even alike
    problem: str | None = None
    is_structural: bool = False  # a change of kind, shape or type, which no rounding explains


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def arrays_in(result: Any) -> list[Array]:
    """The tensors in an output, which may be a sequence, a map or an empty optional."""
    if isinstance(result, dict):
        return [np.array(list(result)), np.array(list(result.values()), np.float32)]
    if isinstance(result, list):
        return [array for each in result for array in arrays_in(each)]
    return [] if result is None else [np.asarray(result)]


def structural_change(expected: Any, actual: Any) -> str | None:
    first, second = arrays_in(expected), arrays_in(actual)
    if len(first) != len(second) or isinstance(expected, list) != isinstance(actual, list):
        return "the results are of different kinds or lengths"
    for a, b in zip(first, second):
        if a.shape != b.shape:
            return f"shape {list(a.shape)} became {list(b.shape)}"
        if is_float(a) != is_float(b):
            return f"type {a.dtype} became {b.dtype}"
    return None


def difference(
    expected: Any,
    actual: Any,
    tolerance: Tolerance,
    noisy: Sequence[Any] = (),
    *,
    only_finite: bool = False,
) -> Difference:
    """`noisy` holds the expected result under other roundings, whose spread is allowed for.

    With `only_finite`, elements at which the expected result has overflowed are left out.
    """
    if change := structural_change(expected, actual):
        return Difference(math.inf, change, is_structural=True)
    variants = [arrays_in(each) for each in noisy if not structural_change(expected, each)]
    parts = []
    for index, (a, b) in enumerate(zip(arrays_in(expected), arrays_in(actual))):
        others = [variant[index] for variant in variants]
        if is_float(a):
            parts.append(_of_floats(a, b, tolerance, others, only_finite))
        else:
            parts.append(_of_exact(a, b, tolerance, others))
    return max(parts, key=lambda part: (bool(part.problem), part.error), default=Difference(0))


def largest_error(expected: Any, actual: Any) -> float:
    """The largest absolute one where the expected result is finite."""
    if structural_change(expected, actual):
        return math.inf
    largest = 0.0
    for a, b in zip(arrays_in(expected), arrays_in(actual)):
        if a.dtype.kind not in "biu" and not is_float(a):
            largest = largest if np.array_equal(a, b) else math.inf
        elif not np.array_equal(a, b):
            with np.errstate(all="ignore"):
                errors = np.abs(np.subtract(a, b, dtype=np.promote_types(a.dtype, np.float32)))
            errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
            largest = max(largest, float(errors.max(initial=0, where=np.isfinite(a))))
    return largest


def _of_exact(
    expected: Array, actual: Array, tolerance: Tolerance, noisy: list[Array]
) -> Difference:
    wrong = np.asarray(expected != actual)
    if not wrong.any():
        return Difference(0)
    problem = f"{wrong.sum()} of {wrong.size} elements differ"
    if expected.dtype.kind not in "biu":
        return Difference(math.inf, problem)
    error = float(np.abs(expected.astype(np.float64) - actual.astype(np.float64)).max())
    for other in noisy:  # a tie, as in ArgMax, may fall either way
        wrong = wrong & (other != actual)
    return Difference(error, problem if wrong.any() and not 0 < error <= tolerance.atol else None)


def _of_floats(
    expected: Array, actual: Array, tolerance: Tolerance, noisy: list[Array], only_finite: bool
) -> Difference:
    if expected.dtype == actual.dtype and np.array_equal(expected, actual):
        return Difference(0)
    wide: Any = np.float64 if np.float64 in (expected.dtype, actual.dtype) else np.float32
    a, b = (np.atleast_1d(array).astype(wide) for array in (expected, actual))
    finite = np.isfinite(a)
    is_alike = only_finite or np.array_equal(a[~finite], b[~finite], equal_nan=True)
    if not (is_alike and np.isfinite(b[finite]).all()):
        return Difference(math.inf, "infinities or NaNs lie elsewhere")
    a[~finite] = b[~finite] = 0
    with np.errstate(all="ignore"):
        errors, sizes = np.abs(a - b), np.abs(a)
        # Subnormal numbers have few bits, and some runtimes flush them to zero.
        least = np.finfo(expected.dtype if expected.dtype.kind == "f" else np.float32).tiny
        allowed = tolerance.atol + tolerance.rtol * (sizes + small_size(sizes))
        allowed += least if tolerance.rtol else 0
        if noisy:
            spread = np.nan_to_num(np.max([np.abs(a - each) for each in noisy], axis=0))
            allowed += NOISE_MARGIN * np.maximum(spread, _slice_means(spread))
        excess = np.where(errors > 0, errors / allowed, 0)
    worst = np.unravel_index(excess.argmax(), excess.shape) if excess.size else None
    if worst is None or excess[worst] <= 1:
        return Difference(float(errors.max(initial=0)))
    problem = f"{a[worst]:.6g} became {b[worst]:.6g}, where {allowed[worst]:.2g} is allowed"
    return Difference(float(errors.max()), problem)


def small_size(sizes: Array) -> Array:
    """For each element, the size of the small ones around it, however large the others are.

    That is the least of the mean size in each row, column or channel that holds it, and of the
    tenth percentile of its cluster. Wide gaps between the tensor's sizes set the clusters apart.
    """
    sample = np.unique(sizes.reshape(-1)[:: max(1, sizes.size // _SAMPLE) | 1])
    sample = sample[sample > 0]
    if not sample.size:
        return np.zeros((), sizes.dtype)
    starts = np.flatnonzero(sample[2:] / _GAP > sample[1:-1]) + 2
    percentiles = np.array([each[len(each) // 10] for each in np.split(sample, starts)])
    of_cluster = percentiles[np.searchsorted(sample[starts] / _GAP, sizes) if starts.size else 0]
    means = _slice_means(sizes)
    # A channel that is all zeros, as after a Relu, says nothing of the rounding in it.
    return np.asarray(np.minimum(of_cluster, np.where(means > 0, means, np.inf)))


def _slice_means(array: Array) -> Array:
    """For each element, the least mean among the slices that hold it, one for each axis."""
    least = np.asarray(array.mean() if array.size else 0)
    for axis, size in enumerate(array.shape):
        if 1 < size < array.size:
            others = tuple(each for each in range(array.ndim) if each != axis)
            least = np.minimum(least, array.mean(others, keepdims=True))
    return least


def relative_error(expected: Any, actual: Any) -> float:
    """The relative L2 error of an output; for integers, the share of elements that differ."""
    pairs = zip(arrays_in(expected), arrays_in(actual))
    return max((deviations(a, b)[""].error for a, b in pairs), default=0.0)
