"""Putting quantized layers in the place of float ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir

from passwright_quantize.forms import qdq, rounding
from passwright_quantize.forms.products import QuantizedProduct
from passwright_quantize.forms.writer import Writer, remove_unused
from passwright_quantize.layers import Array, Convolution, Layer, Numbers, Product
from passwright_quantize.recipes import Recipe

Form = Callable[[Writer], ir.Value]  # writes a layer whose weights are already rounded


def form_of(layer: Layer, recipe: Recipe, numbers: Numbers, signed: bool) -> Form:
    if isinstance(layer, Product):
        return QuantizedProduct(layer, recipe, numbers, signed, layer.matrix()).write
    if isinstance(layer, Convolution):
        return qdq.convolution(layer, numbers, signed)
    integers, scales = zip(*(rounding.by_column(rows.T) for rows in layer.weight.blocks()))
    table = np.concatenate([each.T for each in integers])
    return functools.partial(_lookup, layer.x, table, np.concatenate(scales)[:, None])


def _lookup(indices: ir.Value, table: Array, scales: Array, writer: Writer) -> ir.Value:
    """Only the rows that are asked for become floats again."""
    rows = writer.op("Cast", writer.op("Gather", table, indices), to=int(ir.DataType.FLOAT))
    return writer.op("Mul", rows, writer.op("Gather", scales, indices))


def rewrite(model: ir.Model, forms: Mapping[Layer, Form]) -> None:
    """`model` is the one in which the layers were found, or a copy. They must be in order."""
    writer, replaced = Writer(model), {}
    for layer, form in forms.items():
        old = writer.value(layer.output)
        readers, new = list(old.uses()), form(writer)
        if new.name in writer.dequantized:
            writer.dequantized[old.name] = new
        for reader, index in readers:
            reader.replace_input_with(index, new)
        _insert(writer, old, new)
        replaced[old] = new
    # Layers find their values by name, so the names move only at the end.
    for old, new in replaced.items():
        old.name, new.name = new.name, old.name
    remove_unused(model.graph, filter(None, (old.producer() for old in replaced)))


def _insert(writer: Writer, old: ir.Value, new: ir.Value) -> None:
    """Insert the waiting nodes, and let `new` stand for `old` from there on."""
    node, nodes = old.producer(), writer.take()
    assert node is not None
    for each in nodes:
        each.metadata_props.update(node.metadata_props)
    writer.graph.insert_after(node, nodes)
    if old.is_graph_output():
        writer.graph.outputs[:] = [new if each is old else each for each in writer.graph.outputs]
    new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
    writer.values[old.name] = new
