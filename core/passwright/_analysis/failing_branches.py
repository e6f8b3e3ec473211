"""Branches that a model which runs without error cannot take."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.canonical_ops import REDUCTIONS, CanonicalOp, CanonicalOps
from passwright._ir.traits import Trait, operators_with
from passwright._shapes import onnx_inference
from passwright._shapes.dims import Dim, at_least
from passwright._shapes.facts import numbers
from passwright._shapes.inference import Shapes
from passwright._shapes.rule_context import RuleContext

_LOOKAHEAD = 64  # nodes after an If, which bounds the cost for each If
_ELEMENTWISE = frozenset(operators_with(Trait.ELEMENTWISE))
_BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "Where"}
    | {"And", "Or", "Xor", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
)
# onnxruntime's kernels for these fail on whatever shapes ONNX's inference rejects. Others, such as
# Range, take a vector of one element for a scalar.
_STRICT_KERNELS = _ELEMENTWISE | frozenset(
    {"Concat", "Split", "Slice", "Pad", "Tile", "Expand", "Flatten", "Unsqueeze", "Reshape"}
    | {"Gather", "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth", "Trilu", "TopK"}
    | {"MatMul", "MatMulInteger", "Gemm", "Einsum", "Conv", "ConvTranspose", "Resize", "Det"}
    | {"MaxPool", "AveragePool", "LpPool", "BatchNormalization", "LayerNormalization"}
    | {"Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", *REDUCTIONS}
)


def rules_out(shapes: Shapes, forms: CanonicalOps, node: ir.Node, branch: ir.Graph) -> bool:
    """Whether a node in or after `branch` is sure to fail if the If `node` takes it."""
    if any(must_fail(shapes, forms, inner) for inner in branch):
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
            if must_fail(shapes, forms, later):
                return True
    return False


def _named_axes(shapes: Shapes, form: CanonicalOp, sizes: Sequence[Dim]) -> Sequence[int]:
    """The axes of its first input that a node must find."""
    # onnxruntime overlooks the axis of a Softmax of nothing, and of a reduction of a scalar.
    if form.op == "Softmax" and not all(at_least(size, 1) for size in sizes):
        return ()
    if form.op == "Concat" and not all(at_least(size, 1) for size in sizes):
        return ()  # it skips an empty operand
    if form.op in (*REDUCTIONS, "ArgMax") and not sizes:
        return ()
    if form.op in ("Gather", "Concat", "Split", "Softmax", "ArgMax") and "axis" in form.given:
        return [form.attr("axis")]
    index = 3 if form.op == "Slice" else 1 if form.op in (*REDUCTIONS, "Squeeze") else None
    axes = form.inputs[index] if index and index < len(form.inputs) else None
    return () if axes is None else numbers(shapes[axes].content) or ()


def seems_to_fail(shapes: Shapes, forms: CanonicalOps, node: ir.Node) -> bool:
    """Whether it must fail, or ONNX's inference rejects it. This explains an error, and no more."""
    form = forms.of(node)
    return form is not None and (must_fail(shapes, forms, node) or _onnx_rejects(shapes, form))


def _onnx_rejects(shapes: Shapes, form: CanonicalOp) -> bool:
    if form.op not in _STRICT_KERNELS or not form.inputs:
        return False
    facts = [None if value is None else shapes[value] for value in form.inputs]
    if any(fact and fact.dtype == ir.DataType.INT32 for fact in facts[1:]):
        return False  # ONNX reads some settings, such as Pad's axes, only as int64
    operands = facts if form.op == "Concat" else facts[:1]
    # Kernels overlook much for a scalar or an empty tensor, which they do not have to compute.
    if form.op not in _ELEMENTWISE and not all(
        fact and fact.shape and all(at_least(size, 1) for size in fact.shape) for fact in operands
    ):
        return False
    context = RuleContext(form, facts, shapes.const, lambda size, least: None)
    return onnx_inference.rejects_shapes(context)


def _cannot_broadcast(first: Sequence[Dim], second: Sequence[Dim]) -> bool:
    pairs = filter(None, map(numbers, zip(first[::-1], second[::-1])))
    return any(a != b and min(a, b) > 1 for a, b in pairs)


def _cannot_join(first: Sequence[Dim], second: Sequence[Dim], axis: int) -> bool:
    others = [pair for i, pair in enumerate(zip(first, second)) if axis not in (i, i - len(first))]
    return len(first) != len(second) or any(a != b for a, b in filter(None, map(numbers, others)))


def must_fail(shapes: Shapes, forms: CanonicalOps, node: ir.Node) -> bool:
    """Whether one of the reasons listed here proves that the node cannot run on its inputs."""
    form = forms.of(node)
    if form is None or not form.inputs or form.inputs[0] is None:
        return False
    facts = [shapes[value] for value in form.inputs if value is not None]
    if (sizes := facts[0].shape) is None:
        return False
    operands = [fact.shape for fact in facts if fact.shape is not None]
    if form.op in _BROADCASTING:
        return any(_cannot_broadcast(*pair) for pair in itertools.combinations(set(operands), 2))
    if form.op in ("MaxPool", "AveragePool") and (window := form.attr("kernel_shape")):
        return len(sizes) != len(window) + 2
    if form.op == "Transpose":
        return len(form.attr("perm") or sizes) != len(sizes)
    if any(not -len(sizes) <= axis < len(sizes) for axis in _named_axes(shapes, form, sizes)):
        return True
    if len(facts) < 2:
        return False
    other = facts[1].shape
    if form.op == "MatMul" and sizes and other:
        depths = numbers((sizes[-1], other[-min(2, len(other))]))
        return depths is not None and depths[0] != depths[1]
    if form.op == "Concat" and sizes and "axis" in form.given:
        filled = [each for each in operands if all(at_least(size, 1) for size in each)]
        return any(_cannot_join(filled[0], each, form.attr("axis")) for each in filled[1:])
    if form.op == "Reshape":
        static, target = numbers(sizes), numbers(facts[1].content)
        if not static or not target or 0 in static + target:
            return False
        total, given = math.prod(static), abs(math.prod(target))
        return bool(total % given) if -1 in target else total != given
    if form.op == "Squeeze":
        axes = _named_axes(shapes, form, sizes)
        return any(isinstance(sizes[axis], int) and sizes[axis] != 1 for axis in axes)
    # The weights of each of these have as many axes as its input must.
    is_layer = form.op in ("LSTM", "GRU", "RNN", "Conv", "ConvTranspose")
    return is_layer and facts[1].shape is not None and len(facts[1].shape) != len(sizes)
