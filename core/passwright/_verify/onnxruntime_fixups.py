"""Edits to a runnable copy, where onnxruntime's CPU would otherwise mislead a comparison."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.const import is_detached
from passwright._ir.traits import Trait
from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.builder import Builder
from passwright._rewrite.editing import Edit

# The places of the weights and of their zero point.
_INTEGER_PRODUCTS = {
    "MatMulInteger": (1, 3),
    "ConvInteger": (1, 3),
    "QLinearMatMul": (3, 5),
    "QLinearConv": (3, 5),
}


def round_to_half(model: ir.Model) -> None:
    """Make each float16 result really one. The CPU computes chains of them in float32.

    It removes a pair of its own Casts, and converts a lone node, but keeps two copies in a row.
    """
    workspace = open_workspace(model)
    halves = [
        value
        for node in walk.nodes(model)
        if Trait.MOVES_DATA not in workspace.traits(node) and node.op_type != "Constant"
        for value in node.outputs
        if workspace.shapes[value].dtype == ir.DataType.FLOAT16
    ]
    edit = Edit(workspace)
    for value in halves:
        readers = value.uses()
        with edit.after(value) as op:
            rounded = op.Identity(op.Identity(value))
        for reader, index in readers:
            reader.replace_input_with(index, rounded)


def sharpen_sigmoids(model: ir.Model) -> None:
    """onnxruntime's Sigmoid is off by 1e-7 however small it is, which no last bit would show."""
    edit = Edit.of(model)
    for node in [node for node in walk.nodes(model) if walk.operator_name(node) == "Sigmoid"]:
        if edit.fact(node.outputs[0]).dtype == ir.DataType.FLOAT:
            edit.replace(node.outputs[0], functools.partial(_sigmoid_by_softplus, node))


def _sigmoid_by_softplus(node: ir.Node, op: Builder) -> Any:
    return op.Exp(op.Neg(op.Softplus(op.Neg(node.inputs[0]))))


def avoid_underflow(model: ir.Model) -> None:
    """`Log(Softmax(x))` is `-inf` where a probability underflows, which is only rounding."""
    for node in list(walk.nodes(model)):
        source = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
        if source and (walk.operator_name(node), walk.operator_name(source)) == ("Log", "Softmax"):
            node.op_type = "LogSoftmax"
            node.replace_input_with(0, source.inputs[0])
            node.attributes.update(source.attributes)


def avoid_saturation(model: ir.Model) -> None:
    """A CPU without VNNI clips sums of uint8 times int8 to 16 bits. With uint8 it is exact."""
    workspace = open_workspace(model)
    products = [
        (node, places)
        for node in walk.nodes(model)
        if (places := _INTEGER_PRODUCTS.get(walk.operator_name(node)))
        if [workspace.shapes[v].dtype for v in (node.inputs[0], node.inputs[places[0]]) if v]
        == [ir.DataType.UINT8, ir.DataType.INT8]
    ]

    edit = Edit(workspace)
    for node, places in products:
        node.resize_inputs(max(len(node.inputs), places[1] + 1))
        for place in places:
            signed = node.inputs[place]  # a zero point may be left out
            with edit.before(node) as op:
                wide = op.Cast(np.int8(0) if signed is None else signed, to=ir.DataType.INT32)
                unsigned = op.Cast(op.Add(wide, 128), to=ir.DataType.UINT8)
            if is_detached(unsigned):
                unsigned = workspace.editor.store(unsigned, node)
            node.replace_input_with(place, unsigned)
