"""New nodes that are in no graph yet."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import onnx_ir as ir

from passwright._ir.editor import detach
from passwright._run.workspace import Workspace


@dataclasses.dataclass
class Replacement:
    """What a builder has made so far. It is either committed or discarded."""

    workspace: Workspace
    graph: ir.Graph  # in which the nodes will stand
    opset: int | None = None  # in a dry run, in place of that graph's
    fold_weights: bool = True
    folds: bool = True  # whether any operator on constants becomes its result
    nodes: list[ir.Node] = dataclasses.field(default_factory=list)
    imports: dict[str, int] = dataclasses.field(default_factory=dict)
    resolve: Callable[[ir.Value], ir.Value] = lambda value: value  # what is read in its stead

    def add(self, node: ir.Node) -> None:
        self.nodes.append(node)
        if self.workspace.shapes_so_far is not None or node.name is None:
            self.workspace.shapes.add(node, self.graph)

    def keep_only(self, results: set[ir.Value]) -> None:
        """Drop the nodes that `results` do not depend on."""
        used = []
        for node in reversed(self.nodes):
            if any(value in results or value.uses() for value in node.outputs):
                used.append(node)
            else:
                detach(node)
        self.nodes = used[::-1]

    def discard(self) -> None:
        while self.nodes:
            detach(self.nodes.pop())
