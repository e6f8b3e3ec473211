"""A plan: all that a search has decided, as the report holds it and as a replay reads it."""

from __future__ import annotations

import collections
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import onnx_ir as ir

from passwright import Context, UsageError
from passwright_quantize import channels
from passwright_quantize.forms.matrices import FROM_FEEDBACK
from passwright_quantize.forms.rewriting import Rounder, rewrite
from passwright_quantize.layers import Array, Layer, find_layers
from passwright_quantize.recipes import FLOAT, Scheme

KEY = "quantization"  # of the report's section
VERSION = 2  # version 1 lacks only what has a default here
L2, KL = "relative L2", "KL divergence"  # the metrics, beside "custom"


class Step(msgspec.Struct):
    name: str  # of the result of the node with the weights
    node: str | None
    operator: str
    recipe: str
    sensitivity: float | None = None  # the outputs' error if only this layer is quantized
    checksum: int | None = msgspec.field(default=None, name="_checksum")  # of the weights
    numbers: dict[str, bytes] = msgspec.field(default={}, name="_numbers")
    # What error feedback did to the levels. Only the first layer that reads a weight has them.
    shifts: bytes | None = msgspec.field(default=None, name="_shifts")

    def store_shifts(self, shifts: Array | None) -> None:
        assert shifts is not None
        packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)  # they have no repeats to find
        self.shifts = packer.compress(shifts.tobytes()) + packer.flush()

    def decoded(self, layer: Layer) -> dict[str, Array]:
        numbers = {name: _decoded(data) for name, data in self.numbers.items()}
        if self.shifts is not None:
            data = zlib.decompressobj().decompress(self.shifts, 16 * layer.weight.size)
            numbers["shifts"] = np.frombuffer(data, np.uint8)
        return numbers


class Output(msgspec.Struct):
    error: float = 0.0  # of its worst part
    top1: float | None = None
    predictions: int | None = None  # on which `top1` rests


class QuantizationPlan(msgspec.Struct, kw_only=True):
    """What only a replay needs has an underscore in the report, and so is not on the web page."""

    version: int = VERSION
    bits: Literal[4, 8]
    form: Literal["onnxruntime", "qdq", "groups"]
    signed: bool = False
    max_error: float
    metric: str = L2
    keep_float: list[str] = []
    declared_error: float = 0.0
    samples: dict[str, int] = {}
    error: float = 0.0
    calibration_error: float | None = None
    outputs: dict[str, Output] = {}
    time_ratio: float | None = None
    size_ratio: float = 1.0
    reason: str | None = None
    layers: list[Step] = []
    channel_factors: dict[str, bytes] = msgspec.field(default={}, name="_channel_factors")

    @property
    def scheme(self) -> Scheme:
        return Scheme(self.bits, self.form != "onnxruntime", self.signed)

    @property
    def quantized(self) -> list[Step]:
        return [step for step in self.layers if step.recipe != FLOAT]


def encoded(arrays: Mapping[str, Array]) -> dict[str, bytes]:
    return {
        name: array.astype("<f4").tobytes()
        for name, array in arrays.items()
        if name not in FROM_FEEDBACK
    }


def _decoded(data: bytes) -> Array:
    numbers = np.frombuffer(data, "<f4").astype(np.float32)
    if not np.isfinite(numbers).all():
        raise ValueError("its numbers are not all finite")
    return numbers


class _Report(msgspec.Struct):
    quantization: dict[str, Any] = {}
    models: dict[str, _Report] = {}


def read_plans(path: Path) -> dict[str | None, QuantizationPlan]:
    """From a JSON report: that of a model under None, and those of a folder by their files."""
    try:
        report = msgspec.json.decode(path.read_bytes(), type=_Report)
        reports: dict[str | None, _Report] = {None: report} | report.models
        sections = {name: each.quantization for name, each in reports.items()}
        sections = {name: each for name, each in sections.items() if "layers" in each}
        if not sections:
            raise UsageError(f"{path}: not a report of a quantization")
        for version in (section.get("version") for section in sections.values()):
            if version not in range(1, VERSION + 1):
                raise UsageError(
                    f"{path}: this pack reads plans up to version {VERSION}, not {version}"
                )
        return {name: msgspec.convert(each, QuantizationPlan) for name, each in sections.items()}
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except msgspec.MsgspecError as error:
        raise UsageError(f"{path}: not a report of a quantization in JSON: {error}") from None


def carry_out(plan: QuantizationPlan, model: ir.Model, context: Context) -> None:
    """Quantize the float model. A search ends here too, so that its replay cannot differ."""
    layers = find_layers(model.graph, context)
    steps = _matched(plan, layers)
    streams = {each.name: each for each in channels.find_streams(layers, context)}
    try:
        for name, factors in plan.channel_factors.items():
            channels.scale(streams[name], _decoded(factors), {})
        if plan.channel_factors:
            context.refresh()
            layers = find_layers(model.graph, context)
        recipes = {
            layer: {each.name: each for each in plan.scheme.recipes(layer)}[
                steps[layer.node].recipe
            ]
            for layer in layers
            if layer.node in steps
        }
        rounder = Rounder(plan.signed, context.progress)
        forms = rounder.forms(recipes, lambda layer, _: steps[layer.node].decoded(layer))
        rewrite(context.edit(), forms)
    except (LookupError, ValueError, zlib.error) as error:
        raise UsageError(f"the plan does not fit this model's layers: {error!r}") from error
    context.refresh()


def _matched(plan: QuantizationPlan, layers: Sequence[Layer]) -> dict[ir.Node, Step]:
    """By name, and where a pass now gives another name, by the weights alone."""
    named = collections.defaultdict(list)  # two branches may use one name
    for layer in layers:
        named[layer.name].append(layer)
    pairs = [(s, named[s.name].pop(0) if named[s.name] else None) for s in plan.layers]
    left, steps = [layer for each in named.values() for layer in each], {}
    for step, found in pairs:
        if step.recipe == FLOAT:
            continue
        if found is None or found.checksum != step.checksum:
            problem = "is not in this one" if found is None else "has other weights"
            alike = [
                e for e in left if (e.checksum, e.node.op_type) == (step.checksum, step.operator)
            ]
            if len(alike) != 1:
                raise UsageError(
                    f"the plan is for another model or other options: layer {step.name!r} {problem}"
                )
            left.remove(alike[0])
            found = alike[0]
        steps[found.node] = step
    return steps
