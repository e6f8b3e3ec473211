"""Deciding what becomes of each node in another opset, without changing the model."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from passwright import Builder, Context, Refusal, Value, const, fact, need
from passwright_standard.opset import schemas, withdrawn
from passwright_standard.opset.source import Convert, SourceNode
from passwright_standard.opset.table import conversion_between


@dataclasses.dataclass
class Plan:
    """Nodes whose operator is the same in both opsets are in none of these."""

    rebuilt: list[tuple[SourceNode, Convert]] = dataclasses.field(default_factory=list)
    # With the attributes that they must drop.
    staying: dict[ir.Node, list[str]] = dataclasses.field(default_factory=dict)
    # With the reason.
    refused: dict[ir.Node, str] = dataclasses.field(default_factory=dict)


def standard_nodes(context: Context) -> Iterator[tuple[ir.Node, int]]:
    """Each node of the standard domain, with the opset of its graph or function."""
    for graph in context.roots():
        if "" in graph.opset_imports:
            opset = graph.opset_imports[""]
            yield from ((node, opset) for node in context.nodes(graph) if not node.domain)


def make_plan(context: Context, target: int) -> Plan:
    plan = Plan()
    for node, opset in standard_nodes(context):
        if not _is_unchanged(node.op_type, opset, target):
            context.fact(node.outputs[0])  # shapes are inferred now, under the old opset
            try:
                with context.dry_run(node, opset=target) as op:
                    _try(op, SourceNode.read(node, opset, context), plan, context)
            except Refusal as refusal:
                plan.refused[node] = str(refusal)
    return plan


def _is_unchanged(op_type: str, source: int, target: int) -> bool:
    if op_type in withdrawn.OPERATORS:
        return not source < withdrawn.WITHDRAWN_IN <= target
    return schemas.version_of(op_type, source) == schemas.version_of(op_type, target)


def _try(op: Builder, old: SourceNode, plan: Plan, context: Context) -> None:
    node, convert = old.node, _conversion(old, op.opset)
    schemas.need_known(node, old.opset, op.opset)
    references = [attr.name for attr in node.attributes.values() if attr.is_ref()]
    if convert and references:
        raise Refusal(f"the attribute {references[0]!r} comes from the function's caller")
    results = convert(op, old) if convert else None
    if convert and results is not None:
        _need_same_results(op, node, results, context)
        plan.rebuilt.append((old, convert))
    else:
        plan.staying[node] = schemas.surplus_attributes(node, old.opset, op.opset)


def _conversion(old: SourceNode, target: int) -> Convert | None:
    if old.op_type == "DynamicSlice":
        return withdrawn.dynamic_slice
    if schemas.schema_at(old.op_type, old.opset) is None:
        return None  # onnxruntime takes some, such as LayerNormalization, before ONNX has them
    return conversion_between(old.op_type, old.opset, target)


def _need_same_results(op: Builder, node: ir.Node, results: Any, context: Context) -> None:
    """Refuse now what the engine would refuse when half of the model is converted."""
    for old, new in zip(node.outputs, [results] if isinstance(results, Value) else results):
        before, after = fact(old), fact(new)
        same_type = None in (before.dtype, after.dtype) or before.dtype == after.dtype
        need(same_type, f"{node.op_type}'s result would have another type")
        if before.shape is not None and after.shape is not None:
            same_sizes = len(before.shape) == len(after.shape) and all(
                a == b
                for a, b in zip(before.shape, after.shape)
                if isinstance(a, int) and isinstance(b, int)
            )
            need(same_sizes, f"{node.op_type}'s result would have another shape")
        if op.opset < 9 and context.is_exposed(old) and (known := const(new)):
            need(known.dtype.kind == "f", "Constant gives only floats before opset 9")
