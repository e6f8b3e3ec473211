"""The search for models on which a rule fires, and for one on which it is wrong.

Models that take the rule's code to a new line, or to a new refusal, are kept and varied. So the
search climbs through the rule's conditions, and then goes through the branches behind them.
"""

from __future__ import annotations

import collections
import dataclasses
import random
import re
from collections.abc import Sequence

import numpy as np

from passwright._analysis.custom_ops import Operator
from passwright._check.comparing import Comparison, Inconclusive, Mismatch, declare_outputs
from passwright._check.draws import Draws
from passwright._check.firing import Firing, fire
from passwright._check.generation import EQUAL_SIZES, Generator
from passwright._check.instance import Instance, Unbuildable
from passwright._check.recipes.table import make_node
from passwright._check.subjects import Subject
from passwright._check.vocabulary import Vocabulary
from passwright._io.checking import problem_with

_ATTEMPTS = 300  # models that are generated for a rule that has fired
_PATIENCE = 4  # times as many for one that has not
_COMPARISONS = 40
_SHRINKING_STEPS = 150
_FIRED = 1000  # as progress, more than any count of lines


@dataclasses.dataclass
class Counterexample:
    instance: Instance
    mismatch: Mismatch


class Search:
    def __init__(self, subject: Subject, operators: Sequence[Operator], seed: int) -> None:
        self._subject, self._operators = subject, operators
        self._generator = Generator(
            subject.rule, Vocabulary.of(subject.source), operators, make_node
        )
        self._rng = random.Random(f"{seed} {subject.name}")
        self._kept: list[tuple[int, Draws]] = []  # each with how far it got
        self._seen: set[object] = set()
        self.passed: list[Instance] = []
        """The models on which the rule fired and was right."""
        self._refusals: collections.Counter[tuple[bool, str]] = collections.Counter()
        self._doubts: collections.Counter[str] = collections.Counter()

    @property
    def why_not_exercised(self) -> str:
        if self._doubts:
            return self._doubts.most_common(1)[0][0]
        ranked = sorted(self._refusals, key=lambda key: (key[0], self._refusals[key]))
        return ranked[-1][1] if ranked else "no model could be generated from its pattern"

    def run(self, effort: float) -> Counterexample | None:
        attempts, comparisons, runs = round(_ATTEMPTS * effort), round(_COMPARISONS * effort), 0
        for attempt in range(attempts * _PATIENCE):
            if attempt >= attempts and len(self.passed) >= comparisons / 2:
                break
            draws = self._next_draws()
            if (found := self._fire(draws)) is None:
                continue
            instance, firing = found
            is_suspect = firing.refusal.startswith("the shape would change")
            if is_suspect and (found := self._fire(equal := draws.with_option(EQUAL_SIZES, 1))):
                draws, (instance, firing) = equal, found
            is_new = self._note(instance, firing)
            if firing.result is None and firing.error is None:
                self._refusals[firing.has_matched, firing.refusal] += 1
                self._keep(draws, len(firing.lines) + firing.has_matched, is_new)
            # The runs are spread over the whole search, but nothing new is left out.
            elif is_new or is_suspect or runs <= comparisons * (attempt + 10) / attempts:
                runs += 1
                try:
                    if mismatch := self._mismatch(instance, firing):
                        return self._shrunk(draws, Counterexample(instance, mismatch))
                except Inconclusive as doubt:
                    self._doubts[str(doubt)[:160]] += 1
                    self._keep(draws, _FIRED - 1, is_new=not self.passed)
                    continue
                if firing.result is not None:
                    self.passed.append(instance)
                    self._keep(draws, _FIRED, is_new=True)
        return None

    def _next_draws(self) -> Draws:
        if not self._kept or self._rng.random() < 0.2:
            return Draws(self._rng, plainness=self._rng.choice([0, 0, 0.5, 0.8]))
        contenders = self._rng.choices(self._kept, k=self._rng.choice([1, 3, 6]))
        return max(contenders, key=lambda each: each[0])[1].mutated(self._rng)

    def _fire(self, draws: Draws) -> tuple[Instance, Firing] | None:
        try:
            with np.errstate(all="ignore"):
                instance = self._generator.instance(draws)
        except Unbuildable:
            return None
        # A model of constants alone tries few numbers, so it is only for rules that need one.
        is_dull = not instance.inputs and any(each.inputs for each in self.passed)
        if is_dull or draws.taken in self._seen:
            return None
        self._seen.add(draws.taken)
        with np.errstate(all="ignore"):
            return instance, fire(self._subject, instance.model, self._operators)

    def _note(self, instance: Instance, firing: Firing) -> bool:
        """Whether the rule did anything that it has not done before, or fired on a new form."""
        news: set[object] = {*firing.lines, re.sub(r"[-\d.]+|'.*'", "", firing.refusal)}
        if firing.result is not None:
            news |= instance.features()
        news -= self._seen
        self._seen |= news
        return bool(news)

    def _keep(self, draws: Draws, progress: int, is_new: bool) -> None:
        # One that is as good as the best moves the search on, where no single change would help.
        best = max((each for each, _ in self._kept), default=0)
        if is_new or (progress >= best and self._rng.random() < 0.2):
            self._kept.append((progress, draws))

    def _mismatch(self, instance: Instance, firing: Firing) -> Mismatch | None:
        error = self._subject.rule.error
        comparison = Comparison(instance, self._operators, error, bool(error) or firing.has_assumed)
        with np.errstate(all="ignore"):
            if firing.result is not None:
                return comparison.mismatch(firing.result)
            with comparison.original() as (_, feed, outputs):
                declare_outputs(instance.model, outputs)
        return None if problem_with(instance.model) else Mismatch(firing.error or "", feed)

    def _shrunk(self, draws: Draws, found: Counterexample) -> Counterexample:
        """Each choice in turn is made as simple as it can be, if the fault stays."""
        for key in draws.simpler():
            if alone := self._counterexample(draws.only(key)):
                return alone
        steps, has_shrunk = 0, True
        while has_shrunk and steps < _SHRINKING_STEPS:
            has_shrunk = False
            for key in draws.simpler():
                steps += 1
                if smaller := self._counterexample(simpler := draws.with_option(key, 0)):
                    draws, found, has_shrunk = simpler, smaller, True
        return found

    def _counterexample(self, draws: Draws) -> Counterexample | None:
        tried = self._fire(draws)
        if tried is None or (tried[1].result is None and tried[1].error is None):
            return None
        try:
            mismatch = self._mismatch(*tried)
        except Inconclusive:
            return None
        return Counterexample(tried[0], mismatch) if mismatch else None
