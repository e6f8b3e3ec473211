"""Saying what runs on the device, and why the rest does not."""

import collections
from collections.abc import Collection

import onnx_ir as ir

from passwright import Context, Value, estimate, group_of, some_of
from passwright_standard._common.partitions import is_partition, is_partition_of
from passwright_standard.devices.memory import memory_of

_TOO_SMALL = "the device could run it, but its group does too little to pay for the transfers"


def obstacle(model: ir.Model, context: Context, node: ir.Node) -> str | None:
    """Why the node cannot be in a partition, if it cannot."""
    if reason := context.why_illegal(node):
        return reason
    if context.subgraphs(node):
        return "control flow stays on the CPU"
    if node.op_identifier() in model.functions:
        return f"the function {node.op_type} was not inlined"
    limit = context.target.partition_bytes
    if limit and (needed := memory_of(context, group_of(node) or [node])) > limit:
        return f"{node.op_type} needs {needed} bytes, and a partition may have {limit}"
    return None


def flops_of(context: Context, node: ir.Node) -> int:
    """An estimate where sizes are dynamic, and 0 where nothing is known."""
    flops = context.flops(node)
    return 0 if flops is None else estimate(flops)


def report_placement(model: ir.Model, context: Context, device: str) -> None:
    nodes = list(context.nodes(model.graph))
    calls = [node for node in nodes if is_partition_of(node, device)]
    foreign = [node for node in nodes if is_partition(node) and node not in calls]
    reasons = {
        node: obstacle(model, context, node) or _TOO_SMALL
        for node in nodes
        if not is_partition(node)
    }
    on_device, total = (sum(flops_of(context, n) for n in each) for each in (calls, nodes))
    share = on_device / total if total else float(bool(calls))
    for node, reason in reasons.items():
        context.refuse(node, reason)
    cpu_nodes = [
        {"name": node.name or node.outputs[0].name, "operator": _operator(node), "reason": reason}
        for node, reason in reasons.items()
    ]
    context.report(
        "placement", {"partitions": len(calls), "device_share": share, "cpu_nodes": cpu_nodes}
    )
    context.note(f"{device} runs {_summary(len(calls), share, reasons)}")
    if foreign:
        names = some_of([node.op_type for node in foreign])
        context.warn(f"{names} stay with the device that an earlier run has placed them on")
    if any(_is_dynamic(context, value) for value in model.graph.inputs) and any(
        reason != _TOO_SMALL and any(_is_dynamic(context, value) for value in node.outputs)
        for node, reason in reasons.items()
    ):
        context.note(
            f"{device} may run more once the inputs have fixed sizes; "
            "pin them with --input-shape or --pin"
        )


def _summary(partitions: int, share: float, cpu_nodes: Collection[ir.Node]) -> str:
    counts = collections.Counter(map(_operator, cpu_nodes))
    left = some_of([f"{count} {operator}" for operator, count in counts.most_common()])
    unit = "partition" if partitions == 1 else "partitions"
    return f"{share:.1%} of the FLOPs, in {partitions} {unit}; the CPU runs {left or 'nothing'}"


def _operator(node: ir.Node) -> str:
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def _is_dynamic(context: Context, value: Value) -> bool:
    sizes = context.fact(value).shape
    return sizes is None or not all(isinstance(size, int) for size in sizes)
