"""Legality after passes that edit the graph directly. The commit path judges all other edits."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.traits import Trait
from passwright._run.workspace import Workspace
from passwright._support.errors import UsageError, some_of


class LegalityWatch:
    """Notes the nodes that a pass has made illegal. Later passes may still replace them."""

    def __init__(self, workspace: Workspace, *, converts_on_cpu: bool) -> None:
        self._workspace, self._converts_on_cpu = workspace, converts_on_cpu
        self._culprits: dict[ir.Node, str] = {}

    @contextlib.contextmanager
    def watching(self, pass_name: str) -> Iterator[None]:
        workspace = self._workspace
        if not (workspace.supports and workspace.enforces_legality) or workspace.judged is not None:
            yield
            return
        rewrites, illegal = len(workspace.journal.rewrites), self._illegal()
        legal = {name for node in walk.nodes(workspace.model) for name in _results(node)}
        legal -= {name for node in illegal for name in _results(node)}
        tensors = workspace.legality.tensors
        on_cpu = {value.name for node in illegal for value in tensors(node)}
        workspace.judged = judged = set[ir.Node]()
        try:
            yield
        finally:
            workspace.judged = None
        if len(workspace.journal.rewrites) == rewrites:
            return
        suspects = [node for node in self._illegal() if node not in judged]
        # What was on the CPU may stay there in another form.
        excused = self._connected(on_cpu, [n for n in suspects if legal.isdisjoint(_results(n))])
        for node in suspects:
            if node not in excused and node not in illegal:
                self._culprits.setdefault(node, pass_name)

    def check(self) -> None:
        """Raise if one of those nodes is still there, and still illegal."""
        workspace = self._workspace
        with workspace.activated():
            left = {
                node: why
                for node in self._culprits
                if node.graph is not None
                and not self._is_conversion(node)
                and (why := workspace.legality.objection(node))
            }
        if left:
            first = next(iter(left))
            name = self._culprits[first]
            nodes = [walk.describe(node) for node in left if self._culprits[node] == name]
            raise UsageError(
                f"after the pass {name!r}, the target cannot run {some_of(nodes)}: {left[first]}"
            )
        self._culprits.clear()

    def refuse_faults(self) -> None:
        """Raise if the lowering has left a node that a target's runtime gets wrong."""
        workspace = self._workspace
        owners = [each.owner for each in workspace.supports if each.faults]
        with workspace.activated():
            nodes = walk.nodes(workspace.model) if owners else ()
            wrong = {node: why for node in nodes if (why := workspace.legality.fault(node))}
        if wrong:
            reason = next(iter(wrong.values()))
            alike = [walk.describe(node) for node in wrong if wrong[node] == reason]
            raise UsageError(
                f"cannot convert for {' and '.join(owners)}: {reason}, "
                f"and nothing can replace {some_of(alike)}"
            )

    def _illegal(self) -> dict[ir.Node, None]:
        workspace = self._workspace
        with workspace.activated():
            legality, placed = workspace.legality, walk.partitions(workspace.model)
            for function in workspace.model.functions.values():
                if workspace.operators.versions(function.domain, function.name):
                    placed.add(function.graph)  # the target runs the operator, and not its body
            nodes = (node for node in walk.nodes(workspace.model) if node.graph not in placed)
            return dict.fromkeys(filter(legality.objection, nodes))

    def _is_conversion(self, node: ir.Node) -> bool:
        """A device that computes in integers may leave it to the CPU to convert what it gets."""
        converts = self._workspace.traits(node) & (Trait.QUANTIZES | Trait.DEQUANTIZES)
        return self._converts_on_cpu and bool(converts)

    def _connected(self, names: Collection[str | None], nodes: Collection[ir.Node]) -> set[ir.Node]:
        """Those of `nodes` that touch a value of these names, or another such node."""
        tensors = self._workspace.legality.tensors
        pending = [n for n in nodes if any(value.name in names for value in tensors(n))]
        found, candidates = set(pending), set(nodes)
        while pending:
            node = pending.pop()
            neighbours = candidates.intersection([*node.predecessors(), *node.successors()]) - found
            found |= neighbours
            pending += neighbours
        return found


def _results(node: ir.Node) -> list[str]:
    return [value.name for value in node.outputs if value.name]
