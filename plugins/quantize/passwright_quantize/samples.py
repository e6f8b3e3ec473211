"""Checking the user's samples, and holding some of them out."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from passwright import Context, UsageError

Feed: TypeAlias = Mapping[str, Any]

FEWEST = 4
_HELD_OUT_EVERY = 3


@dataclasses.dataclass(frozen=True)
class Split:
    """Places in `context.samples`. Held-out samples only decide whether a plan is accepted."""

    calibration: Sequence[int]
    held_out: Sequence[int]


def split(count: int, at_most: int) -> Split:
    chosen = spread(range(count), max(at_most, FEWEST))
    held_out = chosen[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    return Split([index for index in chosen if index not in held_out], held_out)


def spread(places: Sequence[int], at_most: int) -> list[int]:
    """Some of `places`, evenly from first to last."""
    count = min(len(places), at_most)
    return [places[index * len(places) // count] for index in range(count)]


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


def _problem(value: ir.Value, feed: Feed) -> str | None:
    if value.name not in feed:
        is_optional = value.const_value is not None or isinstance(value.type, ir.OptionalType)
        return None if is_optional else f"is missing; the sample has {', '.join(feed) or 'nothing'}"
    if not isinstance(value.type, ir.TensorType) or value.dtype in (None, ir.DataType.STRING):
        return None
    array, wanted = np.asarray(feed[value.name or ""]), value.type.dtype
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
