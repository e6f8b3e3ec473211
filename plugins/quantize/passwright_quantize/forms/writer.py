"""New nodes for a model or for a copy of it, or for a small model that holds just one layer."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright_quantize.layers import Array
from passwright_quantize.operators import DOMAIN

_SHARED_BYTES = 4096  # equal constants up to this size are stored once
_AXES_AS_INPUT = {"ReduceMax": 18, "ReduceSumSquare": 18}  # since which opset

Operand = ir.Value | Array | np.generic | None


class Writer:
    """Operands are arrays, its own results, or values whose namesakes the model has.

    Constants go straight into the main graph. Nodes wait until `take` hands them over.
    """

    def __init__(self, model: ir.Model) -> None:
        self.model, self.graph = model, model.graph
        self.values = {value.name: value for value in _values_of(self.graph)}
        self.dequantized: dict[str | None, ir.Value] = {}  # by the float value that each stands for
        self._taken = {value.name for graph in model.graphs() for value in _values_of(graph)}
        self._counter = itertools.count()
        self._nodes: list[ir.Node] = []
        self._shared: dict[tuple[Any, ...], ir.Value] = {}

    def take(self) -> list[ir.Node]:
        nodes, self._nodes = self._nodes, []
        return nodes

    def fresh(self, stem: str) -> str:
        names = (f"quantize/{stem}_{number}" for number in self._counter)
        return next(name for name in names if name not in self._taken)

    def input(self, dtype: ir.DataType, shape: Sequence[int], name: str | None = None) -> ir.Value:
        name = name or self.fresh("input")
        value = self.values[name] = ir.val(name, dtype, list(shape))
        self.graph.inputs.append(value)
        return value

    def outputs(self, values: Iterable[ir.Value]) -> None:
        """Append the waiting nodes to the graph, and make `values` its only outputs."""
        self.graph.extend(self.take())
        self.graph.outputs[:] = list(values)
        remove_unused(self.graph, reversed(self.graph))

    def value(self, operand: ir.Value | Array | np.generic) -> ir.Value:
        if not isinstance(operand, ir.Value):
            return self._constant(np.asarray(operand))
        if operand.name not in self.values:
            producer = operand.producer()
            if producer is None:
                self._store(operand.name, operand.const_value)
            else:  # computed from constants, as a transposed weight is
                self.values[operand.name] = self.copy(producer)
        return self.values[operand.name]

    def op(self, op_type: str, *operands: Operand, **attrs: Any) -> ir.Value:
        return self._node("", op_type, operands, _attributes(attrs)).outputs[0]

    def contrib(self, op_type: str, *operands: Operand, **attrs: Any) -> ir.Value:
        """One of ONNX Runtime's own operators."""
        return self._node(DOMAIN, op_type, operands, _attributes(attrs)).outputs[0]

    def copy(self, node: ir.Node, *operands: Operand) -> ir.Value:
        """`node`, on its own inputs or on these."""
        attributes = list(node.attributes.values())
        return self._node(node.domain, node.op_type, operands or node.inputs, attributes).outputs[0]

    def split(self, x: ir.Value, sizes: Sequence[int]) -> Sequence[ir.Value]:
        operands: list[Operand] = [x, np.array(sizes, np.int64)]
        return self._node("", "Split", operands, _attributes({"axis": -1}), len(sizes)).outputs

    def reduce_rows(self, op_type: str, x: ir.Value) -> ir.Value:
        if self.model.opset_imports[""] >= _AXES_AS_INPUT[op_type]:
            return self.op(op_type, x, np.array([-1], np.int64))
        return self.op(op_type, x, axes=[-1])

    def _node(
        self,
        domain: str,
        op_type: str,
        operands: Sequence[Operand],
        attributes: Sequence[ir.Attr],
        count: int = 1,
    ) -> ir.Node:
        inputs = [None if each is None else self.value(each) for each in operands]
        while inputs and inputs[-1] is None:
            inputs.pop()
        outputs = [ir.Value(name=self.fresh(op_type)) for _ in range(count)]
        self.values |= {value.name: value for value in outputs}
        self.model.opset_imports.setdefault(domain, 1)
        name = outputs[0].name
        self._nodes.append(ir.Node(domain, op_type, inputs, attributes, outputs=outputs, name=name))
        return self._nodes[-1]

    def _constant(self, array: Array) -> ir.Value:
        is_small = array.nbytes <= _SHARED_BYTES
        key = (array.dtype.str, array.shape, array.tobytes()) if is_small else ()
        if key in self._shared:
            return self._shared[key]
        value = self._store(self.fresh("constant"), ir.Tensor(np.asarray(array, order="C")))
        if is_small:
            self._shared[key] = value
        return value

    def _store(self, name: str | None, tensor: ir.TensorProtocol | None) -> ir.Value:
        assert tensor is not None, f"{name} is neither an input nor a constant"
        value = ir.Value(name=name, const_value=tensor)
        value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
        self.graph.register_initializer(value)
        self.values[name] = value
        return value


def empty_like(model: ir.Model) -> ir.Model:
    graph = ir.Graph([], [], nodes=[], opset_imports=dict(model.opset_imports), name="layer")
    return ir.Model(graph, ir_version=model.ir_version)


def remove_unused(graph: ir.Graph, nodes: Iterable[ir.Node]) -> None:
    """Remove those of `nodes` that nothing needs, and then what only they needed."""
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if node.graph is not graph or any(map(_is_needed, node.outputs)):
            continue
        inputs = list(dict.fromkeys(value for value in node.inputs if value))
        graph.remove(node, safe=True)
        for value in inputs:
            if producer := value.producer():
                pending.append(producer)
            elif value.is_initializer() and not _is_needed(value):
                del graph.initializers[value.name or ""]


def _is_needed(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output() or value.is_graph_input()


def _attributes(attrs: dict[str, Any]) -> Sequence[ir.Attr]:
    return ir.convenience.convert_attributes(attrs)


def _values_of(graph: ir.Graph) -> list[ir.Value]:
    results = (value for node in graph for value in node.outputs)
    return [*graph.inputs, *graph.initializers.values(), *results]
