"""How much error each recipe makes in its layer, and how much of that reaches the outputs."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from passwright import Context
from passwright_quantize import samples
from passwright_quantize.forms.products import QuantizedProduct
from passwright_quantize.forms.rewriting import Form, rewrite
from passwright_quantize.forms.writer import Writer
from passwright_quantize.layers import Layer, Product
from passwright_quantize.measuring.accuracy import Difference, Judge, pooled
from passwright_quantize.measuring.statistics import Statistics
from passwright_quantize.recipes import Recipe

_COLUMNS = 64  # of a matrix, which are enough to compare recipes
_LOCAL_SAMPLES = 4
_MOST_PROBES = 4  # samples for each layer
_PROBING_SECONDS = 12.0  # for all layers; one sample for each may take three times as long
_SWITCH = "quantize/switch"

Errors = dict[Layer, dict[Recipe, float]]  # squared, since those of several layers add up


@dataclasses.dataclass(frozen=True)
class Sensitivity:
    outputs: Errors  # the relative L2 error of the worst output
    scores: Errors  # that of class scores without their common offset, which decides no class
    # The probes saw no effect of these at all, as behind a Round, so they know nothing of them.
    hidden: set[Layer] = dataclasses.field(default_factory=set)


def local_errors(
    model: ir.Model,
    context: Context,
    recipes: Mapping[Layer, Sequence[Recipe]],
    statistics: Statistics,
    places: Sequence[int],
    signed: bool,
) -> Errors:
    """In a copy of the model, every recipe runs beside its product, on a few of the columns."""
    errors = {layer: dict.fromkeys(each, 1.0) for layer, each in recipes.items()}
    writer = Writer(model.clone())
    squares: dict[Layer, dict[Recipe | None, ir.Value]] = {}
    for layer, each in recipes.items():
        if not isinstance(layer, Product) or len(each) < 2:
            continue
        matrix = layer.matrix()[:, samples.spread(range(layer.width), _COLUMNS)]
        exact = writer.op("MatMul", layer.x, matrix)
        squares[layer] = {None: writer.reduce_rows("ReduceSumSquare", exact)}
        for recipe in each:
            product = QuantizedProduct(
                layer, recipe, statistics.numbers(layer, recipe), signed, matrix
            )
            lost = writer.op("Sub", product.write_bare(writer), exact)
            squares[layer][recipe] = writer.reduce_rows("ReduceSumSquare", lost)
    if not squares:
        return errors
    writer.outputs(value for each in squares.values() for value in each.values())
    totals: dict[Layer, dict[Recipe, float]] = {
        layer: dict.fromkeys(recipes[layer], 1e-20) for layer in squares
    }
    with context.load(writer.model, threads=1, reference=True) as session:
        for index in samples.spread(places, _LOCAL_SAMPLES):
            results = session.run(context.samples[index])
            for layer, values in squares.items():
                rows = {recipe: results[value.name or ""] for recipe, value in values.items()}
                if rows[None].size:  # an error counts for less in a row that is large
                    sizes = rows[None] + np.median(rows[None]) + 1e-30
                    for recipe in recipes[layer]:
                        totals[layer][recipe] += float((rows[recipe] / sizes).mean())
    return errors | totals


def output_errors(
    model: ir.Model,
    context: Context,
    local: Errors,
    form: Callable[[Layer, Recipe], Form],
    judge: Judge,
    run_seconds: float,
) -> Sensitivity:
    """Each layer is quantized alone, by one recipe. The others follow from the `local` errors."""
    probed = {layer: sorted(e, key=e.__getitem__)[len(e) // 2] for layer, e in local.items()}
    runs = _PROBING_SECONDS / run_seconds
    groups = _groups(list(local), math.ceil(len(local) / (3 * runs)))
    count = min(max(round(runs / len(groups)), 1), _MOST_PROBES)
    copy = model.clone()
    Writer(copy).input(ir.DataType.INT64, [], _SWITCH)
    numbers = {layer: number for number, group in enumerate(groups) for layer in group}
    rewrite(
        copy,
        {
            layer: functools.partial(_switched, layer, form(layer, recipe), numbers[layer])
            for layer, recipe in probed.items()
        },
    )
    result = Sensitivity({layer: {} for layer in local}, {})
    feeds = {i: context.samples[i] for i in samples.spread(judge.split.calibration, count)}
    with context.load(copy, threads=1, reference=True) as session:

        def probe(number: int) -> list[dict[str, Difference]]:
            switch = {_SWITCH: np.array(number, np.int64)}
            return [judge.differences(i, session.run({**f, **switch})) for i, f in feeds.items()]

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


def _switched(layer: Layer, form: Form, number: int, writer: Writer) -> ir.Value:
    """The quantized layer if the switch is at `number`, and else the float one."""
    branches = {}
    for name, write in [
        ("then_branch", form),
        ("else_branch", lambda w: w.op("Identity", layer.output)),
    ]:
        result = write(writer)
        result.dtype = ir.DataType.FLOAT
        branches[name] = ir.Graph([], [result], nodes=writer.take(), name=writer.fresh(name))
    writer.dequantized.clear()
    is_on = writer.op("Equal", writer.values[_SWITCH], np.int64(number))
    return writer.op("If", is_on, **branches)
