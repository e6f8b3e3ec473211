"""Names that are unique across every scope of a model."""

from __future__ import annotations

import collections
from collections.abc import Iterable

import onnx_ir as ir

from passwright._ir import walk


class Names:
    """Hands out names that are not taken."""

    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._counts: collections.Counter[str] = collections.Counter()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def value_names(model: ir.Model) -> Names:
    return Names(value.name for graph in walk.graphs(model) for value in walk.values_of(graph))


def node_names(model: ir.Model) -> Names:
    return Names(node.name for node in walk.nodes(model))


def uniquify(model: ir.Model) -> None:
    """Rename what shares a name within one scope. The main graph's interface has first claim."""
    values, nodes = value_names(model), node_names(model)

    def visit(graph: ir.Graph, visible: set[str]) -> None:
        own: dict[str, ir.Value] = {}
        for value in [*graph.inputs, *graph.outputs, *walk.values_of(graph)]:
            if not value.name and not value.uses() and not value.is_graph_output():
                continue  # an omitted output
            if not value.name or value.name in visible or own.get(value.name, value) is not value:
                value.name = values.fresh(value.name or "value")
            own[value.name] = value
        visible.update(own)
        seen: set[str | None] = set()
        for node in graph:
            if node.name and node.name in seen:
                node.name = nodes.fresh(node.name)
            seen.add(node.name)
            for inner in walk.subgraphs(node):
                visit(inner, visible)
        visible.difference_update(own)

    for root in walk.roots(model):
        visit(root, set())
