"""Edits to a runnable copy, where onnxruntime's CPU would otherwise mislead a comparison."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.traits import Trait
from passwright._rewrite.body_inference import open_workspace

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
    fresh = workspace.editor.value_names.fresh
    halves = [
        (node, value)
        for node in walk.nodes(model)
        if Trait.MOVES_DATA not in workspace.traits(node) and node.op_type != "Constant"
        for value in node.outputs
        if workspace.shapes[value].dtype == ir.DataType.FLOAT16
    ]
    for node, value in halves:
        users, copies = value.uses(), [value]
        for _ in range(2):
            copies.append(ir.Value(name=fresh("rounded")))
        nodes = [
            ir.Node("", "Identity", [a], outputs=[b], name=b.name)
            for a, b in itertools.pairwise(copies)
        ]
        walk.graph_of(node).insert_after(node, nodes)
        for user, index in users:
            user.replace_input_with(index, copies[-1])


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

    def before(user: ir.Node, operator: str, *inputs: ir.Value, **attrs: Any) -> ir.Value:
        result = ir.Value(name=workspace.editor.value_names.fresh("unsigned"))
        step = ir.node(operator, inputs, attrs, outputs=[result], name=result.name)
        walk.graph_of(user).insert_before(user, step)
        return result

    for node, places in products:
        offset = before(node, "Constant", value=ir.tensor(np.array(128, np.int32)))
        node.resize_inputs(max(len(node.inputs), places[1] + 1))
        for place in places:
            shifted = offset  # for a zero point that is left out
            if signed := node.inputs[place]:
                wide = before(node, "Cast", signed, to=ir.DataType.INT32)
                shifted = before(node, "Add", wide, offset)
            node.replace_input_with(place, before(node, "Cast", shifted, to=ir.DataType.UINT8))
