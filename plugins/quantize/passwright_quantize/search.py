"""From samples to a plan: measure the layers, choose recipes, and try the choice for real."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from passwright import Context, RuntimeFailure, UsageError, paired_times
from passwright_quantize import channels, plans, samples
from passwright_quantize.families import Family, find_families
from passwright_quantize.forms.rewriting import Rounder
from passwright_quantize.keeping import Keeper
from passwright_quantize.knapsack import Choice, Knapsack
from passwright_quantize.layers import Array, Convolution, Layer, Product, Table, find_layers
from passwright_quantize.measuring import accuracy, timing
from passwright_quantize.measuring.accuracy import Gauge, Metric, OutputGauge, Reading, TextGauge
from passwright_quantize.measuring.sensitivity import Prober, Sensitivity
from passwright_quantize.measuring.statistics import Statistics
from passwright_quantize.measuring.usage import Usage
from passwright_quantize.plans import QuantizationPlan, Step
from passwright_quantize.recipes import FLOAT, TABLE, WEIGHT_BLOCK, Recipe, Scheme, stored_bytes
from passwright_quantize.trials import LEAST_PRICE, Trial, Trials

_SCORES_PRICE = 8.0  # class scores that are 10% off must save 8% of the time
_SLACK_FOR_TEXT = 0.03  # of the time: any error changes some texts, which 8 bits need hardly do
_NOISE = 1.02  # of a ratio of times; tables alone leave the time as it is, but for this
_CLEARLY_SMALLER = 0.9


@dataclasses.dataclass(frozen=True)
class Goal:
    scheme: Scheme
    budget: float  # for text, the KL divergence
    metric: Metric | None
    keeper: Keeper
    is_timed: bool


def empty_plan(context: Context, goal: Goal) -> QuantizationPlan:
    scheme = goal.scheme
    return QuantizationPlan(
        bits=4 if scheme.bits == 4 else 8,
        form="qdq" if scheme.qdq else "onnxruntime",
        signed=scheme.signed,
        max_error=goal.budget,
        keep_float=goal.keeper.patterns,
        metric=plans.KL if context.decoding else plans.L2 if goal.metric is None else "custom",
    )


def gauge_for(model: ir.Model, context: Context, goal: Goal, products: Sequence[ir.Value]) -> Gauge:
    if context.decoding:
        return TextGauge(context, context.decoding, goal.budget)
    return OutputGauge(context, model, goal.budget, goal.metric, products)


def record_errors(
    plan: QuantizationPlan, goal: Goal, unseen: Sequence[Reading], seen: Sequence[Reading]
) -> None:
    """From readings on samples that the model was not calibrated on, and on those that it was."""
    power = 2 if plan.metric == plans.KL else 1
    plan.error = accuracy.worst(unseen) ** power
    plan.calibration_error = accuracy.worst(seen) ** power if seen else None
    plan.declared_error = goal.budget
    if goal.metric is not None:
        plan.declared_error = max(accuracy.bound(each, "outputs") for each in (unseen, seen))
    parts = accuracy.pooled(each.outputs for each in unseen)
    scores = accuracy.pooled(each.scores for each in unseen)
    for (name, _), part in parts.items():
        output = plan.outputs.setdefault(name, plans.Output())
        output.error = max(output.error, part.error**power)
        if (counted := scores.get((name, ""), part)).predictions:
            output.top1 = counted.agreed / counted.predictions
            output.predictions = counted.predictions


def search(model: ir.Model, context: Context, goal: Goal) -> QuantizationPlan:
    """The model is left as it was."""
    scheme, plan = goal.scheme, empty_plan(context, goal)
    layers = find_layers(model.graph, context)
    kept = goal.keeper.nodes(context)
    free = {each.node for each in layers if scheme.recipes(each) and kept.isdisjoint(each.nodes)}
    if not free:
        plan.reason = _why_no_layers(model, layers, kept)
        return plan
    originals: channels.Originals = {}
    try:
        with tempfile.TemporaryDirectory(prefix="passwright-") as folder:
            found = _Search(model, context, goal, layers, Path(folder))
            found.balance_channels(originals)
            return found.completed(plan, free)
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
    reason = "it has no float32 layer with constant weights"
    stored = [v for v in model.graph.initializers.values() if v.shape and len(v.shape) > 1]
    if any(value.is_graph_input() for value in stored):
        return f"{reason}; its weights are listed as inputs, so give --add freeze_initializers"
    if any(value.dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16) for value in stored):
        return f"{reason}; give --float32 to convert it first"
    if any(value.dtype in (ir.DataType.INT8, ir.DataType.UINT8) for value in stored):
        return f"{reason}, only ones that are quantized already"
    return reason


class _Search:
    def __init__(
        self, model: ir.Model, context: Context, goal: Goal, layers: Sequence[Layer], folder: Path
    ) -> None:
        """`folder` takes statistics that are too large to keep in memory."""
        self._model, self._context, self._goal, self._folder = model, context, goal, folder
        products = [layer.output for layer in layers if isinstance(layer, Product)]
        self._gauge = gauge_for(model, context, goal, products)
        self._checksums = {layer.node: layer.checksum for layer in layers}
        self._factors: dict[str, Array] = {}
        self._rounder = Rounder(goal.scheme.signed, context.progress)
        self._usage = Usage(context, layers, self._gauge)
        self._folds = samples.folds(self._gauge.places)
        self._calibrate(layers)

    def _calibrate(self, layers: Sequence[Layer]) -> None:
        reached = list(filter(self._usage.reaches, layers))
        self._layers = layers
        self._statistics = Statistics(self._context, reached, self._gauge, self._folds, self._usage)

    def balance_channels(self, originals: channels.Originals) -> None:
        """`originals` gets the weights that it changes."""
        streams = channels.find_streams(self._layers, self._context)
        for stream in list(streams) if self._goal.scheme.bits == 8 else ():
            factors = channels.choose_factors(stream, self._statistics.planes())
            if factors is not None:
                channels.scale(stream, factors, originals)
                self._factors[stream.name] = factors
        if self._factors:
            self._context.refresh()
            self._calibrate(find_layers(self._model.graph, self._context))

    def completed(self, plan: QuantizationPlan, free: set[ir.Node]) -> QuantizationPlan:
        """`free` are the nodes with weights that may be quantized."""
        context, scheme, places = self._context, self._goal.scheme, self._gauge.places
        wanted = [layer for layer in self._layers if layer.node in free]
        if missed := [layer for layer in wanted if not self._usage.reaches(layer)]:
            context.warn(
                f"no sample reaches {len(missed)} of the layers, such as {missed[0].name!r}, "
                "so they stay float"
            )
        covered = [e for e in wanted if self._usage.reaches(e) and self._statistics.covers(e)]
        families = find_families(covered, self._layers)
        statistics, folds = self._statistics.pooled(families), self._folds
        if scheme.bits == 4:  # rounding takes too long to do it again for each fold
            places, folds = folds[0], []
            statistics = statistics.without(0)
            if scheme.feedback:
                statistics.add_feedback(families, self._folder)
        trials = Trials(context, self._gauge, self._rounder, statistics, places, folds)
        prober = Prober(
            context,
            self._gauge,
            statistics,
            self._rounder,
            scheme.signed,
            places,
            self._usage.places,
        )
        times = self._times(families, statistics)
        recipes = _that_can_pay(times)
        found = prober.measure(recipes, self._usage.seconds) if recipes else Sensitivity()
        trial, plan.reason = self._best(trials, found, times)
        if not families:
            plan.reason = (
                "on these samples, its layers get only zeros, or numbers that are not finite"
            )
        plan.samples = {
            "calibration": len(self._gauge.places) - len(places) * (not folds),
            "held_out": len(places),
        }
        plan.layers = self._steps(trial.choice if trial else {}, found, statistics)
        if trial:
            self._record(plan, trial)
        return plan

    def _times(self, families: Sequence[Family], statistics: Statistics) -> timing.Times:
        scheme, context = self._goal.scheme, self._context
        recipes = {each: _common(scheme, each) for each in families}
        # One layer that is timed alone keeps its weights in the cache, as no real decoder does.
        is_decoder = scheme.bits == 4 or bool(context.decoding and context.state)
        if not self._goal.is_timed or scheme.qdq or is_decoder:
            rows = 1 if scheme.bits == 4 else None
            return timing.estimated_times(recipes, self._usage, decoding=is_decoder, rows=rows)
        with context.load(threads=1) as session:
            seconds = min(session.time(self._gauge.typical_feed) for _ in range(2))
        self._usage.seconds = max(self._usage.seconds, seconds)
        return timing.measured_times(
            self._model, context, recipes, statistics, self._usage, seconds
        )

    def _best(
        self, trials: Trials, found: Sensitivity, times: timing.Times
    ) -> tuple[Trial | None, str | None]:
        """A choice that is within the budget and no slower than float, or why there is none."""
        reason = "no recipe is faster than float on this machine"
        # Relative L2 flatters logits, so what could change their order has a price of its own.
        fine = min(_SCORES_PRICE, LEAST_PRICE / self._goal.budget**2) * (self._goal.metric is None)
        slack = _SLACK_FOR_TEXT if self._context.decoding and self._goal.scheme.bits == 8 else 0

        def attempt(families: Sequence[Family]) -> Trial | None:
            knapsack = Knapsack(families, found, times, self._usage, fine, slack)
            return trials.within_budget(knapsack, is_custom=self._goal.metric is not None)

        for number, families in enumerate(_retreats(list(found.outputs))):
            known = [each for each in families if each not in found.hidden]
            try:
                trial = attempt(families)
                if trial is None and 0 < len(known) < len(families):
                    trial = attempt(known)
                if trial is not None and self._goal.is_timed:
                    trial = dataclasses.replace(trial, time_ratio=self._time_ratio(trials, trial))
            except RuntimeFailure as error:
                reason = f"{self._context.runtime} fails on the quantized model: {error}"
                continue
            if trial is None:
                budget = f"nothing that saves time or size stays within {self._goal.budget:.3g}"
                return None, reason if number else budget
            if trial.time_ratio is None or self._pays(trial.choice, trial.time_ratio):
                return trial, None
            reason = f"what fits the budget takes {trial.time_ratio:.2f} of the float model's time"
        return None, reason

    def _time_ratio(self, trials: Trials, trial: Trial) -> float:
        models = self._model, trials.model(trial.choice)
        self._context.progress("timing the result")
        with contextlib.ExitStack() as stack:
            old, new = (stack.enter_context(self._context.load(each, threads=1)) for each in models)
            return float(paired_times(old, new, self._gauge.typical_feed, 0.5, 2)["ratio"])

    def _pays(self, choice: Choice, time_ratio: float) -> bool:
        """Whether it is clearly faster than float, or clearly smaller and no slower."""
        if time_ratio <= 1 / _NOISE or self._goal.scheme.bits == 4:
            return True
        limit = _NOISE if all(isinstance(each.first, Table) for each in choice) else 1.0
        return self._size_ratio(choice) <= _CLEARLY_SMALLER and time_ratio <= limit

    def _size_ratio(self, choice: Choice) -> float:
        quantized = {layer for family in choice for layer in family.layers}
        before = {each.weight.value: each.weight.nbytes for each in self._layers}
        left = {each.weight.value for each in self._layers if each not in quantized}
        stored = sum(stored_bytes(family.first, recipe) for family, recipe in choice.items())
        return (sum(map(before.__getitem__, left)) + stored) / sum(before.values())

    def _steps(self, choice: Choice, found: Sensitivity, statistics: Statistics) -> list[Step]:
        """A float layer's sensitivity is that of its most exact recipe."""
        steps = {
            layer: Step(layer.name, layer.node.name, layer.node.op_type, FLOAT)
            for layer in self._layers
        }
        for family, errors in found.outputs.items():
            recipe = choice.get(family)
            error = errors.get(recipe, min(errors.values())) if recipe else min(errors.values())
            for layer in family.layers:
                step = steps[layer]
                step.sensitivity = error if self._context.decoding else math.sqrt(error)
                if recipe is not None:
                    numbers = statistics.numbers(layer, recipe)
                    step.recipe, step.checksum = recipe.name, self._checksums[layer.node]
                    step.numbers = plans.encoded(numbers)
                    if recipe.feedback and isinstance(layer, Product) and layer is family.first:
                        step.store_shifts(self._rounder.matrix(layer, recipe, numbers).shifts)
        return list(steps.values())

    def _record(self, plan: QuantizationPlan, trial: Trial) -> None:
        record_errors(plan, self._goal, trial.unseen, trial.seen)
        plan.time_ratio, plan.size_ratio = trial.time_ratio, self._size_ratio(trial.choice)
        plan.channel_factors = plans.encoded(self._factors)


def _common(scheme: Scheme, family: Family) -> list[Recipe]:
    """The recipes that suit all its layers. Whether a table is tied is up to its product."""
    if isinstance(family.first, Table):
        return [TABLE]
    first, *others = map(scheme.recipes, family.layers)
    common = [recipe for recipe in first if all(recipe in each for each in others)]
    # Wider blocks lose more, so they are tried only with the better rounding.
    return [r for r in common if r.block == WEIGHT_BLOCK or r.feedback == scheme.feedback]


def _that_can_pay(times: timing.Times) -> dict[Family, list[Recipe]]:
    """A slow convolution can, by sparing its neighbours floats."""
    found = {
        family: [
            r for r in own if r and (own[r] <= own[None] or isinstance(family.first, Convolution))
        ]
        for family, own in times.families.items()
    }
    return {family: recipes for family, recipes in found.items() if recipes}


def _retreats(families: Sequence[Family]) -> Iterator[Sequence[Family]]:
    """All layers; then, if those fail or are slower than float, no convolutions; then tables."""
    count = 0
    for kinds in (Layer, Product | Table, Table):
        left = [family for family in families if isinstance(family.first, kinds)]
        if left and len(left) != count:
            yield left
        count = len(left)
