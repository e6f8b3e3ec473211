"""Measuring how much rounding alone changes a model's outputs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.traits import Trait
from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.builder import Builder
from passwright._rewrite.editing import Edit
from passwright._runtime.backend import Backend
from passwright._runtime.runtime import Feed, RuntimeFailure
from passwright._runtime.session import Session
from passwright._verify.onnxruntime_fixups import sharpen_sigmoids

_DRAWS = 3
_LAST_BITS = {
    ir.DataType.DOUBLE: 2.0**-51,
    ir.DataType.FLOAT: 2.0**-22,
    ir.DataType.FLOAT16: 2.0**-10,
}
_FACTORS = 5  # for each type; the nodes take them in turn
_FOURIER = ("DFT", "STFT")


class NoisyModel:
    """A copy in which each computed float is multiplied by 1 plus or minus a last bit.

    So is each element of the inputs, which shows what is left of terms that cancel.
    """

    def __init__(self, runnable: ir.Model, backend: Backend) -> None:
        model = runnable.clone()
        sharpen_sigmoids(model)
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
        self._inputs = {
            value.name or "": _LAST_BITS[value.dtype]
            for value in model.graph.inputs
            if isinstance(value.type, ir.TensorType) and value.dtype in _LAST_BITS
            if not workspace.rounding.reason(value)
        }
        self._factors: dict[tuple[ir.DataType, int], ir.Value] = {}
        edit = Edit(workspace)
        for index, (value, dtype) in enumerate(values):
            factor = self._factor(edit, dtype, index)
            readers = value.uses()  # an output keeps its own value
            with edit.after(value) as op:
                noisy = op.Mul(value, factor)
            for reader, place in readers:
                reader.replace_input_with(place, noisy)
        for spectrum in (n.outputs[0] for n in nodes if walk.operator_name(n) in _FOURIER):
            if (dtype := edit.fact(spectrum).dtype) in _LAST_BITS:
                factor = self._factor(edit, dtype, 0)
                edit.replace(spectrum, functools.partial(_blurred, spectrum, factor))
        # The runtime's own fusions round differently too.
        self._session = Session(model, backend, optimize=True)

    def _factor(self, edit: Edit, dtype: ir.DataType, index: int) -> ir.Value:
        if (key := (dtype, index % _FACTORS)) not in self._factors:
            self._factors[key] = edit.add_input("noise", dtype, [])
        return self._factors[key]

    def outputs(self, feed: Feed) -> list[dict[str, Any]]:
        """The outputs under several draws of the factors. The first has them all 1."""
        rng, found = np.random.default_rng(0), []
        for draw in range(_DRAWS + 1):
            factors = {
                value.name or "": np.array(1 + _LAST_BITS[dtype] * rng.choice([-1, 1]) * bool(draw))
                for (dtype, _), value in self._factors.items()
            }
            inputs = {
                name: feed[name] * (1 + last_bit * rng.choice([-1, 1], np.shape(feed[name])))
                for name, last_bit in self._inputs.items()
                if draw and name in feed
            }
            try:
                found.append(self._session.run({**feed, **inputs, **factors}))
            except RuntimeFailure:
                continue  # a size depends on the last bit
        return found

    def close(self) -> None:
        self._session.close()


def _blurred(spectrum: ir.Value, factor: ir.Value, op: Builder) -> Any:
    """A fast Fourier transform is off by a last bit of its peak, even where the result is 0."""
    peak = op.ReduceMax(op.Abs(spectrum))
    return op.Add(spectrum, op.Mul(peak, op.Sub(factor, 1)))
