"""Checking a size that was made dynamic, at sizes that the original cannot run."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._inputs.search import HELP
from passwright._runtime.runtime import Feed, RuntimeFailure
from passwright._runtime.session import Session
from passwright._support.errors import CannotCheck
from passwright._verify.comparison import relative_error
from passwright._verify.precision import Precision, relative_tolerance
from passwright._verify.reference import Case, Reference
from passwright._verify.verification import Different

Axes = Mapping[str, int]  # of one size, by input

_SAMPLES = 3
_BATCH = re.compile(r"batch|^(b|bs|n)$", re.IGNORECASE)
_SEQUENCE = re.compile(r"seq|len|time|step|frame|token|^[lst]$", re.IGNORECASE)


def freed_axes(before: ir.Model, after: ir.Model) -> Mapping[str, Axes]:
    """The axes of the inputs that were fixed, by the names of their new sizes."""
    found: dict[str, dict[str, int]] = {}
    for old, new in zip(before.graph.inputs, after.graph.inputs):
        for axis, (size, dim) in enumerate(zip(old.shape or (), new.shape or ())):
            if isinstance(size, int) and size >= 0 and not isinstance(dim, int):
                found.setdefault(str(dim), {})[new.name or ""] = axis
    return found


def check_new_sizes(fixed: Reference, freed: Reference) -> None:
    """Raise unless the second runs at new sizes, and gives a batch what its samples get singly."""
    cases = [case for case in fixed.cases() if not case.is_extreme]
    for name, axes in freed_axes(fixed.model, freed.model).items():
        if _BATCH.search(name) or (0 in axes.values() and not _SEQUENCE.search(name)):
            _check_batch(fixed, freed, cases[0].feed, axes, name)
            continue
        source, axis = next(iter(axes.items()))
        old_size = np.shape(cases[0].feed[source])[axis]
        if all(np.shape(case.feed[source])[axis] == old_size for case in freed.cases()):
            raise CannotCheck(f"no inputs were found that it takes with another {name!r}; {HELP}")


def _check_batch(fixed: Reference, freed: Reference, first: Feed, axes: Axes, name: str) -> None:
    with Session(fixed.runnable, fixed.backend, optimize=False) as session:
        feeds = [first, *(fixed.varied(first, axes, turn) for turn in range(1, _SAMPLES))]
        try:
            singly = [Case(feed, session.run(feed)) for feed in feeds]
            is_batch = _keeps_samples_apart(session, singly, axes)
        except RuntimeFailure as error:
            raise CannotCheck(f"the first model rejects a sample ({error}); {HELP}") from None
    joined = {n: np.concatenate([feed[n] for feed in feeds], axis) for n, axis in axes.items()}
    batch = {**first, **joined}
    try:
        with Session(freed.runnable, freed.backend, optimize=False) as session:
            together = session.run(batch)
    except RuntimeFailure as error:
        raise Different(f"it fails when {name!r} is larger: {error}", batch) from None
    for output, precision in fixed.precision.items():
        # A quantizer's scale and random draws may depend on the whole batch.
        if is_batch and Precision.QUANTIZED not in precision and not fixed.is_random:
            parts = [case.expected[output] for case in singly]
            errors = [
                relative_error(each, together[output])
                for each in _joinings(parts, together[output])
            ]
            if errors and min(errors) > max(relative_tolerance(precision), 1e-3):
                reason = f"a batch along {name!r} differs from its samples, run one by one"
                raise Different(f"output {output!r}: {reason}, by {min(errors):.3g}", batch)


def _keeps_samples_apart(session: Session, cases: Sequence[Case], axes: Axes) -> bool:
    """With several samples to a run, the first model itself shows whether it mixes them."""
    first, second = cases[:2]
    if any(np.shape(first.feed[name])[axis] == 1 for name, axis in axes.items()):
        return True
    mixed = dict(first.feed)
    for name, axis in axes.items():
        head = np.take(first.feed[name], [0], axis)
        mixed[name] = np.concatenate([head, np.delete(second.feed[name], 0, axis)], axis)
    found = session.run(mixed)
    for name, array in found.items():
        options = [case.expected[name] for case in (first, second)]
        if all(isinstance(each, np.ndarray) and each.shape == array.shape for each in options):
            is_float = array.dtype.kind == "f"
            same = [np.isclose(array, a, 1e-3, 1e-6) if is_float else array == a for a in options]
            if not np.logical_or(*same).all():
                return False
    return True


def _joinings(parts: Sequence[Any], whole: Any) -> Iterator[Any]:
    """Each way in which the parts could make up an array of that shape."""
    if not all(isinstance(each, np.ndarray) and each.shape == parts[0].shape for each in parts):
        return
    shape = parts[0].shape
    for axis, size in enumerate(shape):
        if np.shape(whole) == (*shape[:axis], size * len(parts), *shape[axis + 1 :]):
            # The batch may have been merged with an axis before it.
            divisors = (outer for outer in range(1, size + 1) if size % outer == 0)
            for outer in itertools.islice(divisors, 64):
                split = (*shape[:axis], outer, size // outer, *shape[axis + 1 :])
                yield np.stack([each.reshape(split) for each in parts], axis + 1).reshape(
                    whole.shape
                )
