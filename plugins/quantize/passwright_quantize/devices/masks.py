"""Attention masks, whose huge numbers would leave no levels for the scores beside them.

The nodes that compute a mask stay in floats. Where it meets the scores, its range is cut to what
Softmax can tell from minus infinity, and QuantizeLinear saturates there.
"""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from passwright import QDQ, Context, Trait, traits

MASKED = -1e4  # a number at or below it hides a score


class Masks:
    """They are found by their constants, since the samples may hide nothing.

    `seen` are the values that have held such numbers on the samples.
    """

    def __init__(self, context: Context, graph: ir.Graph, seen: Collection[ir.Value]) -> None:
        self._context = context
        self.values: set[ir.Value] = set()
        """Those that may hold such numbers, and that only a Softmax reads in the end."""
        self.meetings: dict[ir.Node, ir.Value] = {}
        """Each node that applies a mask just before a Softmax, with the scores that it reads."""
        self.nodes: set[ir.Node] = set()
        """Those that stay in floats."""
        before_softmax = _before_softmax(graph)
        for node in graph:
            if not node.outputs or node.outputs[0] not in before_softmax:
                continue
            operands = list(QDQ.operands(node).values())
            self.values.update(x for x in operands if x in seen or self._is_hiding(x))
            scores = [x for x in operands if x not in self.values]
            if len(scores) == len(operands):
                continue
            self.values.update(node.outputs)
            is_last = all(user.op_type == "Softmax" for user in node.successors())
            if is_last and node.op_type in ("Add", "Where") and len(scores) == 1:
                self.meetings[node] = scores[0]
            else:
                self.nodes.add(node)
        self._add_sources(graph)

    def _is_hiding(self, value: ir.Value) -> bool:
        known = self._context.const(value)
        return known is not None and any((block <= MASKED).any() for block in known.blocks())

    def _add_sources(self, graph: ir.Graph) -> None:
        """Such as `1 - mask`, which is all zeros on samples without padding."""
        for node in reversed(graph):
            users = node.successors()
            if users and Trait.LAYER not in traits(node) and self.nodes.issuperset(users):
                self.nodes.add(node)


def _before_softmax(graph: ir.Graph) -> set[ir.Value]:
    """The values from which a Softmax can be reached without passing a layer."""
    found: set[ir.Value] = set()
    for node in reversed(graph):
        is_on_the_way = not found.isdisjoint(node.outputs) and Trait.LAYER not in traits(node)
        if node.op_type == "Softmax" or is_on_the_way:
            found.update(filter(None, node.inputs))
    return found - {y for node in graph if node.op_type == "Softmax" for y in node.outputs}
