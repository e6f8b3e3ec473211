"""Edits to a runnable copy, where onnxruntime's CPU would otherwise mislead a comparison."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.traits import Trait
from passwright._rewrite.body_inference import open_workspace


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
