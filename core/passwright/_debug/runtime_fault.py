"""Finding the first node of a model that some runtime refuses, or computes wrongly."""

from __future__ import annotations

import bisect
import functools

import onnx_ir as ir

from passwright._ir import walk
from passwright._rewrite.body_inference import open_workspace
from passwright._runtime.backend import Backend
from passwright._runtime.evaluation import expose
from passwright._runtime.runtime import DeviceUnused, Feed, RuntimeFailure
from passwright._runtime.session import Session
from passwright._verify.comparison import arrays_in, relative_error
from passwright._verify.reference import Reference

_WRONG, _WRONG_IN_HALVES = 1e-3, 5e-2  # relative L2 errors


def first_wrong_node(
    reference: Reference, model: ir.Model, backend: Backend, feed: Feed
) -> str | None:
    """Bisects over the beginnings of the model. None if the runtime gets all of them right."""
    try:
        runnable = reference.prepared(model, backend)
    except RuntimeFailure:
        return None
    nodes = list(runnable.graph)

    @functools.cache
    def trouble(count: int) -> str | None:
        part = _beginning(runnable, count)
        if not part.graph.outputs:
            return None
        try:
            expected, _ = _run(
                reference.prepared(part, reference.backend, exact=True), reference.backend, feed
            )
        except RuntimeFailure:
            return None
        try:
            actual, limit = _run(part, backend, feed)
        except DeviceUnused:
            return None
        except RuntimeFailure:
            return "refuses"
        return (
            None
            if all(_is_close(expected[n], actual.get(n), limit) for n in expected)
            else "goes wrong at"
        )

    counts = range(1, len(nodes) + 1)
    index = bisect.bisect_left(counts, True, key=lambda count: trouble(count) is not None)
    if index == len(nodes):
        return None
    return f"{backend} first {trouble(counts[index])} {walk.describe(nodes[index])}"


def _beginning(model: ir.Model, count: int) -> ir.Model:
    """The first nodes, whose outputs are the computed values that the later nodes need."""
    part = model.clone()
    shapes, nodes = open_workspace(part).shapes, list(part.graph)
    early, varying, needed = set(nodes[:count]), set(part.graph.inputs), []
    for node in nodes[:count]:
        # Some runtimes fold constants and sizes as they load, and then cannot give them.
        if varying.intersection(node.inputs) or walk.subgraphs(node):
            varying.update(node.outputs)
            needed += [
                value
                for value in node.outputs
                if value.is_graph_output() or not early.issuperset(value.consumers())
                if shapes[value].dtype is not None and shapes[value].content is None
            ]
    facts = [shapes[value] for value in needed]
    expose(part, needed)
    for output, fact in zip(part.graph.outputs, facts):
        output.type = fact.dtype and ir.TensorType(fact.dtype)  # type: ignore[assignment]
        if fact.shape is not None:
            output.shape = ir.Shape([n if isinstance(n, int) else None for n in fact.shape])
    part.graph.inputs[:] = [
        value for value in part.graph.inputs if value.uses() or value.is_initializer()
    ]
    return part


def _run(model: ir.Model, backend: Backend, feed: Feed) -> tuple[dict[str, object], float]:
    """The outputs, and the error from which they count as wrong."""
    with Session(model, backend, optimize=not backend.is_reference) as session:
        return session.run(
            feed
        ), _WRONG_IN_HALVES if session.placement.is_half_precision else _WRONG


def _is_close(expected: object, actual: object, limit: float) -> bool:
    pairs = list(zip(arrays_in(expected), arrays_in(actual)))
    if actual is None or any(a.size != b.size for a, b in pairs):
        return False
    return all(relative_error(a, b.reshape(a.shape)) <= limit for a, b in pairs)
