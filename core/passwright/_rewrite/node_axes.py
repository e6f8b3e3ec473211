"""The axes of any node: from the table, or else from the reference body of a pack's operator."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import onnx_ir as ir

from passwright._analysis.custom_ops import definition_of
from passwright._ir import walk
from passwright._ir.axes import Axes
from passwright._ir.axes_table import NodeFacts, look_up
from passwright._ir.canonical_ops import CanonicalOp
from passwright._rewrite.builder import Builder, expand_body
from passwright._rewrite.replacement import Replacement
from passwright._run.workspace import Workspace
from passwright._shapes.dims import Undecided
from passwright._shapes.facts import MAX_CONTENT
from passwright._support.errors import Refusal

Place = tuple[ir.Value, int]  # an axis of a value


def axes_of(node: ir.Node) -> Axes:
    """What a node does to the axes of its inputs. It refuses if that is not known."""
    return _axes(Workspace.active(), node, walk.graph_of(node))


def _axes(workspace: Workspace, node: ir.Node, graph: ir.Graph) -> Axes:
    def elements(value: ir.Value) -> Sequence[Any] | None:
        const = workspace.editor.const(value)
        if const and const.size <= MAX_CONTENT:
            return list(const.numpy().reshape(-1).tolist())
        return workspace.shapes[value].content

    form = workspace.forms.of(node, graph)
    if form is not None:
        facts = NodeFacts(
            form, workspace.traits(node), lambda v: workspace.shapes[v].shape, elements
        )
        if found := look_up(facts) or _from_body(workspace, form, graph):
            return found
    raise Refusal(f"{node.op_type} has an effect on its axes that is not known")


def _from_body(workspace: Workspace, form: CanonicalOp, graph: ir.Graph) -> Axes | None:
    """Label the axes along which every node of the body is independent, and no others."""
    operator = workspace.operator(form.node, form.opset)
    if operator is None:
        return None
    scratch = Replacement(workspace, graph, fold_weights=False)
    try:
        results = expand_body(Builder(scratch), definition_of(operator), form)
        scratch.keep_only(set(results))
        links = _Links(workspace, scratch, form.inputs)
        outputs = [links.labels(value) for value in results[: len(form.node.outputs)]]
        inputs = [links.labels(value) for value in form.inputs]
    except Undecided:
        return None
    finally:
        scratch.discard()
    shared = {x for each in inputs for x in each if all(each.count(x) <= 1 for each in inputs)}
    shared = {label for label in shared if all(each.count(label) == 1 for each in outputs)}
    inputs, outputs = (
        [tuple(label if label in shared else None for label in each) for each in side]
        for side in (inputs, outputs)
    )
    return Axes(inputs, outputs)


class _Links:
    """The classes of axes that the nodes of a body tie together. None is the class of the rest."""

    def __init__(
        self, workspace: Workspace, body: Replacement, inputs: Sequence[ir.Value | None]
    ) -> None:
        self._workspace, self._inputs = workspace, inputs
        self._parents: dict[Place | None, Place | None] = {}
        self._numbers: dict[Place | None, int | None] = {None: None}
        for node in body.nodes:
            form = workspace.forms.of(node, body.graph)
            try:
                axes = _axes(workspace, node, body.graph)
            except Refusal:
                axes = Axes([], [])
            self._add(axes, node.inputs if form is None else form.inputs, node.outputs)

    def labels(self, value: ir.Value | None) -> tuple[Hashable, ...]:
        roots = [self._root(place) for place in self._places(value)]
        return tuple(self._numbers.setdefault(root, len(self._numbers)) for root in roots)

    def _places(self, value: ir.Value | None) -> list[Place]:
        return [(value, axis) for axis in range(len(self._shape(value)))] if value else []

    def _shape(self, value: ir.Value | None) -> tuple[Any, ...]:
        return () if value is None else self._workspace.shapes[value].shape or ()

    def _add(
        self, axes: Axes, inputs: Sequence[ir.Value | None], outputs: Sequence[ir.Value]
    ) -> None:
        tied: dict[Hashable, Place] = {}
        for index, value in enumerate(outputs):
            for place in self._places(value):
                label = axes.outputs[index][place[1]] if axes.outputs else None
                is_tied = label is not None and axes.is_independent(label)
                self._join(place, tied.setdefault(label, place) if is_tied else None)
        for index, operand in enumerate(inputs):
            for place in self._places(operand):
                label = axes.inputs[index][place[1]] if axes.inputs else None
                result = tied.get(label)
                is_const = self._workspace.editor.const(place[0]) is not None
                is_one = self._size(place) == 1 and label in axes.broadcast.get(index, ())
                if result is None or not (is_one and (is_const or self._size(result) != 1)):
                    # A constant of the body's own fits only the present size.
                    self._join(place, result)
                    if is_const and operand not in self._inputs:
                        self._join(place, None)

    def _size(self, place: Place) -> Any:
        return self._shape(place[0])[place[1]]

    def _root(self, place: Place | None) -> Place | None:
        while place in self._parents:
            place = self._parents[place]
        return place

    def _join(self, first: Place, second: Place | None) -> None:
        roots = {self._root(first), self._root(second)}
        if len(roots) == 2:
            child, parent = sorted(roots, key=lambda root: root is None)
            self._parents[child] = parent
