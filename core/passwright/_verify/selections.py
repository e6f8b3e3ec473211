"""Nodes that choose elements by their scores, so that a small error changes what they give."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.traits import Trait
from passwright._run.workspace import Workspace

_RANKING = ("ArgMax", "ArgMin", "TopK")
_INCREASING = ("Exp", "Sigmoid", "Tanh", "Softmax", "LogSoftmax")  # optimizers drop these
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_LAYERS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "FusedMatMul")
_MOST_ROUTES = 8


@dataclasses.dataclass(frozen=True)
class Selection:
    node: ir.Node
    scores: dict[str, ir.Value]  # by what they are called in messages
    axis: int | None  # along which they compete, if only their order matters
    sizes: tuple[int | None, ...] | None  # of the indices, as far as they are fixed
    spellings: frozenset[int | None]  # of the axis: as written, and both ways if the rank is known
    settings: Sequence[Any]  # its other inputs, or None for one that is not constant
    key: Hashable  # the same for its counterpart in another model

    @property
    def indices(self) -> ir.Value:
        return self.node.outputs[-1]

    def matches(self, other: Selection) -> bool:
        is_alike = self.key == other.key and bool(self.spellings & other.spellings)
        return (
            is_alike and _agree(self.sizes, other.sizes) and _agree(self.settings, other.settings)
        )


def _agree(first: Sequence[Any] | None, second: Sequence[Any] | None) -> bool:
    """Wherever both are known: one model may have folded what the other computes."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(None in p or p[0] == p[1] for p in zip(first, second))


def find_selections(workspace: Workspace) -> list[Selection]:
    """Those of the main graph and of its Ifs, in order."""
    found = []
    for node in _outside_loops(workspace.model.graph):
        if walk.operator_name(node) in (*_RANKING, "NonMaxSuppression", "NonZero"):
            form = workspace.forms.of(node)
            if selection := form and form.opset >= 11 and _selection(workspace, form):
                found.append(selection)
    return found


def _outside_loops(graph: ir.Graph) -> Iterator[ir.Node]:
    for node in graph:
        for branch in walk.subgraphs(node) if node.op_type == "If" else ():
            yield from _outside_loops(branch)
        yield node


def _selection(workspace: Workspace, form: CanonicalOp) -> Selection | None:
    node, scores = form.node, _scores(workspace, form)
    dtypes = [workspace.shapes[value].dtype for value in scores.values()]
    is_inner = node.graph is not workspace.model.graph
    if not scores or not all(each.is_floating_point() if each else not is_inner for each in dtypes):
        return None
    consts = [value and workspace.editor.const(value) for value in form.inputs[len(scores) :]]
    settings: list[Any] = [
        const.numpy().reshape(-1).tolist() if const else None for const in consts
    ]
    later, outputs = _downstream(node, workspace.model.graph)
    axis = form.attr("axis") if form.op in _RANKING else None
    spellings = {axis}
    if axis is not None:
        # A router picks a few experts or codes for later layers. Its flips are real errors.
        count = (settings[0] or [_MOST_ROUTES + 1])[0] if form.op == "TopK" else 1
        if count <= _MOST_ROUTES and any(each.op_type in _LAYERS for each in later):
            return None
        if (shape := workspace.shapes[scores["scores"]].shape) is not None:
            spellings |= {axis % len(shape), axis % len(shape) - len(shape)}
    shape = workspace.shapes[node.outputs[-1]].shape
    sizes = None if shape is None else tuple(n if isinstance(n, int) else None for n in shape)
    attrs = sorted((form.defaults | form.given | {"axis": None}).items())
    if form.op == "NonMaxSuppression":  # float16 rounds its thresholds
        settings = [each and f"{each[0]:.2g}" for each in settings]
    key = form.op, repr(attrs), outputs
    return Selection(node, scores, axis, sizes, frozenset(spellings), settings, key)


def _scores(workspace: Workspace, form: CanonicalOp) -> dict[str, ir.Value]:
    first, *others = filter(None, form.inputs)
    if form.op == "NonMaxSuppression":
        return {"boxes": first, "scores": others[0]}
    while form.op != "TopK" and (node := first.producer()) and node.inputs and node.inputs[0]:
        name = walk.operator_name(node)
        if form.op == "NonZero" and name in _COMPARISONS:
            varying = [each for each in node.inputs if each and not workspace.editor.const(each)]
            return {"scores": varying[0]} if varying else {}
        is_view = name == "Cast" or Trait.MOVES_DATA in workspace.traits(node)
        if not (is_view if form.op == "NonZero" else name in _INCREASING):
            break
        first = node.inputs[0]
    return {} if form.op == "NonZero" else {"scores": first}


def _downstream(start: ir.Node, main: ir.Graph) -> tuple[set[ir.Node], tuple[int, ...]]:
    """The nodes that depend on a node, and the places of the model's outputs that do."""
    nodes: set[ir.Node] = set()
    values, pending = set(start.outputs), list(start.outputs)
    while pending:
        value = pending.pop()
        readers = list(value.consumers())
        if value.is_graph_output() and value.graph is not main:
            readers += [n for n in walk.nodes_under(main) if value.graph in walk.subgraphs(n)]
        for node in set(readers) - nodes:
            nodes.add(node)
            values.update(node.outputs)
            pending += node.outputs
    return nodes, tuple(place for place, value in enumerate(main.outputs) if value in values)
