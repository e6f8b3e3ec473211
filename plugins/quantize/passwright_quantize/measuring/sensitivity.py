"""How much error each recipe makes in its layer, and how much of that reaches the outputs."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Context
from passwright_quantize import samples
from passwright_quantize.forms.products import QuantizedProduct
from passwright_quantize.forms.qdq import Dequantized, Form
from passwright_quantize.forms.rewriting import rewrite
from passwright_quantize.layers import Layer, Product
from passwright_quantize.measuring.accuracy import Difference, Gauge, pooled
from passwright_quantize.measuring.statistics import Statistics
from passwright_quantize.recipes import Recipe

_COLUMNS = 64  # of a matrix, which are enough to compare recipes
_LOCAL_SAMPLES = 4
_MOST_PROBES = 4  # samples for each layer
_PROBING_SECONDS = 12.0  # for all layers; one sample for each may take three times as long

Errors = dict[Layer, dict[Recipe, float]]  # squared, since those of several layers add up


@dataclasses.dataclass(frozen=True)
class Sensitivity:
    outputs: Errors  # the relative L2 error of the worst output
    scores: Errors  # that of class scores without their common offset, which decides no class
    # The probes saw no effect of these at all, as behind a Round, so they know nothing of them.
    hidden: set[Layer] = dataclasses.field(default_factory=set)


def local_errors(
    context: Context,
    recipes: Mapping[Layer, Sequence[Recipe]],
    statistics: Statistics,
    places: Sequence[int],
    signed: bool,
) -> Errors:
    """In a copy of the model, every recipe runs beside its product, on a few of the columns."""
    errors = {layer: dict.fromkeys(each, 1.0) for layer, each in recipes.items()}
    edit = context.edit(copy=True)
    losses: dict[tuple[Layer, Recipe | None], ir.Value] = {}
    for layer, each in recipes.items():
        if not isinstance(layer, Product) or len(each) < 2:
            continue
        matrix = layer.matrix()[:, samples.spread(range(layer.width), _COLUMNS)]
        with edit.after(layer.node) as op:
            exact = op.MatMul(layer.x, matrix)
            losses[layer, None] = op.ReduceSumSquare(exact, [-1])
            for recipe in each:
                numbers = statistics.numbers(layer, recipe)
                result = QuantizedProduct(layer, recipe, numbers, signed, matrix).write_bare(op)
                losses[layer, recipe] = op.ReduceSumSquare(op.Sub(result, exact), [-1])
        errors[layer] = dict.fromkeys(each, 1e-20)
    feeds = [context.samples[index] for index in samples.spread(places, _LOCAL_SAMPLES)]
    for arrays in context.evaluate([*losses.values()], feeds, edit.model) if losses else ():
        found = dict(zip(losses, arrays))
        for (layer, tried), rows in found.items():
            if tried and rows.size:  # an error counts for less in a row that is large
                sizes = found[layer, None] + np.median(found[layer, None]) + 1e-30
                errors[layer][tried] += float((rows / sizes).mean())
    return errors


def output_errors(
    context: Context,
    local: Errors,
    form: Callable[[Layer, Recipe], Form],
    gauge: Gauge,
    run_seconds: float,
) -> Sensitivity:
    """Each layer is quantized alone, by one recipe. The others follow from the `local` errors."""
    probed = {layer: sorted(e, key=e.__getitem__)[len(e) // 2] for layer, e in local.items()}
    runs = _PROBING_SECONDS / run_seconds
    groups = _groups(list(local), math.ceil(len(local) / (3 * runs)))
    count = min(max(round(runs / len(groups)), 1), _MOST_PROBES)
    edit = context.edit(copy=True)
    switch = edit.add_input("quantize/switch", ir.DataType.INT64, [])
    numbers = {layer: number for number, group in enumerate(groups) for layer in group}
    forms: dict[Layer, Form] = {
        layer: functools.partial(_switched, layer, form(layer, recipe), switch, numbers[layer])
        for layer, recipe in probed.items()
    }
    result = Sensitivity({layer: {} for layer in local}, {})
    feeds = {i: context.samples[i] for i in samples.spread(gauge.split.calibration, count)}
    with context.load(rewrite(edit, forms), threads=1, reference=True) as session:

        def probe(number: int) -> list[dict[str, Difference]]:
            chosen = {switch.name or "": np.array(number, np.int64)}
            return [gauge.differences(i, session.run({**f, **chosen})) for i, f in feeds.items()]

        all_float = probe(-1)
        for number, group in enumerate(groups):
            context.progress(f"measuring sensitivity: {number + 1} of {len(groups)}")
            if (found := probe(number)) == all_float:
                result.hidden.update(group)
            by_output = [[each[name] for each in found] for name in found[0]]
            centred = [[d.centred for d in each if d.centred] for each in by_output]
            probed_error = sum(local[m][probed[m]] for m in group)
            for errors, differences in [(result.outputs, by_output), (result.scores, centred)]:
                # Never zero, so that a layer which these samples happen to spare still has a price.
                error = min(max(*map(pooled, differences), 1e-6), 1e3)
                gain = error**2 / probed_error
                errors |= {m: {r: gain * e for r, e in local[m].items()} for m in group}
    return result


def _groups(layers: Sequence[Layer], size: int) -> list[Sequence[Layer]]:
    """In a slow model, successive layers of one kind and shape are probed together."""
    alike = collections.defaultdict(list)
    for layer in layers:
        alike[type(layer), layer.weight.shape].append(layer)
    return [each[i : i + size] for each in alike.values() for i in range(0, len(each), size)]


def _switched(
    layer: Layer, form: Form, switch: ir.Value, number: int, op: Builder, known: Dequantized
) -> Any:
    """The quantized layer if the switch is at `number`, and else the float one."""
    quantized, as_it_is = op.subgraph(lambda op: form(op, {})), op.subgraph(lambda op: layer.output)
    return op.If(op.Equal(switch, number), then_branch=quantized, else_branch=as_it_is)
