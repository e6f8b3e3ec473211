"""Carrying samples through a pass that renames, cuts, freezes or pins the model's inputs."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._ir import walk
from passwright._rewrite.editing import Edit
from passwright._runtime.backend import Backend
from passwright._runtime.runnable import runnable
from passwright._runtime.runtime import Feed, RuntimeFailure
from passwright._runtime.samples import MappedSamples, Samples
from passwright._runtime.session import Session
from passwright._support.errors import UsageError, some_of


class SampleTracker:
    """Make one before the pass runs. A sample may have the old names or the new ones."""

    def __init__(self, model: ir.Model, operators: list[Operator], backend: Backend) -> None:
        self._before, self._operators, self._backend = model.clone(), operators, backend
        self._values = {value.name: value for value in walk.values_of(self._before.graph)}
        self._old_names = {value: value.name or "" for value in model.graph.inputs}

    def carried(self, samples: Samples, model: ir.Model) -> Samples:
        """The samples for the model as the pass has left it."""
        inputs = {value.name or "": value for value in model.graph.inputs}
        self._shapes = {name: value.shape and value.shape.copy() for name, value in inputs.items()}
        self._renamed = {self._old_names[v]: n for n, v in inputs.items() if v in self._old_names}
        self._frozen = {
            name: default
            for value, name in self._old_names.items()
            if value.is_initializer()
            and not value.is_graph_input()
            and (default := value.const_value) is not None
        }
        inner = self._values.keys() - set(self._old_names.values())
        self._cuts = [n for n, v in inputs.items() if v not in self._old_names and n in inner]
        return MappedSamples(samples, self._translated)

    def _translated(self, feed: Feed, label: str) -> Feed:
        old = set(self._old_names.values())
        has_old_names = feed.keys() <= old
        found = {}
        for name, data in feed.items():
            if name in self._frozen and not np.array_equal(data, self._frozen[name].numpy()):
                raise UsageError(f"{label} gives another value for {name!r}, which is now constant")
            if name in self._renamed and (has_old_names or name not in self._shapes):
                found[self._renamed[name]] = data
            elif name in self._shapes or name not in old:  # a later pass may bring the name
                found.setdefault(name, data)
        if has_old_names and self._cuts and not found.keys() >= set(self._cuts):
            found |= self._values_at_cuts(feed, label)
        if feed and not found:
            raise UsageError(f"{label} has none of the inputs that the result takes")
        for name, data in found.items():
            self._check_shape(name, data, label)
        return found

    def _check_shape(self, name: str, data: object, label: str) -> None:
        shape, given = self._shapes.get(name), getattr(data, "shape", None)
        if shape is None or given is None or len(shape) != len(given):
            return
        if any(isinstance(size, int) and 0 <= size != n for size, n in zip(shape, given)):
            raise UsageError(f"{label} has {name!r} as {list(given)}, but the result takes {shape}")

    def _values_at_cuts(self, feed: Feed, label: str) -> Feed:
        try:
            session, names = self._front
            outputs = session.run(feed)
        except RuntimeFailure as error:
            cuts = some_of([repr(name) for name in self._cuts])
            raise UsageError(f"cannot compute {cuts} from {label}: {error}") from None
        return {name: outputs[output] for name, output in zip(self._cuts, names)}

    @functools.cached_property
    def _front(self) -> tuple[Session, list[str]]:
        """The part of the model that was cut away, and the names of its outputs."""
        edit, values = Edit.of_copy(self._before, self._operators), self._values
        watches = [edit.watch(values[name]) for name in self._cuts]
        edit.keep_outputs(watches)
        graph = edit.model.graph
        graph.inputs[:] = [v for v in graph.inputs if v.uses() or v.is_initializer()]
        front = runnable(edit.model, self._operators, self._backend)
        return Session(front, self._backend, optimize=False), [watch.name for watch in watches]
