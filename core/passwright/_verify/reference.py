"""The first model's outputs, on inputs that it accepts and that exercise much of it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._inputs.arrays import Style
from passwright._inputs.feeds import FeedMaker
from passwright._inputs.search import HELP, InputSearch, size_in_bytes
from passwright._inputs.windows import window_lengths
from passwright._rewrite.body_inference import open_workspace
from passwright._runtime.backend import Backend
from passwright._runtime.runnable import random_nodes, runnable
from passwright._runtime.runtime import Feed, RuntimeFailure, Unavailable
from passwright._runtime.samples import Samples, check_names
from passwright._runtime.session import Session
from passwright._support.errors import CannotCheck
from passwright._verify import onnxruntime_fixups
from passwright._verify.coverage import Coverage
from passwright._verify.error_measure import ErrorMeasure
from passwright._verify.exploration import Exploration
from passwright._verify.noise import NoisyModel
from passwright._verify.precision import Precision, precisions

_KEPT_BYTES = 512 << 20  # of inputs and outputs; further samples are read and run again


@dataclasses.dataclass
class Case:
    feed: Feed
    expected: Mapping[str, Any]
    is_extreme: bool = False  # the model may never have been meant for such inputs
    noisy: list[dict[str, Any]] | None = None
    measured: Mapping[str, Any] | None = None

    @property
    def nbytes(self) -> int:
        return size_in_bytes([*self.feed.values(), *self.expected.values()])


class Reference:
    """`deployed` is where the second model will run. This one runs in onnxruntime on the CPU.

    `interface` is the model whose inputs are to be fed, if that is not `model` itself.
    """

    def __init__(
        self,
        model: ir.Model,
        operators: Sequence[Operator],
        samples: Samples,
        sizes: Mapping[str, int],
        seed: int,
        deployed: Backend,
        interface: ir.Model | None = None,
    ) -> None:
        self.model, self.operators, self.backend = model, operators, deployed.reference
        self.made_up: dict[str, None] = {}
        """The inputs that some sample has left out."""
        self._samples = samples
        self._exact_integers = not deployed.is_reference  # others need not share the CPU's fault
        self._random = [node.outputs[0].name or "" for node in random_nodes(model)]
        self._workspace = open_workspace(model, operators)
        fed = self._workspace if interface is None else open_workspace(interface, operators)
        self._maker = FeedMaker(fed, sizes, seed)
        self._windows: set[int] = set()
        self._session: Session | None = None
        self._noisy: NoisyModel | None = None
        self._measuring: Session | None = None
        self._kept: list[Case] = []
        for feed in samples[:1]:  # a mistake shows before the optimization, and not after it
            check_names(feed, model, samples.label(0))

    @property
    def has_samples(self) -> bool:
        return bool(self._samples)

    def aim_at(self, other: ir.Model) -> None:
        """Have the generated inputs reach another model's thresholds and windows too."""
        if not self._samples:
            workspace = open_workspace(other, self.operators)
            self._maker.add_thresholds_of(workspace)
            self._windows |= window_lengths(workspace) if self._maker.sizes.axes else set()

    def prepared(self, model: ir.Model, backend: Backend, *, exact: bool = False) -> ir.Model:
        """A copy that `backend` can run, with the same random draws as the first model's.

        If it is to be `exact`, it also avoids what onnxruntime's CPU does otherwise than ONNX says.
        """
        copy = runnable(model, self.operators, backend, self._random)
        if exact:
            onnxruntime_fixups.avoid_underflow(copy)
            if self._exact_integers:
                onnxruntime_fixups.avoid_saturation(copy)
        return copy

    @functools.cached_property
    def runnable(self) -> ir.Model:
        return self.prepared(self.model, self.backend, exact=True)

    @functools.cached_property
    def precision(self) -> dict[str, Precision]:
        found = precisions(self._workspace)
        return {v.name or "": found.get(v, Precision(0)) for v in self.model.graph.outputs}

    @property
    def is_random(self) -> bool:
        return bool(self._random)

    def cases(self) -> Iterator[Case]:
        """It raises `CannotCheck` if the first model does not run."""
        if self._session is None:
            self._start()
        yield from self._kept
        for index in range(len(self._kept), len(self._samples)):
            yield self._given(index)

    def varied(self, feed: Feed, names: Collection[str], turn: int) -> Feed:
        """The feed with other numbers in these inputs."""
        sizes = self._maker.sizes_in(feed)
        has_negatives = any(np.min(feed[name], initial=0) < 0 for name in names)
        other = self._maker.generated(
            sizes, Style.ORDINARY if has_negatives else Style.POSITIVE, turn
        )
        return {**feed, **{name: other[name] for name in names}}

    def noisy_outputs(self, case: Case) -> list[dict[str, Any]]:
        """What the first model gives for a case when it rounds otherwise."""
        if case.noisy is None:
            try:
                self._noisy = self._noisy or NoisyModel(self.runnable, self.backend)
                case.noisy = self._noisy.outputs(case.feed)
            except RuntimeFailure:
                case.noisy = []
        return case.noisy

    @functools.cached_property
    def measure(self) -> ErrorMeasure:
        return ErrorMeasure(self.runnable, self.operators)

    def measured(self, case: Case) -> Mapping[str, Any]:
        """The outputs for a case, with those that the measure of error adds."""
        if len(self.measure.reference.graph.outputs) == len(self.model.graph.outputs):
            return case.expected
        if case.measured is None:
            try:
                model = self.measure.reference
                self._measuring = self._measuring or Session(model, self.backend, optimize=False)
                case.measured = self._measuring.run(case.feed)
            except RuntimeFailure as error:
                raise CannotCheck(f"cannot take the first model's outputs apart: {error}") from None
        return case.measured

    def close(self) -> None:
        for each in (self._session, self._noisy, self._measuring):
            if each is not None:
                each.close()

    def _start(self) -> None:
        try:
            self.coverage = Coverage(open_workspace(self.runnable.clone(), self.operators))
            self._session = Session(self.coverage.model, self.backend, optimize=False)
        except Unavailable as error:
            raise CannotCheck(str(error)) from None
        except RuntimeFailure as error:
            raise CannotCheck(f"onnxruntime cannot load the first model: {error}") from None
        given, size = map(self._given, range(len(self._samples))), 0
        try:
            for case in given if self._samples else self._generated():
                self._kept.append(case)
                if (size := size + case.nbytes) > _KEPT_BYTES:
                    break
        except BaseException:
            self.close()
            self._session, self._kept = None, []
            raise
        if len(self._kept) >= len(self._samples):
            self._session.close()

    def _run(self, feed: Feed) -> dict[str, Any]:
        assert self._session is not None
        return self.coverage.add(self._session.run(feed))

    def _given(self, index: int) -> Case:
        feed, label = self._samples[index], self._samples.label(index)
        check_names(feed, self.model, label)
        self.made_up |= dict.fromkeys(self._maker.missing_in(feed))
        feed = self._maker.completed(feed)
        try:
            return Case(feed, self._run(feed))
        except RuntimeFailure as error:
            raise CannotCheck(f"the first model rejects {label} ({error}); {HELP}") from None

    def _generated(self) -> Iterator[Case]:
        exploration = Exploration(InputSearch(self._maker, self._run), self.coverage)
        yield from (Case(run.feed, run.outputs) for run in exploration.usual)
        if self._maker.sizes.axes:
            self._windows |= window_lengths(self._maker.workspace)
        for run in exploration.edges(self._windows):
            yield Case(run.feed, run.outputs, is_extreme=True)
        yield from (Case(run.feed, run.outputs) for run in exploration.of_other_branches())
