"""From samples to a plan: measure the layers, choose recipes, and try the choice for real."""

from __future__ import annotations

import dataclasses
import fnmatch
import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from passwright import Context, RuntimeFailure, Session, UsageError
from passwright_quantize import channels, samples
from passwright_quantize.forms.rewriting import Form, form_of, rewrite
from passwright_quantize.knapsack import Choice, Knapsack
from passwright_quantize.layers import Array, Convolution, Layer, Product, Table, find_layers
from passwright_quantize.measuring import sensitivity, timing
from passwright_quantize.measuring.accuracy import Accuracy, Judge, Metric, class_scores
from passwright_quantize.measuring.statistics import Statistics
from passwright_quantize.plans import Plan, Step, encoded
from passwright_quantize.recipes import FLOAT, Recipe, Style, stored_bytes

_LEAST_PRICE = 0.04  # using up the whole budget must save this share of the time
_AIM = 0.96  # of the budget, so that the next trial is more likely in than out
_TRIALS = 5
_WORTH_A_TRIAL = 0.01  # of the time
_CALIBRATION_SECONDS = 3.0
_NOISE = 1.02  # tables alone leave the time as it is, but for this


@dataclasses.dataclass(frozen=True)
class Goal:
    style: Style
    max_error: float
    metric: Metric | None
    keep_float: Sequence[str]
    is_timed: bool


@dataclasses.dataclass(frozen=True)
class Trial:
    choice: Choice
    accuracy: Accuracy
    time_ratio: float | None


def search(model: ir.Model, context: Context, goal: Goal) -> Plan:
    """The model is left as it was."""
    style = goal.style
    plan = Plan(
        bits=4 if style.bits == 4 else 8,
        form="qdq" if style.qdq else "onnxruntime",
        signed=style.signed,
        max_error=goal.max_error,
        metric="relative L2" if goal.metric is None else "custom",
    )
    layers = find_layers(model.graph, context)
    _check_names(goal.keep_float, model)
    if not any(style.recipes(each) and not _is_kept(each, goal) for each in layers):
        reason = "the main graph has no float32 layer with constant weights that may be quantized"
        return dataclasses.replace(plan, reason=reason)
    originals: channels.Originals = {}
    try:
        with context.load(threads=1) as session:
            return _Search(model, context, goal, session, layers, originals).completed(plan)
    except RuntimeFailure as error:
        raise UsageError(f"cannot quantize, since the runtime fails: {error}") from None
    finally:
        for value, tensor in originals.items():
            value.const_value = tensor
        context.refresh()


def _names(node: ir.Node) -> list[str]:
    return [name for name in (node.name, node.op_type, *(v.name for v in node.outputs)) if name]


def _matches(node: ir.Node, pattern: str) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in _names(node))


def _is_kept(layer: Layer, goal: Goal) -> bool:
    return any(_matches(node, each) for node in layer.nodes for each in goal.keep_float)


def _check_names(patterns: Sequence[str], model: ir.Model) -> None:
    for pattern in patterns:
        if not any(_matches(node, pattern) for node in model.graph):
            raise UsageError(
                f"--keep-float: no node, result or operator of the optimized model matches "
                f"{pattern!r}; fusions change some names, and a report lists those of the layers"
            )


class _Search:
    def __init__(
        self,
        model: ir.Model,
        context: Context,
        goal: Goal,
        session: Session,
        layers: Sequence[Layer],
        originals: channels.Originals,
    ) -> None:
        self._model, self._context, self._goal, self._session = model, context, goal, session
        products = {layer.output for layer in layers if isinstance(layer, Product)}
        self._judge = Judge(context, session, class_scores(model, products), goal.metric)
        self._feed = context.samples[self._judge.split.calibration[0]]
        [self._seconds] = timing.fastest([(session, self._feed)], 2, 0.1)
        self._checksums = {layer.name: layer.checksum for layer in layers}
        self._forms: dict[Layer, tuple[Recipe, Form]] = {}
        self._factors: dict[str, Array] = {}
        self._tried: list[Accuracy] = []
        self._calibrate(layers)
        if goal.style.bits == 8 and self._balance_channels(originals):
            context.refresh()
            self._calibrate(find_layers(model.graph, context))
        self._recipes = {
            layer: recipes
            for layer in self._layers
            if (recipes := goal.style.recipes(layer))
            and not _is_kept(layer, goal)
            and self._statistics.covers(layer)
        }

    def _calibrate(self, layers: Sequence[Layer]) -> None:
        self._context.progress("collecting the activations' statistics")
        count = max(round(_CALIBRATION_SECONDS / self._seconds), 8)
        places = samples.spread(self._judge.split.calibration, count)
        self._layers, self._statistics = layers, Statistics(self._context, layers, places)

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
            self._forms[layer] = recipe, form_of(layer, recipe, numbers, self._goal.style.signed)
        return self._forms[layer][1]

    def completed(self, plan: Plan) -> Plan:
        split = self._judge.split
        plan.samples = {"calibration": len(split.calibration), "held_out": len(split.held_out)}
        times = self._times()
        errors = self._errors(times)
        trial, plan.reason = self._best(errors, times)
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
        style, recipes, statistics = self._goal.style, self._recipes, self._statistics
        if not self._goal.is_timed or style.qdq or style.bits == 4:
            return timing.estimated_times(recipes, statistics, decoding=style.bits == 4)
        return timing.measured_times(
            self._model, self._context, recipes, self._form, statistics, self._seconds
        )

    def _errors(self, times: timing.Times) -> sensitivity.Errors:
        """Of the recipes that are no slower than float."""
        model, context = self._model, self._context
        recipes = {
            layer: quick
            for layer, each in times.layers.items()
            if (quick := [recipe for recipe in each if recipe and each[recipe] <= each[None]])
        }
        if not recipes:
            return {}
        context.progress("comparing the recipes' errors")
        places, signed = self._judge.split.calibration, self._goal.style.signed
        local = sensitivity.local_errors(model, context, recipes, self._statistics, places, signed)
        return sensitivity.output_errors(
            model, context, local, self._form, self._judge, self._seconds
        )

    def _best(
        self, errors: sensitivity.Errors, times: timing.Times
    ) -> tuple[Trial | None, str | None]:
        """A choice that is within the budget and no slower than float, or why there is none."""
        elements = {v: math.prod(shape) for v, (_, shape) in self._statistics.examples.items()}
        reason = "no recipe is faster than float on this machine"
        for candidates in _retreats(errors):
            trial = self._within_budget(Knapsack(candidates, times, elements))
            if trial is None:
                if candidates is errors:
                    reason = (
                        f"nothing that saves time or size stays within {self._goal.max_error:.3g}"
                    )
                break
            limit = _NOISE if all(isinstance(layer, Table) for layer in trial.choice) else 1.0
            if trial.time_ratio is None or trial.time_ratio <= limit or self._goal.style.bits == 4:
                return trial, None
            reason = f"what fits the budget takes {trial.time_ratio:.2f} of the float model's time"
        return None, reason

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
                accuracy = self._judge.measure(session)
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
        copy = self._model.clone()
        rewrite(copy, {layer: self._form(layer, recipe) for layer, recipe in choice.items()})
        return self._context.load(copy, threads=1)

    def _time_ratio(self, choice: Choice) -> float | None:
        if not self._goal.is_timed:
            return None
        self._context.progress("timing the result")
        with self._load(choice) as session:
            runs = [(self._session, self._feed), (session, self._feed)]
            before, after = timing.fastest(runs, 4, 0.5)
        return after / before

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
    """All layers; then, if those turn out slower than float, no convolutions; then only tables."""
    count = 0
    for kinds in (Layer, Product | Table, Table):
        left = {layer: each for layer, each in errors.items() if isinstance(layer, kinds)}
        if left and len(left) != count:
            yield errors if len(left) == len(errors) else left
        count = len(left)
