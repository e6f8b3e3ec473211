"""What the inputs have shown nothing about: branches never taken, and outputs that never varied."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._rewrite.editing import Edit
from passwright._rewrite.watching import Watch
from passwright._run.workspace import Workspace
from passwright._shapes.facts import numbers
from passwright._verify.comparison import arrays_in, is_float

_BRANCHES = ("then_branch", "else_branch")


class Coverage:
    """It gives the workspace's model one more output for each branch, to see if it is taken."""

    def __init__(self, workspace: Workspace) -> None:
        self.model, self._workspace = workspace.model, workspace
        graph = self.model.graph
        self._seen: dict[str, set[object]] = {
            value.name or "": set() for value in graph.outputs if self._can_vary(value)
        }
        self._nonempty: set[str] = set()
        self._not_nan: set[str] = set()
        self._outputs = [value.name or "" for value in graph.outputs]
        self._runs = 0
        self._untaken: dict[Watch, str] = {}
        edit = Edit(workspace)
        for node, name in self._open_branches(graph):
            label = f"{name} of {walk.describe(node)}"
            with edit.at_end(node.attributes[name].value) as op:
                marker = op.Constant(value=ir.tensor(np.zeros(1, np.float32)))
            self._untaken[edit.watch(marker, "taken")] = label

    def _can_vary(self, value: ir.Value) -> bool:
        fact = self._workspace.shapes[value]
        is_fixed = numbers(fact.content) is not None or self._workspace.editor.const(value)
        return bool(self._workspace.model.graph.inputs) and not is_fixed

    def _open_branches(self, graph: ir.Graph) -> list[tuple[ir.Node, str]]:
        """Those that some input might take. Loops and functions are not looked into."""
        found = []
        for node in graph:
            if walk.operator_name(node) == "If" and node.inputs[0] is not None:
                decided = numbers(self._workspace.shapes[node.inputs[0]].content)
                for name in [_BRANCHES[not decided[0]]] if decided else _BRANCHES:
                    found += [(node, name), *self._open_branches(node.attributes[name].value)]
        return found

    def add(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """Note the outputs of one run, and return the model's own."""
        self._runs += 1
        self._untaken = {w: label for w, label in self._untaken.items() if not w.read(outputs)}
        for name in self._outputs:
            arrays = [array for array in arrays_in(outputs[name]) if array.size]
            if arrays:
                self._nonempty.add(name)
            if not arrays or not all(is_float(each) and np.isnan(each).all() for each in arrays):
                self._not_nan.add(name)
            if name in self._seen and len(self._seen[name]) < 2:
                self._seen[name] |= {_digest(array) for array in arrays[:1]}
        return {name: outputs[name] for name in self._outputs}

    @property
    def untaken_branches(self) -> int:
        return len(self._untaken)

    def gaps(self) -> list[str]:
        found = list(self._untaken.values())
        for name in self._outputs:
            if name not in self._nonempty:
                found.append(f"output {name!r} was always empty")
            elif self._runs > 1 and len(self._seen.get(name, "varies")) < 2:
                found.append(f"output {name!r} was always constant")
        return found

    def why_useless(self) -> str | None:
        if unseen := next((name for name in self._outputs if name not in self._not_nan), None):
            return f"output {unseen!r} is all NaN"
        return "every output is empty" if self._seen and not self._nonempty else None


def _digest(array: Any) -> object:
    """The same for equal arrays, and for those of any shape that hold only one number."""
    first = array.flat[0]
    if (array == first).all():
        return first
    return array.shape, zlib.crc32(
        repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    )
