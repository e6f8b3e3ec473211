"""Sparing a replay of a run the passes that ran the model, which are slow and may time it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import onnx_ir as ir

from passwright._passes.results import PassResult
from passwright._run.journal import Rewrite
from passwright._run.workspace import Workspace
from passwright._runtime.evaluation import Evaluator


class _Checkpoint(NamedTuple):
    result: PassResult  # with a copy of the model
    rewrites: list[Rewrite]  # that the pass recorded on its way
    error_bounds: dict[str, float]


class Checkpoints:
    """A run and its replays share one evaluator, and reach each pass in the same order."""

    def __init__(self, workspace: Workspace, evaluator: Evaluator) -> None:
        self._workspace, self._evaluator = workspace, evaluator
        self._count = 0

    def run(self, run_pass: Callable[[], PassResult]) -> PassResult:
        """The result of `run_pass`, or a copy of the one that it gave in the first run."""
        saved, journal = self._evaluator.checkpoints, self._workspace.journal
        if saved is None:
            return run_pass()
        start = len(journal.rewrites)
        self._count += 1
        key = self._count
        if key in saved and not journal.halts_within(len(saved[key][0].rewrites)):
            checkpoint, self._count = saved[key]
            journal.rewrites += checkpoint.rewrites
            journal.error_bounds |= checkpoint.error_bounds
            return _with_copy(checkpoint.result)
        loads = self._evaluator.loads
        result = run_pass()
        if self._evaluator.loads > loads and not journal.is_replay:
            kept = _Checkpoint(
                _with_copy(result), journal.rewrites[start:], {**journal.error_bounds}
            )
            saved[key] = kept, self._count
        return result


def _with_copy(result: PassResult) -> PassResult:
    copy: ir.Model = result.model.clone()
    return dataclasses.replace(result, model=copy)
