"""Running the model that a pass is working on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.editor import Editor
from passwright._run.workspace import Workspace
from passwright._runtime.backend import Backend
from passwright._runtime.runnable import runnable
from passwright._runtime.runtime import Feed, RuntimeFailure
from passwright._runtime.samples import Samples
from passwright._runtime.session import Session
from passwright._support.errors import UsageError

REFERENCE = Backend()


class Evaluator:
    """The samples and the runtime of one optimization, shared with its replays."""

    def __init__(
        self, samples: Samples | None = None, backend: Backend = REFERENCE, *, replays: bool = False
    ) -> None:
        self.samples = Samples() if samples is None else samples
        self.backend = backend
        self.loads = 0
        self.checkpoints: dict[int, Any] | None = {} if replays else None

    def load(
        self,
        workspace: Workspace,
        model: ir.Model,
        *,
        optimize: bool,
        threads: int | None,
        reference: bool,
    ) -> Session:
        self.loads += 1
        backend = REFERENCE if reference else self.backend
        prepared = runnable(model, workspace.operators, backend)
        return Session(prepared, backend, optimize=optimize, threads=threads)

    def values(
        self, workspace: Workspace, values: Sequence[ir.Value], samples: Iterable[Feed]
    ) -> Iterator[list[Any]]:
        """The values on each sample, from the reference runtime. The model is copied at once."""
        graph = workspace.model.graph
        if stray := next((value for value in values if value.graph is not graph), None):
            raise ValueError(f"{stray.name!r} is not a value of the main graph")
        self.loads += 1
        places = {value: place for place, value in enumerate(walk.values_of(graph))}
        model = workspace.model.clone()
        copies = list(walk.values_of(model.graph))
        outputs = expose(model, [copies[places[value]] for value in values])
        return _on_each(runnable(model, workspace.operators, REFERENCE), outputs, samples)


def expose(model: ir.Model, values: Sequence[ir.Value]) -> list[str]:
    """Make copies of `values` the only outputs of a model, and return their names."""
    graph, taken = model.graph, {value.name for value in walk.values_of(model.graph)}
    outputs = []
    for index, value in enumerate(values):
        name = f"exposed_{index}"
        while name in taken:
            name += "_"
        outputs.append(ir.Value(name=name))
        graph.append(ir.Node("", "Identity", [value], outputs=outputs[-1:], name=name))
    graph.outputs[:] = outputs
    Editor(model).prune(list(graph))
    return [value.name or "" for value in outputs]


def _on_each(model: ir.Model, outputs: list[str], samples: Iterable[Feed]) -> Iterator[list[Any]]:
    try:
        with Session(model, REFERENCE, optimize=False) as session:
            for sample in samples:
                results = session.run(sample)
                yield [results[name] for name in outputs]
    except RuntimeFailure as error:
        raise UsageError(f"onnxruntime cannot run the model on the samples: {error}") from None
