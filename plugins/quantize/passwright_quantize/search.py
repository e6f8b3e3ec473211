"""From samples to a plan: measure the layers, choose recipes, and try the choice for real."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from passwright import Context, RuntimeFailure, Session, UsageError, paired_times
from passwright_quantize import channels, samples
from passwright_quantize.forms.qdq import Form
from passwright_quantize.forms.rewriting import form_of, rewrite
from passwright_quantize.keeping import Keeper
from passwright_quantize.knapsack import Choice, Knapsack
from passwright_quantize.layers import Array, Convolution, Layer, Product, Table, find_layers
from passwright_quantize.measuring import sensitivity, timing
from passwright_quantize.measuring.accuracy import Accuracy, Gauge, Metric, class_scores
from passwright_quantize.measuring.statistics import Statistics, shapes_around
from passwright_quantize.plans import QuantizationPlan, Step, encoded
from passwright_quantize.recipes import FLOAT, Recipe, Scheme, stored_bytes

_LEAST_PRICE = 0.04  # using up the whole budget must save this share of the time
_SCORES_PRICE = 8.0  # class scores that are 10% off must save 8% of the time
_AIM = 0.96  # of the budget, so that the next trial is more likely in than out
_TRIALS = 5
_WORTH_A_TRIAL = 0.01  # of the time
_CALIBRATION_SECONDS = 3.0
_NOISE = 1.02  # of a ratio of times; tables alone leave the time as it is, but for this
_CLEARLY_SMALLER = 0.9


@dataclasses.dataclass(frozen=True)
class Goal:
    scheme: Scheme
    max_error: float
    metric: Metric | None
    keeper: Keeper
    is_timed: bool


@dataclasses.dataclass(frozen=True)
class Trial:
    choice: Choice
    accuracy: Accuracy
    time_ratio: float | None


def search(model: ir.Model, context: Context, goal: Goal) -> QuantizationPlan:
    """The model is left as it was."""
    scheme = goal.scheme
    plan = QuantizationPlan(
        bits=4 if scheme.bits == 4 else 8,
        form="qdq" if scheme.qdq else "onnxruntime",
        signed=scheme.signed,
        max_error=goal.max_error,
        keep_float=goal.keeper.patterns,
        metric="relative L2" if goal.metric is None else "custom",
    )
    layers = find_layers(model.graph, context)
    kept = goal.keeper.nodes(context)
    free = {each.name for each in layers if scheme.recipes(each) and kept.isdisjoint(each.nodes)}
    if not free:
        plan.reason = _why_no_layers(model, layers, kept)
        return plan
    originals: channels.Originals = {}
    try:
        with context.load(threads=1) as session:
            return _Search(model, context, goal, session, layers, free, originals).completed(plan)
    except RuntimeFailure as error:
        raise UsageError(f"cannot quantize, since the runtime fails: {error}") from None
    finally:
        for value, tensor in originals.items():
            value.const_value = tensor
        context.refresh()


def _why_no_layers(model: ir.Model, layers: Sequence[Layer], kept: set[ir.Node]) -> str:
    if any(kept.intersection(layer.nodes) for layer in layers):
        return "--keep-float leaves no layer to quantize"
    if layers:
        return "its only layers are convolutions, which int4 does not cover; use int8"
    reason = "the main graph has no float32 layer with constant weights"
    stored = [v for v in model.graph.initializers.values() if v.shape and len(v.shape) > 1]
    if any(value.is_graph_input() for value in stored):
        return f"{reason}; its weights are listed as inputs, so give --add freeze_initializers"
    if any(value.dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16) for value in stored):
        return f"{reason}; give --float32 to convert it first"
    if any(value.dtype in (ir.DataType.INT8, ir.DataType.UINT8) for value in stored):
        return f"{reason}, only ones that are quantized already"
    if len(list(model.graphs())) > 1:
        return f"{reason}, and layers in the bodies of If, Loop and Scan are not covered"
    return reason


class _Search:
    def __init__(
        self,
        model: ir.Model,
        context: Context,
        goal: Goal,
        session: Session,
        layers: Sequence[Layer],
        free: set[str],
        originals: channels.Originals,
    ) -> None:
        """`free` names the layers that may be quantized. `originals` gets the changed weights."""
        self._model, self._context, self._goal, self._session = model, context, goal, session
        products = {layer.output for layer in layers if isinstance(layer, Product)}
        scores = class_scores(model, products)
        if context.runtime == "onnxruntime":
            self._gauge = Gauge(context, session, scores, goal.metric)
        else:  # that runtime's own errors count against the budget too
            with context.load(reference=True) as reference:
                self._gauge = Gauge(context, reference, scores, goal.metric)
        self._feed, self._growth = samples.typical(context, self._gauge.split.calibration)
        self._seconds = min(session.time(self._feed) for _ in range(3))
        self._checksums = {layer.name: layer.checksum for layer in layers}
        self._forms: dict[Layer, tuple[Recipe, Form]] = {}
        self._factors: dict[str, Array] = {}
        self._shapes = shapes_around(context, layers, self._feed)
        self._calibrate(layers)
        if goal.scheme.bits == 8 and self._balance_channels(originals):
            context.refresh()
            self._calibrate(find_layers(model.graph, context))
        self._recipes = {
            layer: goal.scheme.recipes(layer)
            for layer in self._layers
            if layer.name in free and self._statistics.covers(layer)
        }

    def _calibrate(self, layers: Sequence[Layer]) -> None:
        count = max(round(_CALIBRATION_SECONDS / self._seconds), 8)
        places = samples.spread(self._gauge.split.calibration, count)
        self._layers, self._statistics = (
            layers,
            Statistics(self._context, layers, places, self._shapes, self._growth),
        )

    def _balance_channels(self, originals: channels.Originals) -> bool:
        for stream in list(channels.find_streams(self._layers, self._context)):
            factors = channels.choose_factors(stream, self._statistics.planes())
            if factors is not None:
                channels.scale(stream, factors, originals)
                self._factors[stream.name] = factors
        return bool(self._factors)

    def _form(self, layer: Layer, recipe: Recipe) -> Form:
        """The latest of each layer is kept, since most stay the same from trial to trial."""
        if layer not in self._forms or self._forms[layer][0] != recipe:
            numbers = self._statistics.numbers(layer, recipe)
            self._forms[layer] = recipe, form_of(layer, recipe, numbers, self._goal.scheme.signed)
        return self._forms[layer][1]

    def completed(self, plan: QuantizationPlan) -> QuantizationPlan:
        split = self._gauge.split
        plan.samples = {"calibration": len(split.calibration), "held_out": len(split.held_out)}
        times = self._times()
        found = self._sensitivity(times)
        errors = found.outputs
        trial, plan.reason = self._best(found, times)
        choice = trial.choice if trial else {}
        plan.layers = [
            self._step(each, choice.get(each), errors.get(each)) for each in self._layers
        ]
        if trial:
            accuracy = trial.accuracy
            plan.error, plan.calibration_error = accuracy.error, accuracy.calibration_error
            plan.outputs, plan.time_ratio = accuracy.outputs, trial.time_ratio
            plan.size_ratio = self._weight_bytes(choice) / self._weight_bytes({})
            is_custom = self._goal.metric is not None
            plan.declared_error = accuracy.l2_bound if is_custom else self._goal.max_error
            plan.channel_factors = encoded(self._factors)
        return plan

    def _times(self) -> timing.Times:
        scheme, recipes, statistics = self._goal.scheme, self._recipes, self._statistics
        if not self._goal.is_timed or scheme.qdq or scheme.bits == 4:
            return timing.estimated_times(recipes, statistics, decoding=scheme.bits == 4)
        return timing.measured_times(self._model, self._context, recipes, statistics, self._seconds)

    def _sensitivity(self, times: timing.Times) -> sensitivity.Sensitivity:
        """Of the recipes that can pay. A slow convolution can, by sparing its neighbours floats."""
        context = self._context

        def can_pay(layer: Layer, recipe: Recipe) -> bool:
            own = times.layers[layer]
            return isinstance(layer, Convolution) or own[recipe] <= own[None]

        recipes = {
            layer: quick
            for layer, each in self._recipes.items()
            if (quick := [recipe for recipe in each if can_pay(layer, recipe)])
        }
        if not recipes:
            return sensitivity.Sensitivity({}, {})
        context.progress("comparing the recipes' errors")
        places, signed = self._gauge.split.calibration, self._goal.scheme.signed
        local = sensitivity.local_errors(context, recipes, self._statistics, places, signed)
        return sensitivity.output_errors(context, local, self._form, self._gauge, self._seconds)

    def _fines(self, scores: sensitivity.Errors) -> sensitivity.Errors:
        """Relative L2 flatters logits, so what could change their order has a price of its own."""
        price = min(_SCORES_PRICE, _LEAST_PRICE / self._goal.max_error**2)
        price *= self._goal.metric is None
        return {layer: {r: price * e for r, e in each.items()} for layer, each in scores.items()}

    def _best(
        self, found: sensitivity.Sensitivity, times: timing.Times
    ) -> tuple[Trial | None, str | None]:
        """A choice that is within the budget and no slower than float, or why there is none."""
        errors, fines = found.outputs, self._fines(found.scores)
        elements = {value: math.prod(shape) for value, shape in self._shapes.items()}
        reason = "no recipe is faster than float on this machine"
        if not self._recipes:
            reason = "on these samples, its layers get only zeros, or numbers that are not finite"
        for candidates in _retreats(errors):
            known = {layer: e for layer, e in candidates.items() if layer not in found.hidden}
            try:
                trial = self._within_budget(Knapsack(candidates, times, elements, fines))
                if trial is None and 0 < len(known) < len(candidates):
                    trial = self._within_budget(Knapsack(known, times, elements, fines))
            except RuntimeFailure as error:
                reason = f"{self._context.runtime} fails on the quantized model: {error}"
                continue
            if trial is None:
                if candidates is errors:
                    reason = (
                        f"nothing that saves time or size stays within {self._goal.max_error:.3g}"
                    )
                break
            if trial.time_ratio is None or self._pays(trial.choice, trial.time_ratio):
                return trial, None
            reason = f"what fits the budget takes {trial.time_ratio:.2f} of the float model's time"
        return None, reason

    def _pays(self, choice: Choice, time_ratio: float) -> bool:
        """Whether it is clearly faster than float, or clearly smaller and no slower."""
        if time_ratio <= 1 / _NOISE or self._goal.scheme.bits == 4:
            return True
        limit = _NOISE if all(isinstance(layer, Table) for layer in choice) else 1.0
        is_smaller = self._weight_bytes(choice) <= _CLEARLY_SMALLER * self._weight_bytes({})
        return is_smaller and time_ratio <= limit

    def _within_budget(self, knapsack: Knapsack) -> Trial | None:
        """Each trial corrects the ratio of real to predicted error, which chooses the next."""
        budget = self._goal.max_error
        best: tuple[Choice, Accuracy] | None = None
        ratio, ceiling = 1.1, math.inf  # no choice predicted at the ceiling or over has fitted
        # A caller's metric has a scale of its own, which only a trial can tell.
        allowed = budget / ratio * _AIM if self._goal.metric is None else 0.05
        for number in range(3 * _TRIALS):
            choice = knapsack.within(allowed, _LEAST_PRICE / allowed**2)
            gain = (knapsack.cost(best[0]) if best else 0) - knapsack.cost(choice)
            if (
                not choice
                or gain <= (_WORTH_A_TRIAL if best else 0)
                or (best and number >= _TRIALS)
            ):
                break
            self._context.progress(f"trying plan {number + 1}")
            with self._load(choice) as session:
                accuracy = self._gauge.measure(session)
            predicted = knapsack.error(choice)
            if accuracy.bound <= budget:
                best = choice, accuracy
            else:
                ceiling = predicted * 0.97 ** (number + 1)
            step = budget * _AIM / max(accuracy.bound, 1e-30)
            allowed = min(predicted * min(max(step, 0.25), 4), ceiling)
            if best and step > 1:
                allowed = max(allowed, min(budget / ratio * _AIM, ceiling))
        return Trial(*best, self._time_ratio(best[0])) if best else None

    def _load(self, choice: Choice) -> Session:
        forms = {layer: self._form(layer, recipe) for layer, recipe in choice.items()}
        return self._context.load(rewrite(self._context.edit(copy=True), forms), threads=1)

    def _time_ratio(self, choice: Choice) -> float | None:
        if not self._goal.is_timed:
            return None
        self._context.progress("timing the result")
        with self._load(choice) as session:
            return float(paired_times(self._session, session, self._feed, 0.5, 3)["ratio"])

    def _weight_bytes(self, choice: Choice) -> float:
        floats = {
            each.weight.value: each.weight.nbytes for each in self._layers if each not in choice
        }
        return sum(floats.values()) + sum(stored_bytes(*each) for each in choice.items())

    def _step(
        self, layer: Layer, recipe: Recipe | None, errors: dict[Recipe, float] | None
    ) -> Step:
        """A float layer's sensitivity is that of its most exact recipe."""
        error = math.sqrt(errors[recipe] if recipe else min(errors.values())) if errors else None
        numbers = encoded(self._statistics.numbers(layer, recipe)) if recipe else {}
        name, checksum = (recipe.name, self._checksums[layer.name]) if recipe else (FLOAT, None)
        return Step(layer.name, layer.node.name, layer.node.op_type, name, error, checksum, numbers)


def _retreats(errors: sensitivity.Errors) -> Iterator[sensitivity.Errors]:
    """All layers; then, if those fail or are slower than float, no convolutions; then tables."""
    count = 0
    for kinds in (Layer, Product | Table, Table):
        left = {layer: each for layer, each in errors.items() if isinstance(layer, kinds)}
        if left and len(left) != count:
            yield errors if len(left) == len(errors) else left
        count = len(left)
