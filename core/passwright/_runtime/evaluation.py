"""Running the model that a pass is working on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from passwright._rewrite.editing import Edit
from passwright._rewrite.watching import Watch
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
        backend = self.backend.reference if reference else self.backend
        prepared = runnable(model, workspace.operators, backend)
        return Session(prepared, backend, optimize=optimize, threads=threads)

    def values(
        self,
        workspace: Workspace,
        model: ir.Model,
        values: Sequence[ir.Value],
        samples: Iterable[Feed],
    ) -> Iterator[list[Any]]:
        """The values on each sample, from the reference runtime. The model is copied at once."""
        self.loads += 1
        edit = Edit.of_copy(model, workspace.operators)
        watches = [edit.watch(value) for value in values]
        edit.keep_outputs(watches)
        backend = self.backend.reference
        prepared = runnable(edit.model, workspace.operators, backend)
        return _on_each(prepared, backend, watches, samples)


def expose(model: ir.Model, values: Sequence[ir.Value]) -> list[str]:
    """Make copies of main-graph `values` the only outputs of a model, and return their names."""
    edit = Edit.of(model)
    watches = [edit.watch(value) for value in values]
    edit.keep_outputs(watches)
    return [watch.name for watch in watches]


def _on_each(
    model: ir.Model, backend: Backend, watches: list[Watch], samples: Iterable[Feed]
) -> Iterator[list[Any]]:
    try:
        with Session(model, backend, optimize=False) as session:
            for sample in samples:
                results = session.run(sample)
                yield [watch.read(results) for watch in watches]
    except RuntimeFailure as error:
        raise UsageError(f"onnxruntime cannot run the model on the samples: {error}") from None
