"""A plan: all that a search has decided, as the report holds it and as a replay reads it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import onnx_ir as ir

from passwright import Context, UsageError
from passwright_quantize import channels
from passwright_quantize.forms.qdq import Form
from passwright_quantize.forms.rewriting import form_of, rewrite
from passwright_quantize.layers import Array, Layer, find_layers
from passwright_quantize.recipes import FLOAT, Scheme

KEY = "quantization"  # of the report's section
VERSION = 1


class Step(msgspec.Struct):
    name: str  # of the result of the node with the weights
    node: str | None
    operator: str
    recipe: str
    sensitivity: float | None  # the outputs' error if only this layer is quantized
    checksum: int | None = msgspec.field(name="_checksum")  # of the weights
    numbers: dict[str, bytes] = msgspec.field(name="_numbers")


class QuantizationPlan(msgspec.Struct, kw_only=True):
    """What only a replay needs has an underscore in the report, and so is not on the web page."""

    version: int = VERSION
    bits: Literal[4, 8]
    form: Literal["onnxruntime", "qdq"]
    signed: bool = False
    max_error: float
    metric: str = "relative L2"
    keep_float: list[str] = []
    declared_error: float = 0.0
    samples: dict[str, int] = {}
    error: float = 0.0
    calibration_error: float = 0.0
    outputs: dict[str, dict[str, float | None]] = {}
    time_ratio: float | None = None
    size_ratio: float = 1.0
    reason: str | None = None
    layers: list[Step] = []
    channel_factors: dict[str, bytes] = msgspec.field(default={}, name="_channel_factors")

    @property
    def scheme(self) -> Scheme:
        return Scheme(self.bits, self.form == "qdq", self.signed)

    @property
    def quantized(self) -> list[Step]:
        return [step for step in self.layers if step.recipe != FLOAT]


def encoded(arrays: Mapping[str, Array]) -> dict[str, bytes]:
    return {name: array.astype("<f4").tobytes() for name, array in arrays.items()}


def _decoded(data: bytes) -> Array:
    numbers = np.frombuffer(data, "<f4").astype(np.float32)
    if not np.isfinite(numbers).all():
        raise ValueError("its numbers are not all finite")
    return numbers


def read_plan(path: Path) -> QuantizationPlan:
    """From a JSON report."""
    try:
        report = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        section = report.get(KEY)
        if not isinstance(section, dict) or "layers" not in section:
            raise UsageError(f"{path}: not a report of a quantization")
        if (version := section.get("version")) != VERSION:
            raise UsageError(f"{path}: this pack reads plans of version {VERSION}, not {version}")
        return msgspec.convert(section, QuantizationPlan)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except msgspec.MsgspecError as error:
        raise UsageError(f"{path}: not a report of a quantization in JSON: {error}") from None


def carry_out(plan: QuantizationPlan, model: ir.Model, context: Context) -> None:
    """Quantize the float model. A search ends here too, so that its replay cannot differ."""
    layers = find_layers(model.graph, context)
    _check_match(plan, layers)
    streams = {each.name: each for each in channels.find_streams(layers, context)}
    try:
        for name, factors in plan.channel_factors.items():
            channels.scale(streams[name], _decoded(factors), {})
        if plan.channel_factors:
            context.refresh()
            layers = find_layers(model.graph, context)
        steps = {step.name: step for step in plan.quantized}
        forms: dict[Layer, Form] = {}
        for layer in layers:
            if step := steps.get(layer.name):
                context.progress(f"rounding weights: {len(forms) + 1} of {len(steps)}")
                recipe = {each.name: each for each in plan.scheme.recipes(layer)}[step.recipe]
                numbers = {name: _decoded(data) for name, data in step.numbers.items()}
                forms[layer] = form_of(layer, recipe, numbers, plan.signed)
        rewrite(context.edit(), forms)
    except (LookupError, ValueError) as error:
        raise UsageError(f"the plan does not fit this model's layers: {error!r}") from error
    context.refresh()


def _check_match(plan: QuantizationPlan, layers: Sequence[Layer]) -> None:
    named = {layer.name: layer for layer in layers}
    for step in plan.quantized:
        if step.name not in named or named[step.name].checksum != step.checksum:
            problem = "has other weights" if step.name in named else "is not in this one"
            raise UsageError(
                f"the plan is for another model or other options: layer {step.name!r} {problem}"
            )
