"""Measuring how much rounding alone changes a model's outputs."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.traits import Trait
from passwright._rewrite.body_inference import open_workspace
from passwright._runtime.evaluation import REFERENCE
from passwright._runtime.runtime import Feed, RuntimeFailure
from passwright._runtime.session import Session

_DRAWS = 3
_LAST_BITS = {
    ir.DataType.DOUBLE: 2.0**-51,
    ir.DataType.FLOAT: 2.0**-22,
    ir.DataType.FLOAT16: 2.0**-10,
}
_FACTORS = 5  # for each type; the nodes take them in turn


class NoisyModel:
    """A copy in which each computed float is multiplied by 1 plus or minus a last bit."""

    def __init__(self, runnable: ir.Model) -> None:
        model = runnable.clone()
        _spell_out_sigmoids(model)
        workspace = open_workspace(model)
        nodes = list(model.graph)
        is_quantized = any(Trait.QUANTIZES in workspace.traits(node) for node in nodes)
        # An exact value before a Floor has no noise. That before a quantizer is the point.
        values = [
            (value, dtype)
            for node in nodes
            if Trait.MOVES_DATA not in workspace.traits(node) and node.op_type != "Constant"
            for value in node.outputs
            if (dtype := workspace.shapes[value].dtype) in _LAST_BITS and value.uses()
            if is_quantized or not workspace.rounding.reason(value)
        ]
        self._factors: dict[tuple[ir.DataType, int], ir.Value] = {}
        fresh = workspace.editor.value_names.fresh
        for index, (value, dtype) in enumerate(values):
            key = dtype, index % _FACTORS
            if key not in self._factors:
                factor = ir.Value(
                    name=fresh("noise"), type=ir.TensorType(dtype), shape=ir.Shape([])
                )
                model.graph.inputs.append(self._factors.setdefault(key, factor))
            users, noisy = value.uses(), ir.Value(name=fresh("noisy"))
            product = ir.Node(
                "", "Mul", [value, self._factors[key]], outputs=[noisy], name=noisy.name
            )
            model.graph.insert_after(value.producer(), product)  # type: ignore[arg-type]
            for user, place in users:
                user.replace_input_with(place, noisy)
        # The runtime's own fusions round differently too.
        self._session = Session(model, REFERENCE, optimize=True)

    def outputs(self, feed: Feed) -> list[dict[str, Any]]:
        """The outputs under several draws of the factors. The first has them all 1."""
        rng, found = np.random.default_rng(0), []
        for draw in range(_DRAWS + 1):
            factors = {
                value.name or "": np.array(1 + _LAST_BITS[dtype] * rng.choice([-1, 1]) * bool(draw))
                for (dtype, _), value in self._factors.items()
            }
            try:
                found.append(self._session.run({**feed, **factors}))
            except RuntimeFailure:
                continue  # a size depends on the last bit
        return found

    def close(self) -> None:
        self._session.close()


def _spell_out_sigmoids(model: ir.Model) -> None:
    """onnxruntime's Sigmoid is off by 1e-7 however small it is, which no last bit would show."""
    workspace = open_workspace(model)
    for node in list(walk.nodes(model)):
        is_sigmoid = walk.operator_name(node) == "Sigmoid"
        if not is_sigmoid or workspace.shapes[node.outputs[0]].dtype != ir.DataType.FLOAT:
            continue
        for operator in ("Neg", "Softplus", "Neg"):
            result = ir.Value(name=workspace.editor.value_names.fresh("sigmoid"))
            step = ir.Node("", operator, node.inputs, outputs=[result], name=result.name)
            walk.graph_of(node).insert_before(node, step)
            node.replace_input_with(0, result)
        node.op_type = "Exp"
