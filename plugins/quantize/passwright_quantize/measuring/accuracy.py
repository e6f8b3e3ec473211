"""How far a model's outputs are from those of the float model, and how far they may get."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from passwright import (
    Context,
    Decoding,
    Deviation,
    ErrorMeasure,
    Feed,
    RuntimeFailure,
    Session,
    UsageError,
)
from passwright_quantize import samples

Outputs: TypeAlias = Mapping[str, Any]
Metric: TypeAlias = Callable[[Outputs, Outputs], float]
Parts: TypeAlias = Mapping[tuple[str, str], Deviation]

_MOST_SAMPLES = 96
_MOST_TEXTS = 24
_KEPT_BYTES = 768 << 20  # of the float model's outputs
# In standard errors. Another set of inputs as large as the samples then stays within the bound
# 19 times in 20, if the errors are about normal.
_CONFIDENCE = 1.65 * math.sqrt(2)
_LEAST_MARGIN, _MOST_MARGIN = 0.04, 1.0
_VIEWS = ("Identity", "Reshape", "Squeeze", "Flatten", "Cast")


@dataclasses.dataclass(frozen=True)
class Reading:
    """Of one sample."""

    budgeted: Parts  # what the budget bounds
    outputs: Parts  # the same, unless the caller has a metric
    scores: Parts = dataclasses.field(default_factory=dict)  # class scores, less their offset


class Reader(Protocol):
    def __call__(self, place: int, inputs: Feed | None = None, *, fully: bool = False) -> Reading:
        """`inputs` are further ones of a probe. `fully` asks for no shortcut."""


def pooled(readings: Iterable[Parts]) -> dict[tuple[str, str], Deviation]:
    total: dict[tuple[str, str], Deviation] = {}
    for parts in readings:
        for part, deviation in parts.items():
            total[part] = total.get(part, Deviation()) + deviation
    return total


def worst(readings: Iterable[Reading], kind: str = "budgeted") -> float:
    """The error of the worst part, over all the samples together."""
    parts = pooled(getattr(reading, kind) for reading in readings)
    return max((each.error for each in parts.values()), default=0.0)


def bound(readings: Sequence[Reading], kind: str = "budgeted") -> float:
    """What unseen inputs are unlikely to exceed. The margin grows as the samples disagree."""
    each: list[Parts] = [getattr(reading, kind) for reading in readings]
    total, count = pooled(each), len(each)
    others = [pooled([*each[:index], *each[index + 1 :]]) for index in range(count)]
    bounds = [0.0]
    for part, deviation in total.items():
        error, margin = deviation.error, _MOST_MARGIN
        without = np.array([other.get(part, Deviation()).error for other in others])
        if count > 1 and 0 < error < math.inf and np.isfinite(without).all():
            spread = float(without.std()) * math.sqrt(count - 1) / error  # the jackknife's
            margin = _CONFIDENCE * spread * (1 + 1 / (count - 1))  # few samples understate it
        bounds.append(error * (1 + min(max(margin, _LEAST_MARGIN), _MOST_MARGIN)))
    return max(bounds)


class Gauge(abc.ABC):
    """Measures models against the float one. The errors of several layers add up as squares."""

    places: Sequence[int]  # of the samples or the texts that it uses
    typical_feed: Feed  # on which to time the model
    budget: float

    @abc.abstractmethod
    def feeds(self, place: int) -> Sequence[Feed]:
        """The inputs that the model gets there."""

    @abc.abstractmethod
    def reader(
        self, model: ir.Model, *, reference: bool = False, optimize: bool = True
    ) -> contextlib.AbstractContextManager[Reader]:
        """With `reference`, the model runs in onnxruntime, whatever the result is for."""


class OutputGauge(Gauge):
    """By the error of the outputs on the user's samples, or by the user's metric."""

    def __init__(
        self,
        context: Context,
        model: ir.Model,
        max_error: float,
        metric: Metric | None = None,
        products: Iterable[ir.Value] = (),
    ) -> None:
        """An output that comes straight from one of the `products` holds class scores."""
        self._context, self.budget, self._metric = context, max_error, metric
        self._measure = ErrorMeasure(model, context.operators)
        self._scores = _class_scores(model, set(products))
        self._names = [value.name or "" for value in model.graph.outputs]
        self._expected: dict[int, Outputs] = {}
        # Another runtime's own errors count against the budget too.
        with context.load(self._measure.reference, threads=1, reference=True) as session:
            size = sum(map(_bytes_in, self._expect(session.run, 0).values()))
            count = max(min(_KEPT_BYTES // max(size, 1), _MOST_SAMPLES), samples.FEWEST)
            self.places = samples.spread(samples.distinct(model, context), count)
            for place in self.places[1:]:
                self._expect(session.run, place)
        self.typical_feed = samples.typical(context, self.places)

    def _expect(self, run: Callable[[Feed], Outputs], place: int) -> Outputs:
        label = self._context.samples.label(place)
        self._context.progress(f"running the float model on {label}")
        try:
            self._expected[place] = run(self._context.samples[place])
        except RuntimeFailure as error:
            raise UsageError(f"{label}: the model does not run on it: {error}") from None
        return self._expected[place]

    def feeds(self, place: int) -> Sequence[Feed]:
        return [self._context.samples[place]]

    @contextlib.contextmanager
    def reader(
        self, model: ir.Model, *, reference: bool = False, optimize: bool = True
    ) -> Iterator[Reader]:
        candidate = self._measure.candidate(model)

        def read(place: int, inputs: Feed | None = None, *, fully: bool = False) -> Reading:
            feed, expected = (
                {**self._context.samples[place], **(inputs or {})},
                self._expected[place],
            )
            actual = session.run(candidate.feed(feed, expected))
            parts = candidate.compare(expected, actual)
            scores = {(n, ""): Deviation.of_scores(expected[n], actual[n]) for n in self._scores}
            if self._metric is None:
                return Reading(parts, parts, scores)
            if candidate.model is not model:  # a metric gets what the model itself selects
                actual = unforced().run(feed)
            value = float(
                self._metric(*({n: x[n] for n in self._names} for x in (expected, actual)))
            )
            mean = Deviation(math.inf if math.isnan(value) else value, 1, is_float=False)
            return Reading({("metric", ""): mean}, parts, scores)

        with contextlib.ExitStack() as stack:

            def load(chosen: ir.Model) -> Session:
                return stack.enter_context(
                    self._context.load(chosen, optimize=optimize, threads=1, reference=reference)
                )

            session, unforced = load(candidate.model), functools.cache(lambda: load(model))
            yield read


class TextGauge(Gauge):
    """By the root of the mean KL divergence of the next token, in the loop of the whole folder."""

    def __init__(self, context: Context, decoding: Decoding, max_kl: float) -> None:
        self._context, self._decoding = context, decoding
        # Shares go by size, but an encoder may be small and still take most of the time.
        self.budget = math.sqrt((1 + decoding.share) / 2 * max_kl)
        if decoding.texts < samples.FEWEST:
            raise UsageError(
                f"quantizing needs at least {samples.FEWEST} prompts or samples, better 16, "
                f"and there are only {decoding.texts}"
            )
        self.places = samples.spread(range(decoding.texts), _MOST_TEXTS)
        self.typical_feed = decoding.step()

    def feeds(self, place: int) -> Sequence[Feed]:
        return self._decoding.feeds(place)

    @contextlib.contextmanager
    def reader(
        self, model: ir.Model, *, reference: bool = False, optimize: bool = True
    ) -> Iterator[Reader]:
        def read(place: int, inputs: Feed | None = None, *, fully: bool = False) -> Reading:
            found = self._decoding.compare(
                session, [place], stepwise=fully, inputs=inputs, alone=inputs is not None
            )
            count, agreed = len(found.kl), int(found.same_top.sum())
            lost = max(float(np.nan_to_num(found.kl.sum(), nan=math.inf, posinf=math.inf)), 0.0)
            parts = {("next token", ""): Deviation(lost, count, agreed=agreed, predictions=count)}
            return Reading(parts, parts)

        with self._context.load(
            model, optimize=optimize, threads=1, reference=reference
        ) as session:
            yield read


def _bytes_in(output: Any) -> int:
    if isinstance(output, list | Mapping):
        return sum(map(_bytes_in, output.values() if isinstance(output, Mapping) else output))
    return np.asarray(output).nbytes


def _class_scores(model: ir.Model, products: set[ir.Value]) -> list[str]:
    """The outputs that come straight from a product with weights, or from a softmax."""

    def are_scores(value: ir.Value | None) -> bool:
        node = value.producer() if value else None
        if value in products or node is None:
            return value in products
        if node.op_type == "If":
            index = node.outputs.index(value)
            return any(are_scores(each.value.outputs[index]) for each in node.attributes.values())
        is_view = node.op_type in _VIEWS
        return are_scores(node.inputs[0]) if is_view else node.op_type in ("Softmax", "LogSoftmax")

    return [value.name or "" for value in model.graph.outputs if are_scores(value)]
