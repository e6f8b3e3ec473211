"""The original with the interface of the result, so that the two can be compared."""

from __future__ import annotations

import dataclasses

import onnx_ir as ir

from passwright._debug.bisection import shapes_interface
from passwright._passes.base import Pass, info_of
from passwright._pipeline.plan import Plan
from passwright._pipeline.runner import Runner
from passwright._run.journal import Journal
from passwright._runtime.backend import Backend
from passwright._runtime.evaluation import Evaluator
from passwright._runtime.samples import Samples
from passwright._verify.interface import InterfaceEdit, interface_edit


@dataclasses.dataclass
class EditedOriginals:
    interface: ir.Model
    """After all the passes that change the interface."""
    reference: ir.Model
    """After only those without which it could not take the result's inputs."""
    samples: Samples
    fixed: ir.Model | None = None
    fixed_interface: ir.Model | None = None
    """The same two without the pass that made sizes dynamic, if one did."""
    any_float: bool = False  # whether float types may differ in the interface


def edited_originals(
    original: ir.Model, plan: Plan, samples: Samples, backend: Backend
) -> EditedOriginals:
    found = EditedOriginals(original, original, samples)

    def after(each: Pass, model: ir.Model, samples: Samples) -> tuple[ir.Model, Samples, bool]:
        copy, journal = model.clone(), Journal()
        runner = Runner(
            plan.with_stages({"prepare": [each]}), copy, journal, Evaluator(samples, backend)
        )
        runner.run()
        return copy, runner.samples, bool(journal.rewrites)

    for each in plan:
        if not shapes_interface(info_of(each)):
            found.any_float |= info_of(each).declared.changes_interface
            continue
        before, is_same = found.interface, found.reference is found.interface
        found.interface, found.samples, has_changed = after(each, before, found.samples)
        edit = interface_edit(before, found.interface)
        found.any_float |= edit is InterfaceEdit.FLOAT_TYPES
        if not has_changed or edit in (InterfaceEdit.NARROWER_SHAPES, InterfaceEdit.FLOAT_TYPES):
            continue
        if edit in (InterfaceEdit.WIDER_SHAPES, InterfaceEdit.NONE):
            found.fixed, found.fixed_interface = found.reference, before
        elif found.fixed is not None and found.fixed_interface is not None:
            found.fixed = after(each, found.fixed, Samples())[0]
            found.fixed_interface = after(each, found.fixed_interface, Samples())[0]
        found.reference = found.interface if is_same else after(each, found.reference, Samples())[0]
    return found
