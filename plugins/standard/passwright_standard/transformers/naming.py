"""Giving an operator that was recognized, and then expanded again, the names that it had.

Without this, a second run on a model would rename and reorder its nodes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from passwright import Context

ORIGINAL_NAMES = "passwright.original_names"  # the graph attribute that holds an `OriginalNames`


class _Original(NamedTuple):
    position: int
    op_type: str
    name: str | None
    inputs: Sequence[str | None]
    outputs: Sequence[str | None]


class OriginalNames:
    """The names and the order of a model's nodes and values. Nothing else is ever put back."""

    def __init__(self, context: Context) -> None:
        self._values = set(_values(context))
        self._constants = {
            value.name: position
            for graph in context.graphs()
            for position, value in enumerate(graph.initializers.values())
        }
        self._nodes: dict[tuple[ir.Graph | None, str | None], _Original] = {}
        for position, node in enumerate(context.nodes()):
            inputs = [None if value is None else value.name for value in node.inputs]
            outputs = [value.name for value in node.outputs]
            original = _Original(position, node.op_type, node.name, inputs, outputs)
            self._nodes.update({(node.graph, name): original for name in outputs if name})

    def restore(self, context: Context) -> None:
        """Rename new nodes and values after those that stood in their place, and sort them so."""
        originals, names = self._match(context)
        taken = set(names.values())
        for value in _values(context):
            if value.name in taken and value not in names:
                names[value] = context.fresh_name(value.name)
        for graph in context.graphs():
            constants = [graph.initializers.pop(name) for name in list(graph.initializers)]
            for value in (*constants, *(value for node in graph for value in node.outputs)):
                value.name = names.get(value, value.name)
            constants.sort(key=lambda each: self._constants.get(each.name, len(self._constants)))
            for value in constants:
                graph.initializers.add(value)
            _reorder(graph, originals)
        for node, original in originals.items():
            node.name = original.name
        for graph in context.roots():
            graph.sort()
        context.refresh()

    def _match(self, context: Context) -> tuple[dict[ir.Node, _Original], dict[ir.Value, str]]:
        """Results keep their names in a rewrite, so the walk goes from them to their inputs."""
        originals: dict[ir.Node, _Original] = {}
        names: dict[ir.Value, str] = {}
        taken = {v.name for v in _values(context) if v in self._values or context.is_exposed(v)}

        def rename(value: ir.Value, name: str | None) -> None:
            if not name or name in taken or value in names:
                return
            if value not in self._values and not context.is_exposed(value):
                names[value] = name
                taken.add(name)

        for node in reversed(list(context.nodes())):
            keys = ((node.graph, names.get(value, value.name)) for value in node.outputs)
            original = next(filter(None, map(self._nodes.get, keys)), None)
            if original is not None and original.op_type == node.op_type:
                originals[node] = original
                for value, name in zip(node.outputs, original.outputs):
                    rename(value, name)
                for source, name in zip(node.inputs, original.inputs):
                    if source is not None and self._is_same_kind(source, name):
                        rename(source, name)
        return originals, names

    def _is_same_kind(self, value: ir.Value, name: str | None) -> bool:
        """Whether `name` belonged to a constant too, or to a result of the same operator."""
        node = value.producer()
        if node is None:
            return name in self._constants
        original = self._nodes.get((node.graph, name))
        return original is not None and original.op_type == node.op_type


def _values(context: Context) -> list[ir.Value]:
    values: list[ir.Value] = []
    for graph in context.graphs():
        values += [*graph.inputs, *graph.initializers.values()]
        values += [value for node in graph for value in node.outputs]
    return values


def _reorder(graph: ir.Graph, originals: dict[ir.Node, _Original]) -> None:
    """A node that has no original stays behind the one before it."""
    positions, position = {}, -1
    for node in graph:
        position = positions[node] = originals[node].position if node in originals else position
    graph.extend(sorted(positions, key=positions.__getitem__))
