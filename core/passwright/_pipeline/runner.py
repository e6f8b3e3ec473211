"""Running a plan's stages on one model."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._io import checking
from passwright._ir import names, validation, walk
from passwright._ir.traits import Trait
from passwright._passes import base
from passwright._passes.base import Pass, Unmet, info_of
from passwright._passes.context import Context
from passwright._passes.instrument import Instrument
from passwright._passes.node_passes import RulePass, entries_of
from passwright._passes.results import applied_passes, record_applied, transplant
from passwright._pipeline.checkpoints import Checkpoints
from passwright._pipeline.failures import PassFailed, blaming, failure
from passwright._pipeline.grouping import Group, grouped, shares_sweeps
from passwright._pipeline.legality_watch import LegalityWatch
from passwright._pipeline.plan import Plan
from passwright._pipeline.sample_tracking import SampleTracker
from passwright._pipeline.selection import completed
from passwright._rewrite import driver
from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.rules import CompiledRule, compiled
from passwright._run.journal import Journal, Rewrite
from passwright._run.legality import INTERMEDIATE_DOMAIN
from passwright._runtime.evaluation import Evaluator
from passwright._targets.combination import portability_of
from passwright._targets.target import kernels_of

_PATIENCE = 25  # iterations in a row that change the model without making it any smaller

Changes = collections.Counter[Pass]  # the counts that trigger another iteration


class Runner:
    """It is also the host of each pass's context."""

    def __init__(
        self,
        plan: Plan,
        model: ir.Model,
        journal: Journal,
        evaluator: Evaluator,
        instruments: Sequence[Instrument] = (),
        *,
        check_each: bool = False,
        refuses_faults: bool = False,
    ) -> None:
        self.evaluator, self.samples = evaluator, evaluator.samples
        self.target = plan.target(evaluator.backend)
        plan = completed(plan, self.target)
        self._plan, self._model, self._journal = plan, model, journal
        self._instruments, self._check_each = instruments, check_each
        self._refuses_faults = refuses_faults  # a part of a run may end before they are replaced
        self._skipped: set[str] = set()  # by passes, as the run goes
        self._groups = self._grouped()
        self._workspace = open_workspace(model, plan.operators(), journal)
        self._workspace.supports = plan.supports()
        self._workspace.portability = portability_of(self.target, plan.default_target())
        self._workspace.portable_passes = set(plan.default_target().add)
        self._workspace.listeners = [each.on_rewrite for each in instruments]
        self._workspace.context = Context(self._workspace, "", self)
        self.kernel_rules = [r for each in self.target.members for r in kernels_of(each).rules]
        self._watch = LegalityWatch(self._workspace, converts_on_cpu=bool(self.target.quantized))
        # The default passes change a model only through the commit path.
        self._unwatched = frozenset(() if check_each else plan.default_target().add)
        self._checkpoints = Checkpoints(self._workspace, evaluator)
        self._checks: Sequence[str] = ()
        self._done: dict[Pass, None] = {}
        self._running: list[str] = []  # a pass, and those that it has run in turn
        self._recorded_edits = 0
        self._lowered: set[ir.Node] = set()  # which `simplify` and `fuse` must not undo
        self._is_simplifying = False
        self._is_analysis_patched = False  # true as it stands, but a new one may find more

    @functools.cached_property
    def decompositions(self) -> Sequence[CompiledRule]:
        return [compiled(rule) for rule in self._plan.decompositions()]

    def run(self) -> None:
        self._check_plan()
        validation.put_in_order(self._model)
        self._model.graph.meta.update({**self._plan.graph_attrs, **self._model.graph.meta})
        if self._check_each:
            self._checks = checking.passed_checks(self._model)
            self._workspace.strict = len(self._checks) == len(checking.ALL_CHECKS)
        try:
            self._journal.halt_if_due()
            self._run_stages()
        finally:
            if self._journal.rewrites:
                names.uniquify(self._model)

    def _grouped(self) -> dict[str, list[Group]]:
        separate = any(each.separates_passes for each in self._instruments)
        return {
            stage: grouped([each for each in passes if each.name not in self._skipped], separate)
            for stage, passes in self._plan.stages.items()
        }

    def skip(self, names: Sequence[str]) -> None:
        self._skipped.update(names)
        self._groups = self._grouped()

    def is_skipped(self, name: str) -> bool:
        return name in self._plan.skipped or name in self._skipped

    def progress(self, name: str, message: str) -> None:
        for instrument in self._instruments:
            instrument.on_progress(name, message)

    def _check_plan(self) -> None:
        earlier = set(applied_passes(self._model))
        for each in self._plan:
            base.attribute_values(each)
            self._journal.add_pass(each.name)
            for name in info_of(each).declared.needs:
                if name not in earlier:
                    raise Unmet(
                        f"pass {each.name!r} needs {name!r} to run before it; add that pass"
                    )
            earlier.add(each.name)

    def _run_stages(self) -> None:
        # An opset or an interface that the user has asked for comes before what a target prefers.
        self._workspace.enforces_legality = False
        for group in self._groups["prepare"]:
            if group[0].name not in self._skipped:
                self._prepare(group)
        self._workspace.enforces_legality = True
        self._workspace.sealed = walk.partitions(self._model)
        self._optimize()
        self._workspace.supports = [each.with_faults() for each in self._workspace.supports]
        lowering = self._groups["lower"]
        for index, group in enumerate(lowering):
            self._lower(group, [each for each in lowering[:index] if _repeats(each)])
        self._workspace.supports = [
            dataclasses.replace(each, has_selected=True) for each in self._workspace.supports
        ]
        if self._refuses_faults:
            self._watch.refuse_faults()
        self._workspace.forget_removed()  # `finish` must see just what a second run would
        for group in self._groups["finish"]:
            self._run_once(group)
        self._watch.check()

    def _prepare(self, group: Group) -> None:
        changes_interface = info_of(group[0]).declared.changes_interface
        if not (changes_interface and self.samples):
            self._run_group(group)
            return
        backend = self.evaluator.backend.reference
        tracker = SampleTracker(self._model, self._plan.operators(), backend)
        self._run_group(group)
        self.samples = tracker.carried(self.samples, self._model)

    def _optimize(self) -> None:
        """The stages `simplify` and `fuse`, until nothing changes."""
        self.simplify()
        with self._protecting(self._lowered):
            self._converge(self._groups["fuse"], followers=self._groups["simplify"])

    def _lower(self, group: Group, earlier: Sequence[Group]) -> None:
        """Run a pass. If it changes the model, those that repeat get to see what it has made."""
        if not _repeats(group):
            if self._run_once(group):
                self._settle(earlier)
        elif self._run_and_optimize(group):
            self._settle([*earlier, group])

    def _settle(self, groups: Sequence[Group]) -> None:
        """Run the passes in turn, until each has found nothing to do in the same model."""
        progress, quiet = _Progress(self._model), 0
        for group in itertools.cycle(groups):
            changes = self._run_and_optimize(group)
            quiet = 0 if changes else quiet + 1
            if quiet == len(groups):
                return
            if changes and progress.has_stalled():
                raise _does_not_converge(changes)

    def _run_and_optimize(self, group: Group) -> Changes:
        nodes, had_intermediates = set(walk.nodes(self._model)), self._has_intermediates()
        changes = self._run_group(group)
        if changes and nodes != set(walk.nodes(self._model)):
            self._workspace.is_lowered |= had_intermediates and not self._has_intermediates()
            self._optimize()
        return changes

    def _has_intermediates(self) -> bool:
        nodes = walk.nodes(self._model) if INTERMEDIATE_DOMAIN in self._model.opset_imports else ()
        return any(node.domain == INTERMEDIATE_DOMAIN for node in nodes)

    def _run_once(self, group: Group) -> bool:
        """Run a pass that will not run again, so that nothing may undo what it makes."""
        before, rewrites = set(walk.nodes(self._model)), len(self._journal.rewrites)
        self._run_group(group)
        if len(self._journal.rewrites) == rewrites:
            return False
        made = [node for node in walk.nodes(self._model) if node not in before]
        # Those stages keep quantization anyway, and a kernel's Transposes must move through it.
        if not any(Trait.DEQUANTIZES in self._workspace.traits(node) for node in made):
            self._lowered.update(made)
        return True

    def simplify(self) -> int:
        if self._is_simplifying:
            return 0
        self._record_edits_so_far()
        before = len(self._journal.rewrites)
        self._is_simplifying = True
        try:
            with self._protecting(self._lowered):
                self._converge(self._groups["simplify"])
        finally:
            self._is_simplifying = False
        return len(self._journal.rewrites) - before

    def run_pass(self, name: str, attrs: Mapping[str, Any]) -> int:
        if self.is_skipped(name):
            return 0
        if name in self._running:
            raise RecursionError(f"passes run each other: {' -> '.join([*self._running, name])}")
        self._record_edits_so_far()
        planned = self._plan.find(name)
        if planned is None or attrs:
            given = {} if planned is None else base.attribute_values(planned)
            planned = self._plan.info(name).new(given | dict(attrs))
        self._workspace.operators.add(*info_of(planned).operators)
        tally = self._journal.add_pass(planned.name)
        before = tally.changes
        is_optimization = info_of(planned).declared.stage in ("simplify", "fuse")
        with self._protecting(self._lowered if is_optimization else ()):
            self._run_group((planned,))
        return tally.changes - before

    @contextlib.contextmanager
    def _protecting(self, nodes: Collection[ir.Node]) -> Iterator[None]:
        outer, self._workspace.protected = self._workspace.protected, nodes
        try:
            yield
        finally:
            self._workspace.protected = outer

    def _record_edits_so_far(self) -> None:
        """What a pass has done before it runs others is a rewrite of its own, and not theirs."""
        if self._running and self._workspace.edits != self._recorded_edits:
            self._record(self._running[-1])

    def _record(self, pass_name: str) -> None:
        self._recorded_edits = self._workspace.edits
        self._journal.record(Rewrite(pass_name, None, ()))

    def _converge(self, groups: Sequence[Group], followers: Sequence[Group] = ()) -> None:
        """Repeat `groups` to a fixed point. `followers` join in once something has changed."""
        steps, stops_early = self._plan.steps, self._plan.early_stop
        everyone, unfinished = (*groups, *followers), set(groups)
        progress = _Progress(self._model)
        for _ in itertools.count() if steps is None else range(steps):
            self._renew_analysis()
            firing: Changes = collections.Counter()
            for group in everyone:
                if firing and steps is None and info_of(group[0]).declared.costly:
                    continue  # it stays unfinished, and runs in a round that is quiet so far
                if group in unfinished or not stops_early:
                    if changes := self._run_group(group):
                        firing += changes
                        unfinished = set(everyone)
                        if _repeats(group) and steps is None:
                            self.simplify()
                            break  # the passes after it wait until it has found all that it can
                    if self._is_finished(group, changes):
                        unfinished.discard(group)
            if not unfinished and (stops_early or not steps):
                return
            if steps is None and progress.has_stalled():
                raise _does_not_converge(firing)

    def _is_finished(self, group: Group, changes: Changes) -> bool:
        """Whether the group will find nothing more until another changes the model."""
        is_complete = len(group) == 1 and info_of(group[0]).declared.complete
        return (is_complete or not changes) and not self._is_analysis_patched

    def _renew_analysis(self) -> None:
        if self._is_analysis_patched:
            self._is_analysis_patched = False
            self._workspace.reset_shapes()

    def _run_group(self, group: Group) -> Changes:
        model, journal = self._model, self._journal
        before = model.clone() if self._check_each and len(group) > 1 else None
        earlier = [journal.passes[each.name].changes for each in group]
        rewrites = len(journal.rewrites)
        for instrument, each in itertools.product(self._instruments, group):
            instrument.before_pass(each.name, model)
        is_sweep = shares_sweeps(group[0])
        is_safe = is_sweep or group[0].name in self._unwatched
        with contextlib.nullcontext() if is_safe else self._watch.watching(group[0].name):
            changes = self._sweep(group) if is_sweep else self._run_alone(group[0])
            self._recorded_edits = self._workspace.edits
            if len(journal.rewrites) > rewrites:
                self._is_analysis_patched = is_sweep
                if not is_sweep:  # it may have edited the model directly
                    self._workspace.reset()
        if self._check_each and not self._running:
            self._check(group, before)
        for each, count in zip(group, earlier):
            for instrument in self._instruments:
                instrument.after_pass(each.name, model, journal.passes[each.name].changes - count)
        return +changes

    def _run_alone(self, each: Pass) -> Changes:
        context, start = Context(self._workspace, each.name, self), time.perf_counter()
        self._running.append(each.name)
        try:
            with blaming(each, self._done):
                result = self._checkpoints.run(lambda: base.run_in(context, each, self._model))
        finally:
            self._running.pop()
        if result.model is not self._model:
            transplant(self._model, result.model)
            self._workspace.reset()
        self._note_applied(each)
        tally = self._journal.passes[each.name]
        tally.seconds += time.perf_counter() - start
        if result.modified:
            tally.changes += result.count or 1
            self._record(each.name)
        return collections.Counter({each: result.count})

    def _sweep(self, group: Group) -> Changes:
        model, workspace = self._model, self._workspace
        members = {each.name: each for each in group if isinstance(each, RulePass)}
        self._renew_analysis()
        for each in group:
            with blaming(each, self._done):
                base.check_ready(each, model)
                each.requires(model)
        try:
            with workspace.activated():
                counts = driver.sweep(
                    workspace, [e for p in members.values() for e in entries_of(p)]
                )
        except driver.RuleError as error:
            with blaming(members[error.pass_name], self._done):
                raise
        self._recorded_edits = workspace.edits
        for name, member in members.items():
            counts[name] += self._finalize(member)
            self._note_applied(member)
            self._journal.passes[name].changes += counts[name]
        return collections.Counter({each: counts[each.name] for each in group})

    def _finalize(self, each: RulePass) -> int:
        self._running.append(each.name)
        try:
            with blaming(each, self._done), self._workspace.activated():
                if count := each.finalize(self._model, Context(self._workspace, each.name, self)):
                    self._workspace.reset()
                    self._record(each.name)
                each.ensures(self._model)
        finally:
            self._running.pop()
        return count or 0

    def _note_applied(self, each: Pass) -> None:
        if each not in self._done:
            self._done[each] = None
            record_applied(self._model, (*applied_passes(self._model), each.name))

    def _check(self, group: Group, before: ir.Model | None) -> None:
        if any(self._journal.passes[each.name].changes for each in group):
            names.uniquify(self._model)
        problem = checking.problem_with(self._model, self._checks)
        if problem is None:
            return
        if before is not None:  # run them one at a time, which raises for the one at fault
            alone = self._plan.with_stages({"simplify": group})
            Runner(alone, before, Journal(), self.evaluator, [_Separator()], check_each=True).run()
        raise failure(group[-1], self._done, f"left an invalid model: {problem}")


def _repeats(group: Group) -> bool:
    return info_of(group[0]).declared.repeats


def _does_not_converge(firing: Changes) -> PassFailed:
    culprits = ", ".join(each.name for each in firing)
    message = f"the pipeline does not converge; these passes keep firing: {culprits}"
    return PassFailed(next(iter(firing)), message, keeps_firing=True)


class _Separator(Instrument):
    separates_passes = True


class _Progress:
    """Tells a loop that makes the model smaller from one whose passes undo each other."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._smallest: int | None = None
        self._idle = 0

    def has_stalled(self) -> bool:
        size = sum(len(graph) for graph in walk.graphs(self._model))
        self._idle += 1
        if self._smallest is None or size < self._smallest:
            self._smallest, self._idle = size, 0
        return self._idle >= _PATIENCE
