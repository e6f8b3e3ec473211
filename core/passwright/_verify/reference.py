"""The first model's outputs, on inputs that it accepts and that exercise much of it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._rewrite.body_inference import open_workspace
from passwright._runtime.backend import Backend
from passwright._runtime.evaluation import REFERENCE
from passwright._runtime.runnable import random_nodes, runnable
from passwright._runtime.runtime import Feed, RuntimeFailure, Unavailable
from passwright._runtime.samples import Samples
from passwright._runtime.session import Session
from passwright._support.errors import UsageError, suggest
from passwright._verify import onnxruntime_fixups
from passwright._verify.comparison import arrays_in, is_float
from passwright._verify.coverage import Coverage
from passwright._verify.feeds import FeedMaker, Style
from passwright._verify.noise import NoisyModel
from passwright._verify.precision import Precision, precisions
from passwright._verify.sizes import Sizes
from passwright._verify.verification import CannotCheck

HELP = "give inputs that suit the model with --feed FILE.npz, or sizes with --dim NAME=N"
_ORDINARY_FEEDS = 3
_LARGE_FEED = 100_000  # elements
_MAX_TURNS = 8  # through the settings of switches
_KEPT_BYTES = 512 << 20  # of inputs and outputs; further samples are read and run again


@dataclasses.dataclass
class Case:
    feed: Feed
    expected: dict[str, Any]
    is_extreme: bool = (
        False  # its inputs are of a size that the model may never have been meant for
    )
    noisy: list[dict[str, Any]] | None = None


class Reference:
    """`interface` is the model whose inputs are to be fed, if that is not `model` itself.

    With `exact_integers`, integer products follow ONNX rather than this CPU's kernels.
    """

    def __init__(
        self,
        model: ir.Model,
        operators: Sequence[Operator],
        samples: Samples,
        sizes: Mapping[str, int],
        seed: int,
        *,
        interface: ir.Model | None = None,
        other_names: Iterable[str | None] = (),
        exact_integers: bool = False,
    ) -> None:
        self.model, self.operators = model, operators
        self._samples, self._exact_integers = samples, exact_integers
        self._random = [node.outputs[0].name or "" for node in random_nodes(model)]
        self._workspace = open_workspace(model, operators)
        fed = self._workspace if interface is None else open_workspace(interface, operators)
        self._maker = FeedMaker(fed, sizes, seed)
        self._known = {*(v.name or "" for v in model.graph.inputs), *filter(None, other_names)}
        self._session: Session | None = None
        self._noisy: NoisyModel | None = None
        self._kept: list[Case] = []
        for feed in samples[:1]:  # a mistake shows before the optimization, and not after it
            self._check_names(feed)

    def prepared(self, model: ir.Model, backend: Backend) -> ir.Model:
        """A copy that `backend` can run, with the same random draws as the first model's."""
        copy = runnable(model, self.operators, backend, self._random)
        if backend == REFERENCE:
            onnxruntime_fixups.avoid_underflow(copy)
            if self._exact_integers:
                onnxruntime_fixups.avoid_saturation(copy)
        return copy

    @functools.cached_property
    def runnable(self) -> ir.Model:
        return self.prepared(self.model, REFERENCE)

    @functools.cached_property
    def precision(self) -> dict[str, Precision]:
        found = precisions(self._workspace)
        return {v.name or "": found.get(v, Precision(0)) for v in self.model.graph.outputs}

    def cases(self) -> Iterator[Case]:
        """It raises `CannotCheck` if the first model does not run."""
        if self._session is None:
            self._start()
        yield from self._kept
        for index in range(len(self._kept), len(self._samples)):
            yield self._given(index)

    def noisy_outputs(self, case: Case) -> list[dict[str, Any]]:
        """What the first model gives for a case when it rounds otherwise."""
        if case.noisy is None:
            try:
                self._noisy = self._noisy or NoisyModel(self.runnable)
                case.noisy = self._noisy.outputs(case.feed)
            except RuntimeFailure:
                case.noisy = []
        return case.noisy

    def close(self) -> None:
        for each in (self._session, self._noisy):
            if each is not None:
                each.close()

    def _start(self) -> None:
        try:
            counting = self.runnable.clone()
            self.coverage = Coverage(open_workspace(counting, self.operators))
            self._session = Session(counting, REFERENCE, optimize=False)
        except Unavailable as error:
            raise CannotCheck(str(error)) from None
        except RuntimeFailure as error:
            raise CannotCheck(f"onnxruntime cannot load the first model: {error}") from None
        try:
            self._kept = list(self._first_samples() if self._samples else self._generated())
        except BaseException:
            self.close()
            self._session = None
            raise
        if len(self._kept) >= len(self._samples):
            self._session.close()

    def _run(self, feed: Feed, *, is_extreme: bool = False) -> tuple[Case, bool]:
        """Also says whether the run has exercised anything for the first time."""
        assert self._session is not None
        outputs = self._session.run(feed)
        is_new = self.coverage.add(outputs)
        return Case(feed, self.coverage.without_counter(outputs), is_extreme), is_new

    def _check_names(self, feed: Feed) -> None:
        for name in sorted(feed.keys() - self._known):
            raise UsageError(
                f"the feed has {name!r}, which is no input{suggest(name, self._known)}"
            )

    def _given(self, index: int) -> Case:
        feed = self._samples[index]
        self._check_names(feed)
        try:
            return self._run(self._maker.completed(feed))[0]
        except RuntimeFailure as error:
            label = self._samples.label(index)
            raise CannotCheck(f"the first model rejects {label} ({error}); {HELP}") from None

    def _first_samples(self) -> Iterator[Case]:
        size = 0
        for index in range(len(self._samples)):
            case = self._given(index)
            yield case
            size += sum(a.nbytes for a in arrays_in([*case.feed.values(), *case.expected.values()]))
            if size > _KEPT_BYTES:
                return

    def _generated(self) -> list[Case]:
        accepted = self._ordinary()
        cases = [case for case, _ in accepted]
        # Further feeds have the first one's sizes, or the smallest if that one is slow to run.
        is_large = _feed_size(cases[0]) > _LARGE_FEED
        sizes = min(accepted if is_large else accepted[:1], key=lambda each: _feed_size(each[0]))[1]
        turns = itertools.count(len(cases))

        def attempt(style: Style, chosen: Sizes, *, always: bool) -> None:
            feed = self._maker.generated(chosen, style, next(turns))
            try:
                case, is_new = self._run(
                    feed, is_extreme=style not in (Style.ORDINARY, Style.POSITIVE)
                )
            except RuntimeFailure:
                return
            cases.extend([case] if always or is_new else [])

        attempt(Style.WIDE, sizes, always=True)
        if self._maker.has_thresholds:
            attempt(Style.AROUND, sizes, always=True)
        for _ in range(min(self._maker.switch_turns, _MAX_TURNS) - 1):
            attempt(Style.ORDINARY, sizes, always=True)
        for style in (Style.ABOVE, Style.BELOW):
            if self.coverage.gaps() or self._maker.has_single_threshold:
                attempt(style, sizes, always=True)
        if self.coverage.has_untaken_branch:
            for others in itertools.islice(self._maker.sizes.candidates(), 12):
                for _ in range(min(self._maker.switch_turns, 3)):
                    attempt(Style.ORDINARY, others, always=False)
        return cases

    def _ordinary(self) -> list[tuple[Case, Sizes]]:
        """A few cases of different sizes. If signed numbers fail or give NaN, positive ones."""
        accepted: list[tuple[Case, Sizes]] = []
        failures: list[str] = []

        def attempt(style: Style, sizes: Sizes) -> bool:
            for turn in range(len(accepted), len(accepted) + min(self._maker.switch_turns, 3)):
                try:
                    accepted.append(
                        (self._run(self._maker.generated(sizes, style, turn))[0], sizes)
                    )
                    return True
                except RuntimeFailure as error:
                    failures.append(str(error)[:250])
            return False

        for style in (Style.ORDINARY, Style.POSITIVE):
            goal, good = len(accepted) + _ORDINARY_FEEDS, []
            for sizes in self._maker.sizes.candidates():
                good += [sizes] if attempt(style, sizes) else []
                if len(accepted) == goal:
                    break
            for sizes in (good * _ORDINARY_FEEDS)[: goal - len(accepted)]:
                attempt(style, sizes)
            if accepted and not any(_has_nan(case) for case, _ in accepted):
                break
        if not accepted:
            raise CannotCheck(f"the first model rejects the inputs ({failures[0]}); {HELP}")
        return accepted


def _feed_size(case: Case) -> int:
    return sum(array.size for array in arrays_in(list(case.feed.values())))


def _has_nan(case: Case) -> bool:
    arrays = arrays_in(list(case.expected.values()))
    return any(is_float(array) and np.isnan(array).any() for array in arrays)
