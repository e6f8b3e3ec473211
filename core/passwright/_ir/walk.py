"""Visiting every graph, node and tensor of a model."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

import onnx_ir as ir

from passwright._tensors.lazy import Tensor

PARTITION_DOMAIN = "passwright.partition"  # of the functions that a device runs

_HOLD_GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    """The graphs in a node's own attributes."""
    found: list[ir.Graph] = []
    for attr in node.attributes.data.values():
        if attr.type in _HOLD_GRAPHS and not attr.is_ref():
            found += [attr.value] if attr.type is ir.AttributeType.GRAPH else attr.value
    return found


def roots(model: ir.Model) -> list[ir.Graph]:
    """The main graph and the bodies of the functions."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def partitions(model: ir.Model) -> set[ir.Graph]:
    """The bodies of the functions that a device runs, and of those that they call."""
    functions = model.functions
    bodies = [each.graph for each in functions.values() if each.domain == PARTITION_DOMAIN]
    called = {node.op_identifier() for body in bodies for node in body} & functions.keys()
    return {*bodies, *(functions[key].graph for key in called)}


def graphs_under(graph: ir.Graph) -> Iterator[ir.Graph]:
    yield graph
    for node in graph:
        if node.attributes.data:
            for inner in subgraphs(node):
                yield from graphs_under(inner)


def graphs(model: ir.Model) -> Iterator[ir.Graph]:
    for root in roots(model):
        yield from graphs_under(root)


def nodes_under(graph: ir.Graph) -> Iterator[ir.Node]:
    """Nodes in the order in which their results exist: a node follows its subgraphs."""
    for node in graph:
        if node.attributes.data:
            for inner in subgraphs(node):
                yield from nodes_under(inner)
        yield node


def nodes(model: ir.Model) -> Iterator[ir.Node]:
    return itertools.chain.from_iterable(map(nodes_under, roots(model)))


def values_of(graph: ir.Graph) -> Iterator[ir.Value]:
    """The values that a graph itself defines."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from node.outputs


def graph_of(node: ir.Node) -> ir.Graph:
    if node.graph is None:
        raise ValueError(f"{describe(node)} is no longer in a graph")
    return node.graph


def operator_name(node: ir.Node) -> str:
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def name_of(node: ir.Node) -> str:
    return node.name or next((value.name for value in node.outputs if value.name), "")


def describe(node: ir.Node) -> str:
    """A node as messages name it: its operator, and its own name or else its result's."""
    return f"{operator_name(node)} {name_of(node)!r}"


def tensor_slots(model: ir.Model) -> Iterator[tuple[Tensor, Callable[[Tensor], None]]]:
    """Each stored tensor, with a function that puts another in its place."""
    owners: list[ir.Node | ir.Function] = list(model.functions.values())
    for graph in graphs(model):
        owners += graph
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value.name = value.name
                yield value.const_value, functools.partial(setattr, value, "const_value")
    for owner in owners:
        for name, attr in list(owner.attributes.data.items()):
            if attr.type is ir.AttributeType.TENSOR and attr.value is not None:
                yield attr.value, functools.partial(_put, owner, name, None)
            elif attr.type is ir.AttributeType.TENSORS and attr.value is not None:
                for index, tensor in enumerate(attr.value):
                    yield tensor, functools.partial(_put, owner, name, index)


def _put(owner: ir.Node | ir.Function, name: str, index: int | None, tensor: Tensor) -> None:
    old = owner.attributes[name]
    value = tensor if index is None else [*old.value[:index], tensor, *old.value[index + 1 :]]
    owner.attributes[name] = ir.Attr(name, old.type, value, doc_string=old.doc_string)
