"""Verifying a result against its original, and finding the rewrite at fault."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._api.options import VerifyOptions
from passwright._debug.bisection import Blame, Replay
from passwright._debug.edited_originals import edited_originals
from passwright._debug.runtime_fault import first_wrong_node
from passwright._pipeline.plan import Plan
from passwright._run.journal import Journal
from passwright._runtime.backend import Backend
from passwright._runtime.process import process_for
from passwright._runtime.samples import Samples
from passwright._support.errors import CannotCheck
from passwright._verify.batches import check_new_sizes
from passwright._verify.judge import Judge
from passwright._verify.reference import Reference
from passwright._verify.verification import Different, Verification


def judge_of(
    model: ir.Model,
    operators: Sequence[Operator],
    samples: Samples,
    backend: Backend,
    options: VerifyOptions,
    interface: ir.Model | None = None,
) -> Judge:
    for each in (backend.reference, backend):  # they start up while this process works
        process_for(each.runtime).start()
    sizes, seed = options.get("dims") or {}, options.get("seed", 0)
    reference = Reference(model, operators, samples, sizes, seed, backend, interface)
    return Judge(reference, interface or model, backend, options.get("rtol"), options.get("atol"))


def with_runtime_fault(judge: Judge, model: ir.Model, found: Verification) -> Verification:
    """Adds where another runtime goes wrong, if the fault is that runtime's."""
    backend = judge.backend
    if found.verdict != "different" or found.feed is None or not backend or backend.is_reference:
        return found
    node = first_wrong_node(judge.reference, model, backend, found.feed)
    return dataclasses.replace(found, reason=f"{found.reason}; {node}") if node else found


class ResultVerifier:
    """The reference is the original, edited only by the passes that rename or cut its interface."""

    def __init__(
        self,
        original: ir.Model,
        plan: Plan,
        samples: Samples,
        backends: Sequence[Backend],
        options: VerifyOptions,
    ) -> None:
        operators, backend = [*plan.catalog.operators(), *plan.operators()], backends[0]
        edited = edited_originals(original, plan, samples, backend)
        interface = None if edited.interface is edited.reference else edited.interface
        judge = judge_of(edited.reference, operators, edited.samples, backend, options, interface)
        judge.any_float = edited.any_float
        self._judges = [dataclasses.replace(judge, backend=each) for each in backends]
        self._freed: tuple[Reference, Reference] | None = None
        # A pass that widens the interface is itself checked, against the original as it was.
        if edited.fixed is not None:
            plain: VerifyOptions = {**options, "dims": {}}
            fixed = judge_of(
                edited.fixed, operators, Samples(), backend, plain, edited.fixed_interface
            )
            freed = judge_of(edited.reference, operators, Samples(), backend, options, interface)
            freed = freed if samples else judge
            self._judges += [dataclasses.replace(fixed, interface=None, backend=None)]
            self._judges += [dataclasses.replace(freed, interface=None)] if samples else []
            self._freed = fixed.reference, freed.reference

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
        bound, main = sum(journal.error_bounds.values()), self._judges[0]
        # The rewrites before the first lossy one are held to the exact tolerance.
        lossy = (n for n, each in enumerate(run.rewrites) if each.pass_name in journal.error_bounds)
        if (exact := next(lossy, 0)) >= run.first_comparable():
            strict = dataclasses.replace(main, backend=None)
            found = strict.verdict(*run.state_after(exact))
            if found.verdict == "different":
                return found, self._blame(strict, run, found, exact)
        verdicts = []
        for judge in self._judges:
            if bound and judge.reference.has_samples != main.reference.has_samples:
                continue  # the bound is for inputs like the samples
            found = judge.verdict(model, bound)
            if found.verdict == "different":
                found, blame = self._explained(judge, model, bound, run, found)
                if bound and not judge.reference.has_samples:
                    hint = "a lossy pass may keep its bound only on real inputs, so give --samples"
                    found = dataclasses.replace(found, reason=f"{found.reason}; {hint}")
                return found, blame
            verdicts += [found] if judge.reference is main.reference else []
        found = next((each for each in verdicts if not each), verdicts[0])
        if found and verdicts[1:]:
            found = dataclasses.replace(found, reason="; ".join(each.reason for each in verdicts))
        return self._at_new_sizes(found) if found else found, None

    def _at_new_sizes(self, found: Verification) -> Verification:
        try:
            if self._freed is not None:
                check_new_sizes(*self._freed)
        except Different as fault:
            return Verification("different", str(fault), feed=fault.feed)
        except CannotCheck as error:
            return dataclasses.replace(found, verdict="could not check", reason=str(error))
        return found

    def _explained(
        self, judge: Judge, model: ir.Model, bound: float, run: Replay, found: Verification
    ) -> tuple[Verification, Blame | None]:
        if judge.backend and not judge.backend.is_reference:
            strict = dataclasses.replace(judge, backend=None)
            if strict.verdict(model, bound).verdict == "different":
                return found, self._blame(strict, run, found, 0) if run.rewrites else None
            found = with_runtime_fault(judge, model, found)
            of_original = dataclasses.replace(judge, interface=None).verdict(judge.reference.model)
            if of_original.verdict == "different":
                reason = f"{found.reason}; the original already fails in {judge.backend}"
                return dataclasses.replace(found, reason=reason), None
        return found, self._blame(judge, run, found, 0) if run.rewrites else None

    def _blame(self, judge: Judge, run: Replay, found: Verification, end: int) -> Blame:
        return run.first_bad(
            lambda state: judge.verdict(*state, only=found.feed).verdict == "different",
            start=run.first_comparable(),
            end=end,
        )
