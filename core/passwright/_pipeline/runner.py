"""Running a pipeline's stages on one model."""

from __future__ import annotations

import collections
import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._analysis.journal import Rewrite
from passwright._analysis.workspace import Workspace
from passwright._io import checking
from passwright._ir import names, validation, walk
from passwright._passes.base import Pass, Unmet, applied_passes, record_applied, transplant
from passwright._passes.context import Context
from passwright._passes.instrument import Instrument
from passwright._passes.node_passes import RulePass
from passwright._pipeline.failures import PassFailed, blaming, failure
from passwright._pipeline.grouping import Group, grouped, shares_sweeps
from passwright._rewrite import driver
from passwright._rewrite.body_inference import open_workspace

_PATIENCE = 25  # rounds in a row that change the model without making it any smaller


class Run:
    def __init__(
        self,
        stages: Mapping[str, Sequence[Pass]],
        workspace: Workspace,
        *,
        steps: int | None = None,
        early_stop: bool = True,
        instruments: Sequence[Instrument] = (),
        check_each: bool = False,
        isolate: bool = False,
        make: Any = None,
    ) -> None:
        self._make = make
        self._groups = {stage: grouped(passes, isolate) for stage, passes in stages.items()}
        self._workspace, self._model, self._journal = workspace, workspace.model, workspace.journal
        self._steps, self._early_stop = steps, early_stop
        self._instruments, self._check_each = instruments, check_each
        self._thorough = False
        self._done: dict[Pass, None] = {}
        self._simplifying = False
        self._is_patched = False  # whether rules have changed the model since it was analysed

    def execute(self) -> None:
        self._check_plan()
        validation.put_in_order(self._model)
        # A model that came in failing ONNX's checker is held only to the structural checks.
        self._thorough = self._check_each and checking.problem_with(self._model) is None
        try:
            self._journal.halt_if_due()
            fused, self._lowered = None, set()
            for stage, groups in self._groups.items():
                if stage == "simplify":
                    self.simplify()
                elif stage == "fuse":
                    self._settle(groups, then=self._groups.get("simplify", ()))
                    fused = set(walk.nodes(self._model))
                else:
                    if stage == "finish":  # it must see just what a second run would
                        self._workspace.forget_removed()
                    for group in groups:
                        if fused is not None:
                            self._workspace.protected = set()
                            self._lowered = set(walk.nodes(self._model)) - fused
                        self._run(group)
        finally:
            if self._journal.rewrites:
                names.uniquify(self._model)

    def _check_plan(self) -> None:
        earlier = set(applied_passes(self._model))
        for each in (p for groups in self._groups.values() for group in groups for p in group):
            each._attrs()
            self._journal.passes[each.name].changes += 0
            for name in each._registrar.needs:
                if name not in earlier:
                    raise Unmet(
                        f"pass {each.name!r} needs {name!r} to run before it; add that pass"
                    )
            earlier.add(each.name)

    def simplify(self) -> int:
        if self._simplifying:
            return 0
        self._simplifying, before = True, len(self._journal.rewrites)
        self._workspace.protected = self._lowered
        try:
            self._settle(self._groups.get("simplify", ()))
        finally:
            self._workspace.protected = ()
            self._simplifying = False
        return len(self._journal.rewrites) - before

    def run_pass(self, name: str, attrs: Any) -> int:
        each = self._make(name, attrs)
        if each is None:
            return 0
        before = self._journal.passes[name].changes
        self._run((each,))
        return self._journal.passes[name].changes - before

    def _settle(self, groups: Sequence[Group], then: Sequence[Group] = ()) -> None:
        """Repeat `groups` to a fixed point. Those in `then` join once something has changed."""
        settled, smallest, patience = set(then), None, _PATIENCE
        for _ in itertools.count() if self._steps is None else range(self._steps):
            self._renew_analysis()
            firing: collections.Counter[Pass] = collections.Counter()
            for group in (*groups, *then):
                if group not in settled or not self._early_stop:
                    if counts := self._run(group):
                        firing += counts
                        settled.clear()
                    is_done = not counts or (len(group) == 1 and group[0]._registrar.complete)
                    if is_done and not self._is_patched:
                        settled.add(group)
            if len(settled) == len(groups) + len(then) and (self._early_stop or not self._steps):
                return
            size = sum(len(graph) for graph in walk.graphs(self._model))
            patience -= 1
            if smallest is None or size < smallest:
                smallest, patience = size, _PATIENCE
            if not patience and self._steps is None:
                culprits = ", ".join(each.name for each in firing)
                message = f"the pipeline does not settle; these passes keep firing: {culprits}"
                raise PassFailed(next(iter(firing)), message, keeps_firing=True)

    def _renew_analysis(self) -> None:
        if self._is_patched:
            self._is_patched = False
            self._workspace.reset_shapes()

    def _run(self, group: Group) -> collections.Counter[Pass]:
        """Returns the counts that keep a loop going."""
        model, journal = self._model, self._journal
        before = model.clone() if self._check_each and len(group) > 1 else None
        earlier = [journal.passes[each.name].changes for each in group]
        rewrites = len(journal.rewrites)
        for instrument, each in itertools.product(self._instruments, group):
            instrument.before_pass(each.name, model)
        counts = self._sweep(group) if shares_sweeps(group[0]) else self._run_one(group[0])
        if len(journal.rewrites) > rewrites:
            # Rules keep the analysis true, though a new one may find more. Other passes may not.
            self._is_patched = shares_sweeps(group[0])
            if not self._is_patched:
                self._workspace.reset()
        if self._check_each:
            self._check(group, before)
        for each, count in zip(group, earlier):
            for instrument in self._instruments:
                instrument.after_pass(each.name, model, journal.passes[each.name].changes - count)
        return +counts

    def _run_one(self, each: Pass) -> collections.Counter[Pass]:
        model, journal = self._model, self._journal
        context = Context(self._workspace, each.name, self)
        start = time.perf_counter()
        with blaming(each, self._done):
            each._check_ready(model)
            result = each._call_in(context, model)
            if result.model is not model:
                transplant(model, result.model)
                self._workspace.reset()
        self._note_applied(each)
        tally = journal.passes[each.name]
        tally.seconds += time.perf_counter() - start
        if result.modified:
            tally.changes += result.count or 1
            journal.record(Rewrite(each.name, None, ()))
        return collections.Counter({each: result.count})

    def _sweep(self, group: Group) -> collections.Counter[Pass]:
        model, journal = self._model, self._journal
        self._renew_analysis()
        for each in group:
            with blaming(each, self._done):
                each._check_ready(model)
                each.requires(model)
        members = [each for each in group if isinstance(each, RulePass)]
        entries = [entry for each in members for entry in each._entries()]
        by_name = {each.name: each for each in group}
        try:
            with self._workspace.activated():
                counts = driver.sweep(self._workspace, entries)
        except driver.RuleError as error:
            with blaming(by_name[error.pass_name], self._done):
                raise
        for each in members:
            with blaming(each, self._done), self._workspace.activated():
                if extra := each.finalize(model, Context(self._workspace, each.name, self)):
                    self._workspace.reset()
                    counts[each.name] += extra
                    journal.record(Rewrite(each.name, None, ()))
                each.ensures(model)
            self._note_applied(each)
            journal.passes[each.name].changes += counts[each.name]
        return collections.Counter({each: counts[each.name] for each in group})

    def _note_applied(self, each: Pass) -> None:
        if each not in self._done:
            self._done[each] = None
            record_applied(self._model, (*applied_passes(self._model), each.name))

    def _check(self, group: Group, before: ir.Model | None) -> None:
        if any(self._journal.passes[each.name].changes for each in group):
            names.uniquify(self._model)
        problem = checking.problem_with(self._model, thorough=self._thorough)
        if problem is None:
            return
        if before is not None:  # run them one at a time, which raises for the one at fault
            workspace = open_workspace(before, self._workspace.operators)
            Run({"simplify": group}, workspace, check_each=True, isolate=True).execute()
        raise failure(group[-1], self._done, f"left an invalid model: {problem}")
