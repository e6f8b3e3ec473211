"""Branches that a model which runs without error cannot take."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from passwright._analysis.facts import numbers
from passwright._analysis.forms import Forms
from passwright._analysis.shapes import Shapes
from passwright._model import walk

_LOOKAHEAD = 64


def rules_out(shapes: Shapes, forms: Forms, node: ir.Node, branch: ir.Graph) -> bool:
    """Whether a node in or after `branch` is sure to fail if the If `node` takes it."""
    if any(_must_fail(shapes, forms, inner) for inner in branch):
        return True
    if all(shapes[value].shape is not None for value in node.outputs):
        return False
    graph = walk.graph_of(node)
    following = itertools.dropwhile(lambda each: each is not node, graph)
    with shapes.supposing({old: shapes[new] for old, new in zip(node.outputs, branch.outputs)}):
        for later in itertools.islice(following, 1, _LOOKAHEAD):
            for inner in walk.subgraphs(later):
                for each in walk.nodes_under(inner):
                    shapes.add(each, walk.graph_of(each))
            shapes.add(later, graph)
            if _must_fail(shapes, forms, later):
                return True
    return False


def _must_fail(shapes: Shapes, forms: Forms, node: ir.Node) -> bool:
    form = forms.of(node)
    facts = [shapes[value] for value in form.inputs[:2] if value is not None] if form else []
    if form is None or len(facts) < 2 or (sizes := facts[0].shape) is None:
        return False
    if form.op == "Squeeze":
        axes = [
            axis for axis in numbers(facts[1].content) or () if -len(sizes) <= axis < len(sizes)
        ]
        return any(isinstance(sizes[axis], int) and sizes[axis] != 1 for axis in axes)
    # The weights of each of these have as many axes as its input must.
    is_layer = form.op in ("LSTM", "GRU", "RNN", "Conv", "ConvTranspose")
    return is_layer and facts[1].shape is not None and len(facts[1].shape) != len(sizes)
