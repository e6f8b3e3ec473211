"""How much arithmetic a node does. A multiply-add counts as two operations."""

from __future__ import annotations

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.traits import Trait
from passwright._rewrite.builder import Builder
from passwright._rewrite.replacement import Replacement
from passwright._run.workspace import Workspace
from passwright._shapes import dims
from passwright._shapes.dims import Dim, Undecided
from passwright._support.errors import Refusal

_WEIGHTS_AT = {"QLinearConv": 3, "QLinearMatMul": 3}  # for the others, at 1
_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv")
_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul")
_POOLS = ("MaxPool", "AveragePool", "LpPool")
_FREE = ("Constant", "ConstantOfShape", "Shape", "Size", "Pad", "Range")


class _Unknown(Exception):
    pass


def count_flops(workspace: Workspace, node: ir.Node) -> Dim | None:
    """Layers are counted exactly, and any other operator as one operation for each element."""
    try:
        return _Counter(workspace, walk.graph_of(node)).count(node)
    except (_Unknown, Refusal, Undecided, IndexError):
        return None


class _Counter:
    def __init__(self, workspace: Workspace, graph: ir.Graph) -> None:
        self._workspace, self._graph = workspace, graph

    def count(self, node: ir.Node) -> Dim:
        workspace = self._workspace
        form = workspace.forms.of(node, self._graph)
        if form is None or walk.subgraphs(node):
            raise _Unknown
        function = workspace.model.functions.get(node.op_identifier())
        if function is not None or workspace.operator(node, form.opset):
            return self._of_body(node, function)
        if form.op in _FREE or Trait.MOVES_DATA in workspace.traits(node):
            return 0
        if node.domain:
            raise _Unknown
        return self._of_standard(form)

    def _of_body(self, node: ir.Node, function: ir.Function | None) -> Dim:
        scratch = Replacement(self._workspace, self._graph, fold_weights=False)
        try:
            with self._workspace.activated():
                self._workspace.shapes  # noqa: B018  (the copies are inferred only once it exists)
                Builder(scratch).inline(node, function)
            return sum(map(self.count, scratch.nodes))
        finally:
            scratch.discard()

    def _shape(self, value: ir.Value | None) -> tuple[Dim, ...]:
        shape = None if value is None else self._workspace.shapes[value].shape
        if shape is None:
            raise _Unknown
        return shape

    def _of_standard(self, form: CanonicalOp) -> Dim:
        op, inputs = form.op, form.inputs
        if op in ("LSTM", "GRU", "RNN"):
            steps = dims.product(self._shape(inputs[0])[:2])
            return 2 * steps * sum(dims.product(self._shape(each)) for each in inputs[1:3])
        if op == "ConvTranspose":
            return 2 * self._size(inputs[0]) * dims.product(self._shape(inputs[1])[1:])
        if Trait.REDUCES in self._workspace.traits(form.node) or op.startswith("Global"):
            return self._size(inputs[0])
        elements = self._size(form.node.outputs[0])
        if op in _CONVOLUTIONS:
            return 2 * elements * dims.product(self._shape(inputs[_WEIGHTS_AT.get(op, 1)])[1:])
        if op in _PRODUCTS:
            return 2 * elements * self._shape(inputs[0])[-1]
        if op == "Gemm":
            return 2 * elements * self._shape(inputs[0])[-2:][0 if form.attr("transA") else -1]
        if op == "Attention":
            keys = self._shape(inputs[1])[-2]
            return 2 * keys * (elements + self._size(inputs[0]))
        if op == "Einsum" and len(inputs) == 2:
            return 2 * self._of_einsum(form)
        return elements * dims.product(form.attr("kernel_shape")) if op in _POOLS else elements

    def _size(self, value: ir.Value | None) -> Dim:
        return dims.product(self._shape(value))

    def _of_einsum(self, form: CanonicalOp) -> Dim:
        terms = form.attr("equation").replace(" ", "").partition("->")[0].split(",")
        if any("." in term for term in terms):
            raise _Unknown
        sizes = {
            letter: size
            for term, value in zip(terms, form.inputs)
            for letter, size in zip(term, self._shape(value))
            if size != 1
        }
        return dims.product(sizes.values())
