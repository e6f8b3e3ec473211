"""Groups as the steps of a plan, from which a replay writes the same model."""

from __future__ import annotations

import math
import zlib

import numpy as np
import onnx_ir as ir

from passwright import QDQ, Context, UsageError
from passwright_quantize import plans
from passwright_quantize.devices.blocks import Types, can_be_grouped, second_types
from passwright_quantize.devices.writing import Group, Writer
from passwright_quantize.recipes import FLOAT

_OWN_RANGE = (1.0, -1.0)  # stands for None: a constant has its own range


def _checksum(context: Context, node: ir.Node) -> int:
    checksum = 0
    for known in filter(None, map(context.const, QDQ.operands(node).values())):
        for block in known.blocks():
            checksum = zlib.crc32(np.ascontiguousarray(block).data, checksum)
    return checksum


def step_of(
    context: Context, node: ir.Node, group: Group | None, sensitivity: float | None
) -> plans.Step:
    step = plans.Step(node.outputs[0].name or "", node.name, node.op_type, FLOAT, sensitivity)
    if group is not None:
        step.recipe, step.checksum = group.types.name, _checksum(context, node)
        ends = [each or _OWN_RANGE for each in group.ranges]
        step.numbers = plans.encoded({"ranges": np.array(ends, np.float32)})
    return step


def carry_out(plan: plans.QuantizationPlan, model: ir.Model, context: Context) -> None:
    """A search ends here too, so that its replay cannot differ."""
    steps = {step.name: step for step in plan.quantized}
    groups = {
        node: _group(context, node, steps.pop(node.outputs[0].name or ""))
        for node in model.graph
        if node.outputs and node.outputs[0].name in steps
    }
    if steps:
        raise _misfit(next(iter(steps.values())), "is not in this one")
    Writer(context, groups).write(context.edit())
    context.refresh()


def _group(context: Context, node: ir.Node, step: plans.Step) -> Group:
    if node.op_type != step.operator or not can_be_grouped(context, node):
        raise _misfit(step, "cannot be quantized for this target")
    if _checksum(context, node) != step.checksum:
        raise _misfit(step, "has other weights")
    types, data = Types(*step.recipe.split("*")[:2]), step.numbers.get("ranges", b"")
    weights = second_types(context, node)
    if types.activations not in context.target.quantized or types.weights not in weights:
        raise _misfit(step, f"is in {step.recipe}, which the target lacks")
    count = len(QDQ.operands(node)) + len(node.outputs)
    ends = np.frombuffer(data, "<f4").reshape(-1, 2).tolist() if len(data) == 8 * count else []
    if not ends or not all(math.isfinite(low + high) for low, high in ends):
        raise _misfit(step, "has damaged ranges")
    return Group(types, [(low, high) if low <= high else None for low, high in ends])


def _misfit(step: plans.Step, problem: str) -> UsageError:
    return UsageError(f"the plan is for another model or other options: {step.name!r} {problem}")
