"""Checking the user's samples, and holding some of them out."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from passwright import Context, Feed, UsageError

FEWEST = 4
_FOLDS = 3


def folds(places: Sequence[int]) -> list[Sequence[int]]:
    """Parts of the samples, each of which can be held out in turn."""
    return [places[start::_FOLDS] for start in reversed(range(_FOLDS))]


def spread(places: Sequence[int], at_most: int) -> list[int]:
    """Some of `places`, evenly from first to last."""
    count = min(len(places), at_most)
    return [places[index * len(places) // count] for index in range(count)]


def typical(context: Context, places: Sequence[int]) -> Feed:
    """The sample of median size."""
    sizes = {place: size_of(context.samples[place]) for place in places}
    median = sorted(sizes.values())[len(sizes) // 2]
    return context.samples[next(place for place in places if sizes[place] == median)]


def size_of(feed: Feed) -> int:
    return sum(each.size for each in feed.values() if isinstance(each, np.ndarray))


def check_samples(model: ir.Model, context: Context) -> None:
    count = len(context.samples)
    if count < FEWEST:
        names = ", ".join(str(v.name) for v in model.graph.inputs if v.const_value is None)
        given = f"there {'is' if count == 1 else 'are'} only {count}" if count else "there are none"
        raise UsageError(
            f"quantizing needs at least {FEWEST} samples of real inputs, better 16, and {given}; "
            f"give --samples DIR, with an .npz file of {names} for each, or replay a --plan"
        )
    for index, feed in enumerate(context.samples):
        for value in model.graph.inputs:
            if problem := _problem(value, feed):
                raise UsageError(f"{context.samples.label(index)}: input {value.name!r} {problem}")
    if (different := len(distinct(model, context))) < FEWEST:
        raise UsageError(
            f"quantizing needs at least {FEWEST} different samples, better 16, "
            f"and only {different} of the {count} differ"
        )


def distinct(model: ir.Model, context: Context) -> list[int]:
    """The places of the samples, without copies: a copy that is held out is no unseen input."""
    places: dict[int, int] = {}
    for place, feed in enumerate(context.samples):
        data = pickle.dumps([feed.get(value.name or "") for value in model.graph.inputs])
        places.setdefault(zlib.crc32(data), place)
    return list(places.values())


def _problem(value: ir.Value, feed: Feed) -> str | None:
    if value.name not in feed:
        is_optional = value.const_value is not None or isinstance(value.type, ir.OptionalType)
        return None if is_optional else f"is missing; the sample has {', '.join(feed) or 'nothing'}"
    if not isinstance(value.type, ir.TensorType) or value.dtype in (None, ir.DataType.STRING):
        return None
    try:
        array, wanted = np.asarray(feed[value.name or ""]), value.type.dtype
    except ValueError:
        return "is not an array"
    is_float = array.dtype.kind == "f" and wanted.is_floating_point()
    if not is_float and not np.can_cast(array.dtype, wanted.numpy(), "same_kind"):
        return f"is {array.dtype}, but the model takes {wanted.numpy()}"
    if value.shape is not None and not _fits(array.shape, value.shape):
        return f"has the shape {list(array.shape)}, but the model takes {value.shape}"
    return "holds NaN" if is_float and np.isnan(array).any() else None


def _fits(sizes: Sequence[int], declared: ir.Shape) -> bool:
    return len(sizes) == len(declared) and all(
        size == dim for size, dim in zip(sizes, declared) if isinstance(dim, int) and dim >= 0
    )
