"""Putting quantized layers in the place of float ones."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from passwright import Builder, Edit
from passwright_quantize.forms import qdq, rounding
from passwright_quantize.forms.products import QuantizedProduct
from passwright_quantize.layers import Convolution, Layer, Numbers, Product
from passwright_quantize.recipes import Recipe


def form_of(layer: Layer, recipe: Recipe, numbers: Numbers, signed: bool) -> qdq.Form:
    if isinstance(layer, Product):
        return QuantizedProduct(layer, recipe, numbers, signed, layer.matrix()).write
    if isinstance(layer, Convolution):
        return qdq.convolution(layer, numbers, signed)
    return functools.partial(_lookup, layer)


def _lookup(layer: Layer, op: Builder, known: qdq.Dequantized) -> Any:
    """Only the rows that are asked for become floats again."""
    table = op.map_blocks(layer.weight, lambda rows: rounding.by_column(rows.T)[0].T)
    scales = op.map_blocks(layer.weight, lambda rows: rounding.by_column(rows.T)[1][:, None])
    return op.Mul(
        op.Cast(op.Gather(table, layer.x), to=ir.DataType.FLOAT), op.Gather(scales, layer.x)
    )


def rewrite(edit: Edit, forms: Mapping[Layer, qdq.Form]) -> ir.Model:
    """`edit` is of the model in which the layers were found, or of a copy. They are in order."""
    known: qdq.Dequantized = {}
    for layer, form in forms.items():
        edit.replace(layer.output, lambda op, form=form: form(op, known))  # type: ignore[misc]
    return edit.model
