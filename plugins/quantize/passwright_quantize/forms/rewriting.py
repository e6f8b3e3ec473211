"""Putting quantized layers in the place of float ones."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Mapping

import onnx_ir as ir

from passwright import Builder, Edit
from passwright_quantize.families import can_tie, way_of
from passwright_quantize.forms import qdq, tables
from passwright_quantize.forms.matrices import FROM_FEEDBACK, RoundedMatrix
from passwright_quantize.forms.products import QuantizedProduct
from passwright_quantize.layers import Convolution, Layer, Numbers, Product
from passwright_quantize.recipes import TIED, Recipe


class Rounder:
    """Layers that round one weight alike share the result.

    The latest result for each weight is kept, since most stay the same from trial to trial.
    """

    def __init__(self, signed: bool, progress: Callable[[str], None]) -> None:
        self._signed, self._progress = signed, progress
        self._matrices: dict[Hashable, tuple[object, RoundedMatrix]] = {}
        self._tables: dict[Hashable, tables.RoundedTable] = {}
        self._filters: dict[Hashable, ir.TensorProtocol] = {}

    def forms(
        self, recipes: Mapping[Layer, Recipe], numbers: Callable[[Layer, Recipe], Numbers]
    ) -> dict[Layer, qdq.Form]:
        forms: dict[Layer, qdq.Form] = {}
        for layer, recipe in recipes.items():
            self._progress(f"rounding weights: {len(forms) + 1} of {len(recipes)}")
            if isinstance(layer, Product):
                matrix = self.matrix(layer, recipe, numbers(layer, recipe))
                forms[layer] = QuantizedProduct(layer, matrix, self._signed).write
            elif isinstance(layer, Convolution):
                own, share = numbers(layer, recipe), functools.partial(self._shared, layer)
                forms[layer] = qdq.convolution(layer, own, self._signed, share)
            elif recipe == TIED:
                head, *_ = (e for e in recipes if isinstance(e, Product) and can_tie(layer, e))
                matrix = self.matrix(head, recipes[head], numbers(head, recipes[head]))
                forms[layer] = functools.partial(tables.tied_lookup, layer, matrix, head.alpha)
            else:
                table = self._tables.setdefault(way_of(layer), tables.RoundedTable(layer.weight))
                forms[layer] = functools.partial(table.lookup, layer.x)
        return forms

    def matrix(self, layer: Product, recipe: Recipe, numbers: Numbers) -> RoundedMatrix:
        plain = {
            name: data.tobytes() for name, data in numbers.items() if name not in FROM_FEEDBACK
        }
        known = self._matrices.get(way_of(layer))
        if known is None or known[0] != (recipe, plain):
            known = (recipe, plain), RoundedMatrix(recipe, numbers, layer.matrix())
            self._matrices[way_of(layer)] = known
        return known[1]

    def _shared(self, layer: Layer, filters: ir.TensorProtocol) -> ir.TensorProtocol:
        known = self._filters.get(way_of(layer))
        if known is None or known.tobytes() != filters.tobytes():
            known = self._filters[way_of(layer)] = filters
        return known


def rewrite(edit: Edit, forms: Mapping[Layer, qdq.Form]) -> ir.Model:
    """`edit` is of the model in which the layers were found, or of a copy."""
    known: dict[ir.Graph | None, qdq.Dequantized] = collections.defaultdict(dict)

    def write(layer: Layer, op: Builder) -> ir.Value:
        return forms[layer](op, known[layer.graph])

    for layer in sorted(forms, key=lambda layer: layer.place):
        edit.replace(layer.output, functools.partial(write, layer))
    return edit.model
