"""What a pass leaves behind: its result, and its name in the model's record."""

from __future__ import annotations

import dataclasses
import typing
from typing import Any

import onnx_ir as ir

_APPLIED = "passwright.applied"
_MODEL_FIELDS = (
    *("graph", "ir_version", "producer_name", "producer_version", "domain", "model_version"),
    *("doc_string", "device_configurations"),
)


@dataclasses.dataclass
class PassResult(ir.passes.PassResult):
    """onnx-ir's result, with the count of changes. A count above 0 triggers another iteration."""

    count: int = 0
    initialized: bool = False
    finalized: bool = False


def as_result(outcome: Any, model: ir.Model, *, may_change: bool) -> PassResult:
    """Whatever `run` returned. Without a count, a pass that `may_change` is taken to have."""
    if isinstance(outcome, PassResult):
        return outcome
    if isinstance(outcome, ir.passes.PassResult):
        return PassResult(outcome.model, outcome.modified, int(outcome.modified))
    if outcome is None or isinstance(outcome, ir.Model):
        return PassResult(outcome or model, may_change)
    if not isinstance(outcome, typing.SupportsIndex) or int(outcome) < 0:
        raise TypeError(f"run must return its number of changes, not {outcome!r}")
    return PassResult(model, bool(outcome), int(outcome))


def applied_passes(model: ir.Model) -> tuple[str, ...]:
    """The names of the passes that have run on a model, in order."""
    return tuple(model.graph.meta.get(_APPLIED, ()))


def record_applied(model: ir.Model, pass_names: tuple[str, ...]) -> None:
    model.graph.meta[_APPLIED] = pass_names


def transplant(model: ir.Model, result: ir.Model) -> None:
    """Make `model` hold what a pass returned as a new one, with its graph attributes."""
    if result is model:
        return
    result.graph.meta.update({**model.graph.meta, **result.graph.meta})
    for field in _MODEL_FIELDS:
        if hasattr(result, field):  # older releases of onnx-ir lack the last
            setattr(model, field, getattr(result, field))
    for mapping in ("functions", "metadata_props"):
        entries = dict(getattr(result, mapping))
        getattr(model, mapping).clear()
        getattr(model, mapping).update(entries)
