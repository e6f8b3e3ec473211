"""Trying choices for real, until one spends the budget and holds on inputs that it has not seen."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Sequence

import onnx_ir as ir

from passwright import Context
from passwright_quantize.forms.rewriting import Rounder, rewrite
from passwright_quantize.knapsack import Choice, Knapsack, Option
from passwright_quantize.measuring.accuracy import Gauge, Reader, Reading, bound
from passwright_quantize.measuring.statistics import Statistics

LEAST_PRICE = 0.04  # using up the whole budget must save this share of the time
_AIM = 0.97  # of the budget, so that the next trial is more likely in than out
_TRIALS, _MOST_TRIALS = 4, 15
_MOST_OPTIMISM = 1.3
_WORTH_A_TRIAL = 0.01  # of the time


@dataclasses.dataclass(frozen=True)
class Trial:
    choice: Choice
    unseen: Sequence[Reading]  # each from a model whose statistics leave that sample out
    seen: Sequence[Reading]  # of the result itself, on samples that gave its statistics
    time_ratio: float | None = None


@dataclasses.dataclass
class Trials:
    """Without `folds`, the `statistics` must leave out the `places`."""

    context: Context
    gauge: Gauge
    rounder: Rounder
    statistics: Statistics
    places: Sequence[int]
    folds: Sequence[Sequence[int]]

    def _reader(self, model: ir.Model) -> contextlib.AbstractContextManager[Reader]:
        """A target's provider of onnxruntime may be absent here, or a slow simulation."""
        target = self.context.target
        return self.gauge.reader(model, reference=target.is_onnxruntime and bool(target.runtimes))

    def model(self, choice: Choice, statistics: Statistics | None = None) -> ir.Model:
        recipes = {layer: recipe for family, recipe in choice.items() for layer in family.layers}
        forms = self.rounder.forms(recipes, (statistics or self.statistics).numbers)
        return rewrite(self.context.edit(copy=True), forms)

    def within_budget(self, knapsack: Knapsack, *, is_custom: bool) -> Trial | None:
        """Each trial corrects the ratio of real to predicted error, which chooses the next.

        Only the best is cross-validated. If it fails there, the search goes on below it.
        """
        budget = self.gauge.budget
        fitting: list[tuple[Option, list[Reading]]] = []  # the best last
        optimism, ceiling = 1.0, math.inf  # no choice predicted at the ceiling or over has fitted
        tried = 0  # since the last validation
        # A caller's metric has a scale of its own, which only a trial can tell.
        allowed = 0.05 if is_custom else budget * _AIM / 1.1
        for number in range(1, _MOST_TRIALS + 1):
            option = knapsack.within(allowed, LEAST_PRICE / allowed**2)
            gain = fitting[-1][0].cost - option.cost if fitting else math.inf
            if fitting and (gain <= _WORTH_A_TRIAL or tried >= _TRIALS):
                option, seen = fitting.pop()
                unseen, tried = self._validated(option.choice), 1
                if (error := bound(unseen)) <= budget:
                    return Trial(option.choice, unseen, seen if self.folds else [])
                # Part of the gap is chance, which the next choice does not inherit.
                optimism = min(math.sqrt(error / max(bound(seen), 1e-30)), _MOST_OPTIMISM)
                fitting = [each for each in fitting if optimism * bound(each[1]) <= budget]
            elif not option.choice or option.cost >= 0:
                return None
            else:
                self.context.progress(f"trying plan {number}")
                tried += 1
                with self._reader(self.model(option.choice)) as read:
                    seen = [read(place) for place in self.places]
                error = optimism * bound(seen)
                fitting += [(option, seen)] * (error <= budget)
            if error > budget:
                ceiling = option.error * 0.97**number
            step = min(max(budget * _AIM / max(error, 1e-30), 0.25), 4)
            allowed = min(max(option.error * step, allowed if step > 1 else 0), ceiling)
        return None

    def _validated(self, choice: Choice) -> list[Reading]:
        """Each fold is read from a model with the statistics of the other folds."""
        readings = []
        for number, places in enumerate(self.folds or [self.places]):
            statistics = self.statistics.without(number) if self.folds else self.statistics
            with self._reader(self.model(choice, statistics)) as read:
                for place in places:
                    readings.append(read(place, fully=True))
                    self.context.progress(f"validating: {len(readings)} of {len(self.places)}")
        return readings
