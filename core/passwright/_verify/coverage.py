"""What the inputs have shown nothing about: branches never taken, and outputs that never varied."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._run.workspace import Workspace
from passwright._shapes.facts import numbers
from passwright._verify.comparison import arrays_in, is_float

_BRANCHES = ("then_branch", "else_branch")


class Coverage:
    """It gives the model one more output, which counts the branches that a run takes."""

    def __init__(self, workspace: Workspace) -> None:
        graph = workspace.model.graph
        self._workspace = workspace
        self._seen: dict[str, set[object]] = {
            value.name or "": set() for value in graph.outputs if self._can_vary(value)
        }
        self._nonempty: set[str] = set()
        self._not_nan: set[str] = set()
        self._outputs = [value.name or "" for value in graph.outputs]
        self._runs = 0
        self._branches = list(self._open_branches(graph))
        self._taken = np.zeros(len(self._branches), np.float32)
        self._labels = [f"{name} of {walk.describe(node)}" for node, name in self._branches]
        counts = self._count_in(graph, None) if self._branches else None
        self._counter = None if counts is None else counts.name
        graph.outputs.extend([] if counts is None else [counts])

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

    def _count_in(self, graph: ir.Graph, branch: tuple[ir.Node, str] | None) -> ir.Value:
        """Append nodes that give a 1 for `branch`, and for each branch taken inside it."""
        fresh = self._workspace.editor.value_names.fresh
        own = np.array([each == branch for each in self._branches], np.float32)
        parts = []
        counted = {node for node, _ in self._branches}
        for node in [each for each in graph if each in counted]:
            for name in _BRANCHES:
                body = node.attributes[name].value
                body.outputs.append(self._count_in(body, (node, name)))
            node.resize_outputs(len(node.outputs) + 1)
            node.outputs[-1].name = fresh("taken")
            parts.append(node.outputs[-1])
        constant = ir.node("Constant", [], {"value": ir.Tensor(own)}, name=fresh("branch"))
        total = ir.node("Sum", [*constant.outputs, *parts], name=fresh("branches"))
        constant.outputs[0].name, total.outputs[0].name = constant.name, total.name
        total.outputs[0].type = ir.TensorType(ir.DataType.FLOAT)
        graph.extend([constant, total])
        return total.outputs[0]

    def without_counter(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: data for name, data in outputs.items() if name != self._counter}

    def add(self, outputs: Mapping[str, Any]) -> bool:
        """Note the outputs of one run. Returns whether it has shown anything for the first time."""
        before = self.gaps()
        self._runs += 1
        if self._counter is not None:
            self._taken += outputs[self._counter]
        for name in self._outputs:
            arrays = [array for array in arrays_in(outputs[name]) if array.size]
            if arrays:
                self._nonempty.add(name)
            if not arrays or not all(is_float(each) and np.isnan(each).all() for each in arrays):
                self._not_nan.add(name)
            if name in self._seen and len(self._seen[name]) < 2:
                self._seen[name] |= {_digest(array) for array in arrays[:1]}
        return bool(set(before) - set(self.gaps()))

    @property
    def has_untaken_branch(self) -> bool:
        return not self._taken.all()

    def gaps(self) -> list[str]:
        found = [label for label, count in zip(self._labels, self._taken) if not count]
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
