"""Choosing a recipe for each layer, given what each one costs and how much error it makes."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping
from typing import TypeAlias

import onnx_ir as ir

from passwright_quantize.layers import Convolution, Layer, Table
from passwright_quantize.measuring.sensitivity import Errors
from passwright_quantize.measuring.timing import Times
from passwright_quantize.recipes import Recipe, stored_bytes

Choice: TypeAlias = dict[Layer, Recipe]  # a layer that is not in it stays float

_SIZE = 0.1  # halving the weights is worth as much as this much of halving the time
_SWEEPS = 4


class Knapsack:
    """Error has a price. At each price every layer takes its cheapest recipe, or stays float."""

    def __init__(
        self, errors: Errors, times: Times, elements: Mapping[ir.Value, int], fines: Errors
    ) -> None:
        """`fines` are added to the costs."""
        self._errors, self._times, self._elements = errors, times, elements
        total = sum({layer.weight.value: layer.weight.nbytes for layer in errors}.values())
        sharers = collections.Counter(layer.weight.value for layer in errors)
        self._costs: dict[Layer, dict[Recipe, float]] = {}  # each less that of the float layer
        for layer, recipes in errors.items():
            own, share = times.layers[layer], layer.weight.nbytes / sharers[layer.weight.value]
            growth = {r: (stored_bytes(layer, r) - share) / total for r in recipes}
            self._costs[layer] = {
                r: own[r] - own[None] + _SIZE * growth[r] + fines[layer][r] for r in recipes
            }
        owners = {node: layer for layer in errors for node in layer.nodes}
        self._sides: dict[ir.Value, list[Layer | None]] = {}
        self._edges: dict[Layer, list[ir.Value]] = {}
        for layer in errors:
            if isinstance(layer, Convolution):
                self._edges[layer] = [*layer.inputs, layer.output]
                for value in self._edges[layer]:
                    sides = [n and owners.get(n) for n in (value.producer(), *value.consumers())]
                    sides += [None] * value.is_graph_output()
                    self._sides[value] = [s if isinstance(s, Convolution) else None for s in sides]

    def error(self, choice: Choice) -> float:
        return math.sqrt(sum(self._errors[layer][recipe] for layer, recipe in choice.items()))

    def cost(self, choice: Choice) -> float:
        """Negative, by about the share of the time that is saved."""
        own = sum(self._costs[layer][recipe] for layer, recipe in choice.items())
        return own + sum(self._conversion(value, choice) for value in self._sides)

    def within(self, error: float, least_price: float) -> Choice:
        """The cheapest choice whose predicted error is at most `error`."""
        low, high = math.log(least_price), math.log(least_price) + 40
        if self.error(choice := self._at(least_price)) <= error:
            return choice
        choice = {}
        for _ in range(24):
            middle = (low + high) / 2
            if self.error(tried := self._at(math.exp(middle))) <= error:
                choice, high = tried, middle
            else:
                low = middle
        return self._filled(choice, error, least_price)

    def _filled(self, choice: Choice, error: float, price: float) -> Choice:
        """Spend what is left when the next step of the price would be too large a one."""
        choice = dict(choice)
        steps = [
            (cost / self._errors[layer][recipe], layer, recipe)
            for layer, costs in self._costs.items()
            for recipe, cost in costs.items()
            if layer not in choice and not isinstance(layer, Convolution)
        ]
        for ratio, layer, recipe in sorted(steps, key=lambda step: step[0]):
            if (
                layer not in choice
                and -ratio > price
                and self.error(choice | {layer: recipe}) <= error
            ):
                choice[layer] = recipe
        return self._without_copies(choice)

    def _at(self, price: float) -> Choice:
        best: dict[Layer, tuple[float, Recipe]] = {}
        for layer, costs in self._costs.items():
            priced = {r: cost + price * self._errors[layer][r] for r, cost in costs.items()}
            if priced:
                best[layer] = min(priced.values()), min(priced, key=priced.__getitem__)
        choice = {layer: recipe for layer, (cost, recipe) in best.items() if cost < 0}
        # A convolution also pays for each edge between bytes and floats, so neighbours confer.
        for _ in range(_SWEEPS):
            for layer in filter(best.__contains__, self._edges):
                cost, choice[layer] = best[layer]
                cost += sum(self._conversion(value, choice) for value in self._edges[layer])
                recipe = choice.pop(layer)
                if cost < sum(self._conversion(value, choice) for value in self._edges[layer]):
                    choice[layer] = recipe
        return self._without_copies(choice)

    def _conversion(self, value: ir.Value, choice: Choice) -> float:
        is_mixed = len({side in choice for side in self._sides[value]}) > 1
        return self._times.conversion * self._elements[value] if is_mixed else 0.0

    def _without_copies(self, choice: Choice) -> Choice:
        """In order, and without a table whose floats another layer keeps in the file anyway."""
        kept = {layer.weight.value for layer in self._errors if layer not in choice}
        return {
            layer: choice[layer]
            for layer in self._errors
            if layer in choice and not (isinstance(layer, Table) and layer.weight.value in kept)
        }
