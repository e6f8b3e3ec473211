"""Walking a model so that each node sees only what is in its scope."""

import collections
from collections.abc import Hashable, Iterator

import onnx_ir as ir

from passwright import Context

Seen = collections.ChainMap[Hashable, ir.Node]


def in_scope_order(model: ir.Model, context: Context) -> Iterator[tuple[ir.Node, Seen]]:
    """Each node, with a table that holds only what is visible from there."""
    for root in context.roots():
        yield from _visit(context, root, collections.ChainMap())


def _visit(context: Context, graph: ir.Graph, seen: Seen) -> Iterator[tuple[ir.Node, Seen]]:
    for node in list(graph):
        for inner in context.subgraphs(node):
            yield from _visit(context, inner, seen.new_child())
        if node.graph is not None:
            yield node, seen
