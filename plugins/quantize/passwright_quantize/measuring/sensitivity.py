"""How much error each recipe makes in its layers, and how much of that reaches the outputs."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Context
from passwright_quantize import samples
from passwright_quantize.families import Family
from passwright_quantize.forms import rounding
from passwright_quantize.forms.matrices import RoundedMatrix
from passwright_quantize.forms.products import QuantizedProduct
from passwright_quantize.forms.qdq import Dequantized, Form
from passwright_quantize.forms.rewriting import Rounder, rewrite
from passwright_quantize.layers import Array, Layer, Product
from passwright_quantize.measuring.accuracy import Gauge, Reading, worst
from passwright_quantize.measuring.statistics import Statistics
from passwright_quantize.measuring.usage import occurrences
from passwright_quantize.recipes import Recipe

_COLUMNS = 64  # of a matrix, which are enough to compare recipes
_LOCAL_SAMPLES = 4
_MOST_PROBES = 8  # samples for each layer
_PROBING_SECONDS = 15.0  # for all layers; one sample for each may take three times as long

Errors = dict[Family, dict[Recipe, float]]  # squared, since those of several layers add up


@dataclasses.dataclass(frozen=True)
class Sensitivity:
    outputs: Errors = dataclasses.field(default_factory=dict)  # of the worst part
    scores: Errors = dataclasses.field(default_factory=dict)  # of class scores, less their offset
    # For products with a tied table: the error of their weights, over that of a table of bytes.
    as_table: Errors = dataclasses.field(default_factory=dict)
    # The probes saw no effect of these at all, as behind a Round, so they know nothing of them.
    hidden: set[Family] = dataclasses.field(default_factory=set)


@dataclasses.dataclass
class Prober:
    context: Context
    gauge: Gauge
    statistics: Statistics
    rounder: Rounder
    signed: bool
    places: Sequence[int]  # that may be probed
    needed: Sequence[int]  # to reach every layer

    def measure(self, recipes: Mapping[Family, Sequence[Recipe]], seconds: float) -> Sensitivity:
        """Each family is quantized alone, by one recipe. The others follow from local errors.

        `seconds` is about what a run takes.
        """
        result = Sensitivity()
        self.context.progress("comparing the recipes' errors")
        local = self._local_errors(recipes, result.as_table)
        probed = {family: _middling(errors) for family, errors in local.items()}
        runs = _PROBING_SECONDS / seconds
        groups = _groups(list(local), math.ceil(len(local) / (3 * runs)))
        count = min(max(round(runs / len(groups)), 1), _MOST_PROBES)
        model, switch = self._switchboard(probed)
        with self.gauge.reader(model, reference=True) as read:

            def readings(group: Sequence[Family], places: Sequence[int]) -> list[Reading]:
                chosen = {switch: np.array([family in group for family in probed])}
                return [read(place, chosen) for place in places]

            def probe(group: Sequence[Family], places: Sequence[int]) -> float:
                if (found := readings(group, places)) == all_float[: len(found)]:
                    result.hidden.update(group)
                else:
                    result.hidden.difference_update(group)
                probed_error = sum(local[each][probed[each]] for each in group)
                for errors, kind in [(result.outputs, "budgeted"), (result.scores, "scores")]:
                    # Never zero, so that a layer which these samples spare still has a price.
                    gain = min(max(worst(found, kind), 1e-6), 1e3) ** 2 / probed_error
                    errors |= {f: {r: gain * e for r, e in local[f].items()} for f in group}
                return worst(found)

            few = self._some_places(count)
            more = list(dict.fromkeys([*few, *self._some_places(2 * count + 1)]))
            all_float, errors = readings([], more), list[float]()
            for group in groups:
                self.context.progress(f"measuring sensitivity: {len(errors) + 1} of {len(groups)}")
                errors.append(probe(group, few))
            # A few layers make most of the error, so those are probed alone, and on more samples.
            ranked = sorted(zip(errors, groups), key=lambda pair: -pair[0])
            suspects = [f for e, group in ranked if e > self.gauge.budget / 20 for f in group]
            for family in suspects[: math.ceil(len(groups) * len(few) / len(more) / 2)]:
                self.context.progress(f"measuring sensitivity again: {family.first.name}")
                probe([family], more)
        return result

    def _some_places(self, count: int) -> list[int]:
        needed = self.needed if len(self.needed) > 1 else []  # else any reaches all, most likely
        return list(
            dict.fromkeys([*needed, *samples.spread(self.places, max(count - len(needed), 0))])
        )

    def _switchboard(self, recipes: Mapping[Family, Recipe]) -> tuple[ir.Model, str]:
        """A copy of the model, and its input that says of each family whether it is quantized."""
        edit = self.context.edit(copy=True)
        switch = edit.add_input("quantize/switch", ir.DataType.BOOL, [len(recipes)])
        numbers = {layer: number for number, each in enumerate(recipes) for layer in each.layers}
        by_layer = {layer: recipe for each, recipe in recipes.items() for layer in each.layers}
        forms: dict[Layer, Form] = {
            layer: functools.partial(_switched, layer, form, switch, numbers[layer])
            for layer, form in self.rounder.forms(by_layer, self.statistics.numbers).items()
        }
        return rewrite(edit, forms), switch.name or ""

    def _local_errors(self, recipes: Mapping[Family, Sequence[Recipe]], as_table: Errors) -> Errors:
        """In a copy of the model, every recipe runs beside its product, on a few of the columns."""
        errors = {family: dict.fromkeys(each, 1.0) for family, each in recipes.items()}
        edit = self.context.edit(copy=True)
        losses: dict[tuple[Family, Layer, Recipe | None], ir.Value] = {}
        for family, each in recipes.items():
            if not isinstance(first := family.first, Product):
                continue
            matrix = first.matrix()[:, samples.spread(range(first.width), _COLUMNS)]
            rounded = {r: RoundedMatrix(r, self.statistics.numbers(first, r), matrix) for r in each}
            errors[family] = dict.fromkeys(each, 1e-20)
            if family.table:
                as_table[family] = {r: _as_table(matrix, rounded[r]) for r in each}
            for layer in family.layers:
                assert isinstance(layer, Product)
                with edit.after(layer.node) as op:
                    exact = op.MatMul(layer.x, matrix)
                    losses[family, layer, None] = op.ReduceSumSquare(exact, [-1])
                    for recipe in each:
                        result = QuantizedProduct(layer, rounded[recipe], self.signed).write_bare(
                            op
                        )
                        lost = op.ReduceSumSquare(op.Sub(result, exact), [-1])
                        losses[family, layer, recipe] = lost
        feeds = (f for place in self._some_places(_LOCAL_SAMPLES) for f in self.gauge.feeds(place))
        for arrays in (
            self.context.evaluate([*losses.values()], feeds, edit.model) if losses else ()
        ):
            found = {
                key: np.concatenate([[], *occurrences(a)], None) for key, a in zip(losses, arrays)
            }
            for (family, member, tried), rows in found.items():
                if tried and rows.size:  # an error counts for less in a row that is large
                    sizes = found[family, member, None]
                    errors[family][tried] += float(
                        (rows / (sizes + np.median(sizes) + 1e-30)).sum()
                    )
        return errors


def _as_table(matrix: Array, rounded: RoundedMatrix) -> float:
    integers, scales = rounding.by_column(matrix)
    lost = [np.square(each - matrix).sum() for each in (rounded.restored(), integers * scales)]
    return float(lost[0] / (lost[1] + 1e-30))


def _middling(errors: Mapping[Recipe, float]) -> Recipe:
    """Of the recipes that are quick to round."""
    quick = [recipe for recipe in errors if not recipe.feedback] or list(errors)
    return sorted(quick, key=errors.__getitem__)[len(quick) // 2]


def _groups(families: Sequence[Family], size: int) -> list[Sequence[Family]]:
    """In a slow model, successive layers of one kind and shape are probed together."""
    alike = collections.defaultdict(list)
    for family in families:
        alike[type(family.first), family.first.weight.shape].append(family)
    return [each[i : i + size] for each in alike.values() for i in range(0, len(each), size)]


def _switched(
    layer: Layer, form: Form, switch: ir.Value, number: int, op: Builder, known: Dequantized
) -> Any:
    """The quantized layer if the switch is on at `number`, and else the float one."""
    quantized, as_it_is = op.subgraph(lambda op: form(op, {})), op.subgraph(lambda op: layer.output)
    return op.If(op.Gather(switch, number), then_branch=quantized, else_branch=as_it_is)
