"""Rewriting, in the model's own opset, the nodes that cannot be converted as they are."""

import functools
from collections.abc import Container

import onnx_ir as ir

from passwright import Builder, Context, Refusal, Value, need
from passwright_standard._common.messages import named
from passwright_standard.opset import bodies, decompositions, kernels, schemas, withdrawn
from passwright_standard.opset.plan import Plan, standard_nodes
from passwright_standard.opset.source import SourceNode

_BODIES_CONVERT_FROM = 13  # older opsets lack operators or types that ONNX's bodies use


def to_decompose(plan: Plan, target: int, context: Context) -> list[SourceNode]:
    """The nodes with a decomposition that `target` lacks, or that onnxruntime would not run."""
    rebuilt = {old.node for old, _ in plan.rebuilt}
    return [
        SourceNode.read(node, opset, context)
        for node, opset in standard_nodes(context)
        if node not in rebuilt
        and (
            _has_parts(node.op_type, opset, target)
            if node in plan.refused
            else _loses_kernel(node, opset, target, context)
        )
    ]


def _has_parts(op_type: str, source: int, target: int) -> bool:
    if op_type in withdrawn.DECOMPOSITIONS:
        return True
    if op_type in decompositions.CONVERSIONS or schemas.exists(op_type, target):
        return False
    return bodies.has_faithful_body(op_type, source)


def _loses_kernel(node: ir.Node, source: int, target: int, context: Context) -> bool:
    return (
        bodies.has_faithful_body(node.op_type, source)
        and target >= _BODIES_CONVERT_FROM
        and kernels.is_loaded(target)
        and not kernels.can_run(node, target, context)
        and kernels.can_run(node, source, context)
    )


def decompose(old: SourceNode, plan: Plan, origins: dict[ir.Node, str], context: Context) -> bool:
    """Replace a node by its parts, and record in `origins` what they are part of.

    If that fails for a node that the plan refuses, the plan gets the reason.
    """
    origin = origins.get(old.node) or named([old.node])

    def build(op: Builder) -> list[Value | None]:
        try:
            results = _parts(op, old)
        except Refusal as refusal:
            if old.node in plan.refused:
                plan.refused[old.node] += f", and {refusal}"
            raise
        pending = list(results)
        while pending:
            value = pending.pop()
            part = None if value is None else value.producer()
            if part is not None and part.graph is None and part not in origins:
                origins[part] = origin
                pending += part.inputs
        return results

    if old.node.graph is None:
        return False
    old.inputs = context.inputs(old.node)  # an earlier decomposition may have replaced them
    return context.rewrite(old.node, build)


def _parts(op: Builder, old: SourceNode) -> list[Value | None]:
    is_fixed = not any(attr.is_ref() for attr in old.node.attributes.values())
    need(is_fixed, f"{old.op_type}'s attributes come from the function's caller")
    if old.op_type in withdrawn.DECOMPOSITIONS:
        return [withdrawn.DECOMPOSITIONS[old.op_type](op, old)]
    return bodies.inline_body(op, old.node)


def inline_function(model: ir.Model, refused: Container[ir.Node], context: Context) -> bool:
    """Inline a function that cannot be converted without the shapes or attributes of a call."""
    for key, function in model.functions.items():
        body = list(context.nodes(function.graph))
        if not any(node in refused for node in body) or context.is_declared(function):
            continue
        own = function.opset_imports[""]
        calls = {
            node: graph.opset_imports.get("", own)
            for graph in context.roots()
            for node in context.nodes(graph)
            if node.op_identifier() == key
        }
        if any(
            schemas.version_of(node.op_type, own) != schemas.version_of(node.op_type, opset)
            for opset in set(calls.values())
            for node in body
            if not node.domain
        ):
            continue
        for node in calls:
            if node.graph is not None and not context.remove(node):
                context.rewrite(node, functools.partial(Builder.inline, node=node, body=function))
        if not any(node.op_identifier() == key for node in context.nodes()):
            del model.functions[key]
            return True
    return False
