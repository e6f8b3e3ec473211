"""Choosing a recipe for each family of layers, given its cost and its error."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import onnx_ir as ir

from passwright_quantize.families import Family
from passwright_quantize.layers import Convolution, Table
from passwright_quantize.measuring.sensitivity import Sensitivity
from passwright_quantize.measuring.timing import Times
from passwright_quantize.measuring.usage import Usage
from passwright_quantize.recipes import TABLE, TIED, Recipe, stored_bytes

Choice: TypeAlias = dict[Family, Recipe]  # a family that is not in it stays float

_SIZE = 0.1  # halving the weights is worth as much as this much of halving the time
_SWEEPS = 4


@dataclasses.dataclass(frozen=True)
class Option:
    """Recipes for some families, with what is predicted of them."""

    choice: Choice = dataclasses.field(default_factory=dict)
    squared_error: float = 0.0
    cost: float = 0.0  # negative, by about the share of the time that is saved

    @property
    def error(self) -> float:
        return math.sqrt(self.squared_error)

    def priced(self, price: float) -> float:
        return self.cost + price * self.squared_error

    def __add__(self, other: Option) -> Option:
        error, cost = self.squared_error + other.squared_error, self.cost + other.cost
        return Option(self.choice | other.choice, error, cost)


_Picks: TypeAlias = dict[Family, Option]


class Knapsack:
    """Error has a price. At each price every family takes its cheapest option, or stays float."""

    def __init__(
        self,
        families: Sequence[Family],
        found: Sensitivity,
        times: Times,
        usage: Usage,
        fine: float,
        slack: float = 0,
    ) -> None:
        """`fine` is the cost of a squared error in class scores.

        `slack` is what more exact recipes for the chosen layers may cost, however small the error.
        """
        self._slack = slack
        self._found, self._times, self._fine = found, times, fine
        weights = {each.first.weight.value: each.first.weight.nbytes for each in found.outputs}
        self._byte_cost = _SIZE / sum(weights.values())
        tied = {family.table for family in families}
        self._options = {
            family: list(self._options_of(family, families))
            for family in families
            if family not in tied and (family.frees_weight or not isinstance(family.first, Table))
        }
        convolutions = [each for each in families if isinstance(each.first, Convolution)]
        owners = {n: each for each in convolutions for layer in each.layers for n in layer.nodes}
        self._edges: dict[Family, list[ir.Value]] = {each: [] for each in convolutions}
        self._elements: dict[ir.Value, int] = {}  # that cross an edge in a run
        for family in convolutions:
            for layer, count in usage.runs(family.layers).items():
                for value in (*layer.inputs, layer.output):
                    self._edges[family].append(value)
                    self._elements[value] = count * math.prod(usage.shape(value))
        self._sides: dict[ir.Value, list[Family | None]] = {}
        for value in self._elements:
            sides = [
                owners.get(node) if node else None
                for node in (value.producer(), *value.consumers())
            ]
            self._sides[value] = sides + [None] * value.is_graph_output()

    def _options_of(self, family: Family, families: Sequence[Family]) -> Iterator[Option]:
        """A product decides for its tied table, whose floats go only if both are quantized."""
        freed = Option(cost=-self._byte_cost * family.first.weight.nbytes * family.frees_weight)
        table = family.table
        for recipe in self._found.outputs[family]:
            own = self._option(family, recipe)
            yield own if table else own + freed
            if table and table in families and family.frees_weight:
                apart = self._option(table, TABLE)
                yield own + apart + freed
                error = apart.squared_error * self._found.as_table[family][recipe]
                yield own + Option({table: TIED}, error) + freed

    def _option(self, family: Family, recipe: Recipe) -> Option:
        times = self._times.families[family]
        cost = times[recipe] - times[None] + self._byte_cost * stored_bytes(family.first, recipe)
        fine = self._fine * self._found.scores[family][recipe]
        return Option({family: recipe}, self._found.outputs[family][recipe], cost + fine)

    def within(self, error: float, least_price: float) -> Option:
        """The cheapest choice whose predicted error is at most `error`."""
        low, high = math.log(least_price), math.log(least_price) + 40
        if _squared_error(picks := self._at(least_price)) > error**2:
            picks = {}
            for _ in range(24):
                middle = (low + high) / 2
                if _squared_error(tried := self._at(math.exp(middle))) <= error**2:
                    picks, high = tried, middle
                else:
                    low = middle
            self._fill(picks, error**2 - _squared_error(picks), least_price)
        picks = self._more_exact(picks, least_price) if self._slack else picks
        edges = Option(cost=sum(self._conversion(value, picks) for value in self._sides))
        return sum(picks.values(), edges)

    def _more_exact(self, picks: _Picks, price: float) -> _Picks:
        limit = sum(option.cost for option in picks.values()) + self._slack
        for _ in range(24):
            price *= 1.5
            priced = functools.partial(Option.priced, price=price)
            tried = {family: min(self._options[family], key=priced) for family in picks}
            if sum(option.cost for option in tried.values()) > limit:
                break
            picks = min(picks, tried, key=_squared_error)
        return picks

    def _fill(self, picks: _Picks, left: float, price: float) -> None:
        """Spend what is left when the next step of the price would be too large a one."""

        def change(family: Family, option: Option) -> tuple[float, float]:
            now = picks.get(family, Option())
            return now.cost - option.cost, max(option.squared_error - now.squared_error, 1e-30)

        steps = [(f, each) for f in self._options.keys() - self._edges for each in self._options[f]]
        steps.sort(key=lambda step: (-operator.truediv(*change(*step)), step[0].first.place))
        for family, option in steps:
            saved, spent = change(family, option)
            if spent <= left and saved > price * spent:
                picks[family], left = option, left - spent

    def _at(self, price: float) -> _Picks:
        priced = functools.partial(Option.priced, price=price)
        best = {family: min(each, key=priced) for family, each in self._options.items() if each}
        picks = {family: option for family, option in best.items() if priced(option) < 0}
        # A convolution also pays for each edge between bytes and floats, so neighbours confer.
        for _ in range(_SWEEPS):
            for family in filter(best.__contains__, self._edges):
                edges, picks[family] = self._edges[family], best[family]
                cost = priced(best[family]) + sum(self._conversion(v, picks) for v in edges)
                del picks[family]
                if cost < sum(self._conversion(value, picks) for value in edges):
                    picks[family] = best[family]
        return picks

    def _conversion(self, value: ir.Value, picks: _Picks) -> float:
        is_mixed = len({side in picks for side in self._sides[value]}) > 1
        return self._times.conversion * self._elements[value] if is_mixed else 0.0


def _squared_error(picks: _Picks) -> float:
    return sum(option.squared_error for option in picks.values())
