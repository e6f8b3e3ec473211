"""Verifying a result against its original, and finding the rewrite at fault."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._api.options import VerifyOptions
from passwright._debug.bisection import Blame, Replay, shapes_interface
from passwright._debug.runtime_fault import first_wrong_node
from passwright._passes.base import info_of
from passwright._pipeline.plan import Plan
from passwright._pipeline.runner import Runner
from passwright._run.journal import Journal
from passwright._runtime.backend import Backend
from passwright._runtime.evaluation import REFERENCE, Evaluator
from passwright._runtime.process import process_for
from passwright._runtime.samples import Samples
from passwright._support.errors import Picklable
from passwright._verify.interface import InterfaceEdit, interface_edit
from passwright._verify.judge import Judge
from passwright._verify.reference import Reference
from passwright._verify.verification import Verification


class VerificationError(Picklable, ir.passes.PassError):
    """The result differs from the original, or could not be compared with it."""

    def __init__(self, verification: Verification, blame: Blame | None = None) -> None:
        lines = [f"{verification.verdict}: {verification.reason}"]
        lines += [f"tolerance: {verification.tolerance}"] if verification.tolerance else []
        lines += [f"the first bad one is {blame}"] if blame else []
        lines += [f"reproducer: {blame.reproducer}"] if blame and blame.reproducer else []
        super().__init__("\n".join(lines))
        self.verification, self.blame = verification, blame


def judge_of(
    model: ir.Model,
    operators: Sequence[Operator],
    samples: Samples,
    backend: Backend,
    options: VerifyOptions,
    *,
    interface: ir.Model | None = None,
    other_names: Sequence[str | None] = (),
) -> Judge:
    for each in (REFERENCE, backend):  # they start up while this process works
        process_for(each.runtime).start()
    sizes, seed = options.get("dims") or {}, options.get("seed", 0)
    reference = Reference(
        model,
        operators,
        samples,
        sizes,
        seed,
        interface=interface,
        other_names=other_names,
        exact_integers=backend != REFERENCE,  # another runtime need not share onnxruntime's fault
    )
    return Judge(reference, interface or model, backend, options.get("rtol"), options.get("atol"))


def with_runtime_fault(judge: Judge, model: ir.Model, found: Verification) -> Verification:
    """Adds where another runtime goes wrong, if the fault is that runtime's."""
    if found.verdict != "different" or judge.backend == REFERENCE or found.feed is None:
        return found
    node = first_wrong_node(judge.reference, model, judge.backend, found.feed)
    return dataclasses.replace(found, reason=f"{found.reason}; {node}") if node else found


class ResultVerifier:
    """The reference is the original, edited only by the passes that rename or cut its interface."""

    def __init__(
        self,
        original: ir.Model,
        plan: Plan,
        samples: Samples,
        evaluator: Evaluator,
        options: VerifyOptions,
    ) -> None:
        operators = [*plan.catalog.operators(), *plan.operators()]
        names = [value.name for value in original.graph.inputs]
        reference, interface, unwidened, any_float = original, original, None, False
        for each in plan:
            info = info_of(each)
            if not shapes_interface(info):
                any_float |= info.declared.changes_interface
                continue
            alone = plan.with_stages({"prepare": [each]})
            before, interface = interface, _after(alone, interface, evaluator)
            edit = interface_edit(before, interface)
            any_float |= edit is InterfaceEdit.FLOAT_TYPES
            if edit in (InterfaceEdit.NARROWER_SHAPES, InterfaceEdit.FLOAT_TYPES):
                continue
            unwidened = reference if edit is InterfaceEdit.WIDER_SHAPES else None
            reference = interface if reference is before else _after(alone, reference, evaluator)
        backend = evaluator.backend
        self._judge = judge_of(
            reference,
            operators,
            samples,
            backend,
            options,
            interface=None if interface is reference else interface,
            other_names=names,
        )
        self._judge.any_float = any_float
        self._has_samples = bool(samples)
        # A pass that widens the interface is itself checked at the sizes that the original takes.
        self._judges = [self._judge]
        if unwidened is not None:
            narrow = judge_of(unwidened, operators, Samples(), backend, {**options, "dims": {}})
            self._judges.append(dataclasses.replace(narrow, interface=None))

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        try:
            yield
        finally:
            for judge in self._judges:
                judge.reference.close()

    def verify(
        self, model: ir.Model, run: Replay, journal: Journal
    ) -> tuple[Verification, Blame | None]:
        """The verdict, and the rewrite at fault if there is one."""
        bound, start = sum(journal.error_bounds.values()), run.first_comparable()
        # The rewrites before the first lossy one are held to the exact tolerance.
        lossy = (n for n, each in enumerate(run.rewrites) if each.pass_name in journal.error_bounds)
        exact = next(lossy, 0)
        if exact >= start and self._judge.backend == REFERENCE:
            found = self._judge.verdict(*run.state_after(exact))
            if found.verdict == "different":
                return found, self._blame(self._judge, run, found, exact)
        verdicts = [(judge, judge.verdict(model, bound)) for judge in self._judges]
        for judge, found in verdicts:
            if found.verdict == "different":
                found, blame = self._explained(judge, model, run, found)
                if bound and not self._has_samples:
                    hint = "a lossy pass may keep its bound only on real inputs, so give --samples"
                    found = dataclasses.replace(found, reason=f"{found.reason}; {hint}")
                return found, blame
        return verdicts[0][1], None

    def _explained(
        self, judge: Judge, model: ir.Model, run: Replay, found: Verification
    ) -> tuple[Verification, Blame | None]:
        found = with_runtime_fault(judge, model, found)
        if judge.backend != REFERENCE:
            of_original = dataclasses.replace(judge, interface=None).verdict(judge.reference.model)
            if of_original.verdict == "different":
                in_reference = dataclasses.replace(judge, backend=REFERENCE)
                bound = run.state_after(len(run.rewrites)).error_bound
                if in_reference.verdict(model, bound).verdict != "different":
                    reason = f"{found.reason}; the original already fails in {judge.backend}"
                    return dataclasses.replace(found, reason=reason), None
                judge = in_reference
                found = judge.verdict(model, bound)
        return found, self._blame(judge, run, found, 0) if run.rewrites else None

    def _blame(self, judge: Judge, run: Replay, found: Verification, end: int) -> Blame:
        return run.first_bad(
            lambda state: judge.verdict(*state, only=found.feed).verdict == "different",
            start=run.first_comparable(),
            end=end,
        )


def _after(plan: Plan, model: ir.Model, evaluator: Evaluator) -> ir.Model:
    copy = model.clone()
    Runner(plan, copy, Journal(), Evaluator(evaluator.samples, evaluator.backend)).run()
    return copy
