"""What all checks of one model share: the inputs, the tolerance, and the runs so far."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from passwright._runtime.backend import Backend
from passwright._runtime.runtime import Feed
from passwright._verify.comparison import NOISE_MARGIN, Tolerance, difference, relative_error
from passwright._verify.deviation import Deviation
from passwright._verify.elementwise import NOISE_CEILING, ElementwiseCheck
from passwright._verify.error_measure import Part
from passwright._verify.reference import Case
from passwright._verify.trial import Trial
from passwright._verify.verification import Different

_LABELS_PER_ERROR = 4  # the share of integer outputs that may change, over the bound for floats


class Hearing:
    """`bound` is the error that lossy passes have declared. `only` picks one earlier feed."""

    def __init__(
        self, model: ir.Model, elementwise: ElementwiseCheck, bound: float, only: Feed | None
    ) -> None:
        self.model, self.elementwise, self.reference = model, elementwise, elementwise.reference
        self.bound = 0.0 if elementwise.is_by_hand else bound
        self._only = None if self.bound else only  # a bound holds over all inputs together
        self.trials: list[Trial] = []
        self.tolerance: object = ""
        """What was allowed. Its text is taken at the end."""

    def cases(self, *, extreme: bool = False) -> Iterator[Case]:
        """Lossy passes and other runtimes promise nothing far outside a model's usual range."""
        for case in self.reference.cases():
            is_chosen = self._only is None or _is_same(case.feed, self._only)
            if is_chosen and ((extreme and not self.bound) or not case.is_extreme):
                yield case

    def trial(self, backend: Backend, *, optimize: bool) -> Trial:
        self.trials.append(Trial(self.reference, self.model, backend, optimize=optimize))
        return self.trials[-1]

    def compare(self, trial: Trial, *, extreme: bool = False) -> bool:
        """Raise `Different` beyond the tolerance. False if the runtime's floats are too narrow."""
        if self.bound:
            found = trial.deviations(self.cases())
            if not trial.placement.is_half_precision:
                self._hold_to_bound(found)
            return not trial.placement.is_half_precision
        self.tolerance = self.elementwise
        with trial.loaded() as run:
            if trial.placement.is_half_precision and not self.elementwise.is_by_hand:
                return False
            for case in self.cases(extreme=extreme):
                self.elementwise.check(case, run(case), trial.comparable)
        return True

    def _hold_to_bound(self, found: Mapping[Part, Deviation]) -> None:
        bound, noise = self.bound, ""
        if bound < worst(found) <= NOISE_CEILING:
            # A close approximation may declare less than rounding alone does to a model.
            bound = min(bound + NOISE_MARGIN * self._own_noise(), NOISE_CEILING)
            noise = ", plus the first model's own rounding noise"
        declared = f"a relative L2 error of {self.bound:.3g}, as lossy passes declare"
        self.tolerance = f"{declared}{noise}; it is {worst(found):.3g}"
        if problem := excess(found, bound):
            raise Different(problem, next(self.cases()).feed)

    def _own_noise(self) -> float:
        errors = (
            relative_error(expected, noisy[name])
            for case in self.cases()
            for noisy in self.reference.noisy_outputs(case)
            for name, expected in case.expected.items()
        )
        return max(errors, default=0.0)


def worst(found: Mapping[Part, Deviation]) -> float:
    return max((each.error for each in found.values() if each.is_float), default=0.0)


def excess(
    found: Mapping[Part, Deviation], bound: float, wider: Mapping[Part, float] | None = None
) -> str | None:
    """The first part whose error is above the bound, or above a `wider` one of its own."""
    for (name, part), deviation in found.items():
        place = name if " '" in name else f"output {name!r}"  # a selection is named as a node is
        place += f" ({part})" if part else ""
        limit = max(bound, (wider or {}).get((name, part), 0.0))
        if deviation.is_float and deviation.error > limit:
            return f"{place}: its relative L2 error is {deviation.error:.3g}, above {limit:.3g}"
        if not deviation.is_float and deviation.error > max(limit, _LABELS_PER_ERROR * bound):
            return f"{place}: {deviation.error:.0%} of its elements differ"
    return None


def _is_same(first: Feed, second: Feed) -> bool:
    exact = Tolerance(0)
    return first is second or (
        first.keys() == second.keys()
        and not any(difference(first[name], second[name], exact).problem for name in first)
    )
