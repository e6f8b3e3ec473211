"""Comparing two models region by region, each on the values that reach it in the first.

In a quantized model one changed last bit flips a code, and the flips multiply from layer to layer
until they hide any fault. A region that starts from the first model's own values has no such noise.
Regions end at the values that have the same name and type in both models.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.editing import Edit
from passwright._runtime.backend import Backend
from passwright._runtime.runtime import Feed, RuntimeFailure
from passwright._runtime.session import Session
from passwright._support.errors import CannotCheck
from passwright._verify.comparison import Tolerance, difference, is_float, relative_error
from passwright._verify.precision import (
    Precision,
    absolute_tolerance,
    precisions,
    relative_tolerance,
)

_ROUNDS = 3  # of dropping boundaries that differ, since a name may have come to mean another value
_FLIPPED_SHARE = 0.01  # of a region's codes, which may be off by one
_ERROR_AFTER_FLIPS = 2e-3  # the relative L2 error that a few flipped codes cause within a region
_TYPES = (
    ir.DataType.FLOAT,
    ir.DataType.FLOAT16,
    ir.DataType.DOUBLE,
    ir.DataType.INT8,
    ir.DataType.UINT8,
)


def first_difference(first: ir.Model, second: ir.Model, backend: Backend, feed: Feed) -> str | None:
    """What is wrong with the first region that differs, or None. Both models must be runnable."""
    types = _boundaries(first)
    others = _boundaries(second)
    outputs = [value.name or "" for value in first.graph.outputs]
    inner = [name for name in types if others.get(name) == types[name] and name not in outputs]
    if not inner:
        raise CannotCheck("the models share no inner value")
    try:
        expected = _values(backend, feed, first, [*inner, *outputs], {})
        run = functools.partial(_values, backend, feed, second)
        return _compare(first, run, inner, outputs, expected)
    except RuntimeFailure as error:
        raise CannotCheck(f"the models' regions do not fit together: {error}") from None


def _compare(
    first: ir.Model,
    run_second: Callable[[Collection[str], Mapping[str, Any]], dict[str, Any]],
    inner: list[str],
    outputs: list[str],
    expected: Mapping[str, Any],
) -> str | None:
    precision = {value.name: found for value, found in precisions(open_workspace(first)).items()}
    free = run_second(inner, {})
    inner = [name for name in inner if free[name].shape == expected[name].shape]
    del free
    earliest = None
    for _ in range(_ROUNDS):
        actual = run_second([*inner, *outputs], {name: expected[name] for name in inner})
        problems = {
            name: problem
            for name in (*inner, *outputs)
            if (
                problem := _problem(
                    expected[name], actual[name], precision.get(name, Precision.SINGLE)
                )
            )
        }
        if not problems:
            return None
        name = next(iter(problems))
        earliest = (
            earliest or f"value {name!r}, on the first model's own inner values: {problems[name]}"
        )
        if not problems.keys() & set(inner):
            break
        inner = [name for name in inner if name not in problems]
    return earliest


def _problem(expected: Any, actual: Any, precision: Precision) -> str | None:
    found = difference(
        expected, actual, Tolerance(relative_tolerance(precision), absolute_tolerance(precision))
    )
    if found.problem is None or found.is_structural or not isinstance(expected, np.ndarray):
        return found.problem
    if is_float(expected):
        # What is near zero by cancellation has the rounding error of its large terms.
        limit = _ERROR_AFTER_FLIPS if precision & (Precision.HALF | Precision.QUANTIZED) else 1e-5
        return None if _worst_channel(expected, actual) <= limit else found.problem
    flipped = np.count_nonzero(expected != actual)
    is_code = expected.dtype.itemsize == 1 and expected.dtype != bool
    is_few = flipped <= max(1, _FLIPPED_SHARE * expected.size)
    return None if is_code and found.error <= 1 and is_few else found.problem


def _worst_channel(expected: Any, actual: Any) -> float:
    """The relative error of the whole, or of a column if there are few, as in boxes with scores."""
    columns = range(expected.shape[-1]) if expected.ndim > 1 and expected.shape[-1] <= 128 else ()
    by_column = (relative_error(expected[..., i], actual[..., i]) / 10 for i in columns)
    return max(relative_error(expected, actual), max(by_column, default=0))


def _boundaries(model: ir.Model) -> dict[str, ir.DataType]:
    """The computed values that depend on an input, in order. Weights are no boundaries."""
    shapes, varying = open_workspace(model).shapes, set(model.graph.inputs)
    found: dict[str, ir.DataType] = {}
    for node in model.graph:
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
            found |= {
                v.name or "": dtype
                for v in node.outputs
                if (dtype := shapes[v].dtype) in _TYPES and v.name
            }
    return found


def _values(
    backend: Backend, feed: Feed, model: ir.Model, names: Collection[str], forced: Mapping[str, Any]
) -> dict[str, Any]:
    """The named values, where the users of each `forced` one read the given array in its place."""
    edit, inputs = Edit.of_copy(model), dict(feed)
    graph = edit.model.graph
    values = {v.name: v for v in (*graph.outputs, *(v for node in graph for v in node.outputs))}
    for name, array in forced.items():
        given = edit.add_input("forced", ir.DataType.from_numpy(array.dtype), array.shape)
        inputs[given.name or ""] = array
        for user, index in values[name].uses():
            user.replace_input_with(index, given)
    watches = {name: edit.watch(values[name]) for name in names}
    edit.keep_outputs(watches.values())
    with Session(edit.model, backend, optimize=False) as session:
        results = session.run(inputs)
    return {name: watch.read(results) for name, watch in watches.items()}
