"""The verdict on a model, against a reference."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import onnx_ir as ir

from passwright._ir import walk
from passwright._runtime.backend import Backend
from passwright._runtime.evaluation import REFERENCE
from passwright._runtime.runtime import Feed, RuntimeFailure, Unavailable, Unsupported
from passwright._runtime.session import Session
from passwright._verify import onnxruntime_fixups, regions
from passwright._verify.comparison import (
    NOISE_MARGIN,
    RelativeError,
    Tolerance,
    difference,
    relative_error,
)
from passwright._verify.interface import interface_change
from passwright._verify.precision import Precision, relative_tolerance
from passwright._verify.reference import HELP, Case, Reference
from passwright._verify.verification import CannotCheck, Verification

_NOISE_CEILING = 2e-3  # a relative L2 error: noise above this could hide a fault
_LABELS_PER_ERROR = 4  # the share of integer outputs that a lossy pass may change, over its bound


class _Different(Exception):
    def __init__(self, reason: str, feed: Feed | None) -> None:
        super().__init__(reason)
        self.feed = feed


@dataclasses.dataclass
class Judge:
    """`interface` is the model whose inputs and outputs the judged ones must have."""

    reference: Reference
    interface: ir.Model | None
    backend: Backend = REFERENCE
    rtol: float | None = None
    atol: float | None = None
    any_float: bool = False  # whether float types may differ in the interface

    def verdict(
        self, model: ir.Model, error_bound: float = 0.0, only: Feed | None = None
    ) -> Verification:
        """`error_bound` is what lossy passes have declared. `only` picks one earlier feed."""
        if self.interface is not None and (
            change := interface_change(self.interface, model, any_float=self.any_float)
        ):
            return Verification("different", change)
        is_by_hand = (self.rtol, self.atol) != (None, None)
        trial = _Trial(self, model, 0.0 if is_by_hand else error_bound, is_by_hand)
        try:
            trial.compare(self._cases(trial, only))
        except _Different as found:
            return Verification("different", str(found), trial.errors, found.feed, trial.tolerance)
        except CannotCheck as error:
            verdict, reason = "could not check", str(error)
        else:
            place = "" if self.backend == REFERENCE else f" in {self.backend}"
            verdict, reason = (
                "equal",
                f"on {trial.count} set{'s' * (trial.count > 1)} of inputs{place}",
            )
        gaps = self.reference.coverage.gaps() if trial.count else []
        return Verification(verdict, reason, trial.errors, None, trial.tolerance, gaps)  # type: ignore[arg-type]

    def _cases(self, trial: _Trial, only: Feed | None) -> Iterable[Case]:
        # Lossy passes and other runtimes promise nothing far outside a model's usual range.
        takes_extremes = self.backend == REFERENCE and not trial.error_bound
        for case in self.reference.cases():
            is_chosen = only is None or trial.error_bound or _is_same(case.feed, only)
            if is_chosen and (takes_extremes or not case.is_extreme):
                yield case

    def tolerance(self, output: str) -> Tolerance:
        default = relative_tolerance(self.reference.precision[output])
        return Tolerance(default if self.rtol is None else self.rtol, self.atol or 0.0)


def _is_same(first: Feed, second: Feed) -> bool:
    exact = Tolerance(0)
    return first is second or (
        first.keys() == second.keys()
        and not any(difference(first[name], second[name], exact).problem for name in first)
    )


class _Trial:
    """One model's runs, and what was allowed on the way to its verdict."""

    def __init__(self, judge: Judge, model: ir.Model, error_bound: float, is_by_hand: bool) -> None:
        self._judge, self._reference, self._model = judge, judge.reference, model
        self.error_bound, self._is_by_hand = error_bound, is_by_hand
        self.errors: dict[str, float] = {}
        self.count = 0
        self._allowances: dict[str, None] = {}
        self._doubt: str | None = None
        self._lossy: dict[str, RelativeError] = collections.defaultdict(RelativeError)
        self._noise: dict[str, float] = {}  # the first model's own, where it had to be measured

    @property
    def tolerance(self) -> str:
        if not self.count:
            return ""
        if self.error_bound:
            worst = max(
                (each.value for each in self._lossy.values() if each.is_of_floats), default=0
            )
            declared = f"a relative L2 error of {self.error_bound:.3g}, as lossy passes declare"
            noise = ", plus the first model's own rounding noise" if self._noise else ""
            return f"{declared}{noise}; it is {worst:.3g}"
        found = sorted({self._judge.tolerance(name) for name in self._reference.precision})
        relative = " or ".join(f"{each.rtol:g}" for each in found)
        absolute = f", plus {found[0].atol:g}" if found[0].atol else ""
        plain = f"{relative} of an element's size and that of the small ones around it{absolute}"
        return "; ".join([plain, *self._allowances])

    def compare(self, cases: Iterable[Case]) -> None:
        cases = iter(cases)
        first = next(cases, None)
        if first is None:
            return
        with self._load(first.feed) as session:
            for case in itertools.chain([first], cases):
                try:
                    actual = session.run(case.feed)
                except RuntimeFailure as error:
                    backend = self._judge.backend
                    reason = f"in {backend}, the second model fails on inputs that the first takes"
                    raise _Different(f"{reason}: {error}", case.feed) from None
                self.count += 1
                self._compare_outputs(case, actual)
        self._check_declared_error(first.feed)
        if self._doubt:
            raise CannotCheck(f"{self._doubt}; {HELP}, or set --rtol")
        if why := self._reference.coverage.why_useless():
            raise CannotCheck(f"{why}; {HELP}")

    def _load(self, feed: Feed) -> Session:
        backend = self._judge.backend
        try:
            self._runnable = self._reference.prepared(self._model, backend)
            has_halves = any(Precision.HALF in each for each in self._reference.precision.values())
            if backend == REFERENCE and not has_halves:
                onnxruntime_fixups.round_to_half(self._runnable)
            return Session(self._runnable, backend, optimize=backend != REFERENCE)
        except Unavailable as error:
            raise CannotCheck(str(error)) from None
        except RuntimeFailure as error:
            reason = f"{backend} cannot load the second model: {error}"
            if backend == REFERENCE and isinstance(error, Unsupported) and self._is_for_elsewhere():
                hint = "; a pack declares operators in its hook passwright_operators"
                raise CannotCheck(reason + (hint if self._new_domains() else "")) from None
            raise _Different(reason, feed) from None

    def _new_domains(self) -> set[str]:
        domains = [
            {node.domain for node in walk.nodes(m)} for m in (self._model, self._reference.model)
        ]
        return domains[0] - domains[1] - {""}

    def _is_for_elsewhere(self) -> bool:
        """Another opset or a vendor's operator may lack a kernel with no fault in the model."""
        opsets = [model.opset_imports.get("") for model in (self._model, self._reference.model)]
        return opsets[0] != opsets[1] or bool(self._new_domains())

    def _compare_outputs(self, case: Case, actual: dict[str, Any]) -> None:
        suspects = {}
        for name, expected in case.expected.items():
            if name not in actual:
                raise _Different(f"output {name!r} is missing", case.feed)
            tolerance = self._judge.tolerance(name)
            found = difference(expected, actual[name], tolerance, only_finite=case.is_extreme)
            self.errors[name] = max(self.errors.get(name, 0.0), found.error)
            if found.is_structural or (found.problem and self._is_by_hand):
                raise _Different(f"output {name!r}: {found.problem}", case.feed)
            if self.error_bound:
                self._lossy[name].add(expected, actual[name])
                self._measure_noise(case, name, actual[name])
            elif found.problem:
                suspects[name] = f"output {name!r}: {found.problem}"
        if suspects:
            self._examine(case, actual, suspects)

    def _measure_noise(self, case: Case, name: str, actual: Any) -> None:
        """A close approximation may declare less than rounding alone does to a model."""
        expected = case.expected[name]
        if self.error_bound >= _NOISE_CEILING or not self._lossy[name].is_of_floats:
            return
        if self.error_bound < relative_error(expected, actual) <= _NOISE_CEILING:
            for noisy in self._reference.noisy_outputs(case):
                noise = relative_error(expected, noisy[name])
                self._noise[name] = max(self._noise.get(name, 0.0), noise)

    def _examine(self, case: Case, actual: dict[str, Any], suspects: dict[str, str]) -> None:
        """For outputs beyond the tolerance, find out whether the model magnifies rounding."""
        is_quantized = all(Precision.QUANTIZED in self._reference.precision[n] for n in suspects)
        if is_quantized and self._agrees_by_region(case):
            return
        noisy = self._reference.noisy_outputs(case)
        for name, problem in suspects.items():
            expected, others = case.expected[name], [each[name] for each in noisy]
            tolerance = self._judge.tolerance(name)
            if difference(
                expected, actual[name], tolerance, others, only_finite=case.is_extreme
            ).problem:
                raise _Different(problem, case.feed)
            self._allowances[f"up to {NOISE_MARGIN} times the first model's own rounding noise"] = (
                None
            )
            ceiling = max(_NOISE_CEILING, tolerance.rtol)
            if relative_error(expected, actual[name]) > ceiling and not case.is_extreme:
                if not is_quantized and self._agrees_by_region(case):
                    return
                self._doubt = f"rounding alone changes the first model too much to judge {problem}"

    def _agrees_by_region(self, case: Case) -> bool:
        """False if that cannot be told."""
        if self._judge.backend != REFERENCE:
            return False
        try:
            problem = regions.first_difference(self._reference.runnable, self._runnable, case.feed)
        except CannotCheck:
            return False
        if problem:
            raise _Different(problem, case.feed)
        self._allowances["compared region by region, since the model magnifies rounding"] = None
        return True

    def _check_declared_error(self, feed: Feed) -> None:
        for name, error in self._lossy.items():
            with_noise = self.error_bound + NOISE_MARGIN * self._noise.get(name, 0.0)
            bound = max(self.error_bound, min(with_noise, _NOISE_CEILING))
            if error.is_of_floats and error.value > bound:
                reason = f"its relative L2 error is {error.value:.3g}, above {bound:.3g}"
                raise _Different(f"output {name!r}: {reason}", feed)
            if not error.is_of_floats and error.value > _LABELS_PER_ERROR * self.error_bound:
                raise _Different(f"output {name!r}: {error.value:.0%} of its elements differ", feed)
