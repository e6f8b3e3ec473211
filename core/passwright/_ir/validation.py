"""What every pass may rely on: values are defined before use, and nothing contains itself."""

from __future__ import annotations

import graphlib

import onnx_ir as ir

from passwright._ir import walk
from passwright._support.errors import ModelError

MAX_NESTING = 30  # protobuf's own parser stops at 100 messages, and a subgraph takes three


def disorder(graph: ir.Graph, visible: set[ir.Value] | None = None, depth: int = 0) -> str | None:
    """Say where a graph reads a value that does not exist at that point."""
    if depth > MAX_NESTING:
        raise ModelError(f"subgraphs nest deeper than the limit of {MAX_NESTING}")
    visible = set() if visible is None else visible
    own = {*graph.inputs, *graph.initializers.values()}
    visible |= own
    for node in graph:
        for value in node.inputs:
            if value is not None and value not in visible:
                return f"{walk.describe(node)} reads {value.name!r}, which is not defined before it"
        for inner in walk.subgraphs(node):
            if problem := disorder(inner, visible, depth + 1):
                return problem
        own.update(node.outputs)
        visible.update(node.outputs)
    visible -= own
    missing = next((value for value in graph.outputs if value not in own), None)
    return None if missing is None else f"nothing produces the graph output {missing.name!r}"


def put_in_order(model: ir.Model) -> None:
    """Sort the graphs that are merely unsorted, and refuse what cannot be put right."""
    for root in walk.roots(model):
        if disorder(root) is None:
            continue
        try:
            root.sort()
        except ValueError:
            raise ModelError(f"the graph has a cycle: {disorder(root)}") from None
        if problem := disorder(root):
            raise ModelError(problem)
    callees_first(model)


def callees_first(model: ir.Model) -> list[ir.Function]:
    """The model's functions, each after those that it calls."""
    calls = {
        key: [
            node.op_identifier()
            for node in walk.nodes_under(function.graph)
            if node.op_identifier() in model.functions
        ]
        for key, function in model.functions.items()
    }
    try:
        return [model.functions[key] for key in graphlib.TopologicalSorter(calls).static_order()]
    except graphlib.CycleError as error:
        names = " -> ".join(repr(name) for _, name, _ in error.args[1][:8])
        raise ModelError(f"functions call themselves: {names}") from None
