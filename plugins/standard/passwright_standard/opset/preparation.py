"""Rewriting, in the model's own opset, the nodes that cannot be converted as they are."""

import functools
from collections.abc import Container, Iterable

import onnx_ir as ir

from passwright import Builder, Context, need
from passwright_standard.opset import bodies, schemas, withdrawn
from passwright_standard.opset.plan import OpsetPlan, standard_nodes
from passwright_standard.opset.source import SourceNode


def decompose(
    nodes: Iterable[ir.Node], plan: OpsetPlan, context: Context, *, avoiding: bool
) -> int:
    """Replace nodes by parts that can be converted, and if `avoiding` are legal too."""
    count, opsets = 0, dict(standard_nodes(context))

    def condition(whole: ir.Node, part: ir.Node) -> None:
        objection = context.why_illegal(part) if avoiding else None
        need(objection is None, str(objection))
        plan.need_convertible(part, opsets[whole], whole)

    for node in reversed(list(nodes)):
        if node.graph is None:
            continue
        if any(attr.is_ref() for attr in node.attributes.values()):
            continue  # its function is inlined first
        if convert := withdrawn.DECOMPOSITIONS.get(node.op_type):
            old = SourceNode.read(node, opsets[node], context)
            count += context.rewrite(node, functools.partial(convert, old=old))
            continue
        obstacle = context.decompose(node, functools.partial(condition, node), exact=not avoiding)
        count += obstacle is None
        if obstacle:
            plan.obstacles[node] = obstacle
    return count


def inline_bodies(nodes: Container[ir.Node], context: Context) -> int:
    """Put ONNX's definitions in place, whose parts may be convertible once they are simplified."""
    defined = [
        node
        for node, opset in standard_nodes(context)
        if node in nodes and bodies.has_faithful_body(node.op_type, opset)
    ]
    return sum(context.rewrite(n, functools.partial(bodies.inline_body, node=n)) for n in defined)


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
