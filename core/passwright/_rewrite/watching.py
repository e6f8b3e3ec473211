"""Making inner values into outputs, even those inside If, Loop and Scan.

Such a value may exist any number of times in a run, and in several shapes. So it leaves its graph
as two vectors, to which each occurrence is appended: its elements, and its rank and sizes.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._rewrite.builder import Builder
from passwright._run.workspace import Workspace

_INT64 = ir.DataType.INT64


@dataclasses.dataclass(frozen=True)
class Watch:
    """The outputs that hold one value."""

    name: str
    sizes: str | None = None  # only for a value inside a subgraph

    @property
    def outputs(self) -> list[str]:
        return [self.name] if self.sizes is None else [self.name, self.sizes]

    def read(self, outputs: Mapping[str, Any]) -> Any:
        if self.sizes is None:
            return outputs[self.name]
        sizes, arrays, start = iter(outputs[self.sizes].tolist()), [], 0
        for rank in sizes:
            shape = [next(sizes) for _ in range(rank)]
            arrays.append(outputs[self.name][start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        return arrays


@dataclasses.dataclass
class Carrier:
    """`successors` learns of the nodes and values that it has to replace."""

    workspace: Workspace
    at_end: Callable[[ir.Graph], contextlib.AbstractContextManager[Builder]]
    successors: MutableMapping[Any, Any]
    owners: dict[ir.Graph, ir.Node] = dataclasses.field(default_factory=dict)

    def watch(self, value: ir.Value, name: str) -> Watch:
        main = self.workspace.model.graph
        graph = value.graph
        if graph is main or (graph is None and value.const_value is not None):
            return Watch(self._add_output(main, value, name=name))
        if graph is None or (dtype := self.workspace.shapes[value].dtype) is None:
            raise ValueError(f"{value.name!r} is no tensor of a known type in this model")
        with self.at_end(graph) as op:
            shape = op.Shape(value)
            elements, sizes = op.Reshape(value, [-1]), op.Concat(op.Shape(shape), shape, axis=0)
        return Watch(
            self._add_output(main, self._carried(graph, elements, dtype), dtype, name),
            self._add_output(main, self._carried(graph, sizes, _INT64), _INT64, f"{name}_sizes"),
        )

    def _carried(self, graph: ir.Graph, vector: ir.Value, dtype: ir.DataType) -> ir.Value:
        main = self.workspace.model.graph
        ways = {"If": self._out_of_if, "Loop": self._out_of_loop, "Scan": self._out_of_scan}
        while graph is not main:
            if graph not in self.owners or self.owners[graph].graph is None:
                self.owners |= {g: n for n in walk.nodes_under(main) for g in walk.subgraphs(n)}
            owner = self.owners.get(graph)
            if owner is None or walk.operator_name(owner) not in ways:
                raise ValueError("only values of the main graph, If, Loop and Scan can be watched")
            outer = walk.graph_of(owner)
            graph, vector = outer, ways[owner.op_type](owner, graph, vector, dtype)
        return vector

    def _out_of_if(
        self, node: ir.Node, graph: ir.Graph, vector: ir.Value, dtype: ir.DataType
    ) -> ir.Value:
        for branch in walk.subgraphs(node):
            self._add_output(branch, vector if branch is graph else _empty(dtype), dtype)
        return self._new_result(node, dtype)

    def _out_of_scan(
        self, node: ir.Node, body: ir.Graph, vector: ir.Value, dtype: ir.DataType
    ) -> ir.Value:
        self._add_output(body, vector, dtype)
        for name in node.attributes.keys() & {"scan_output_axes", "scan_output_directions"}:
            node.attributes[name] = ir.AttrInt64s(name, [*node.attributes[name].value, 0])
        with self.at_end(walk.graph_of(node)) as op:
            flat: ir.Value = op.Reshape(self._new_result(node, dtype), [-1])
        return flat

    def _out_of_loop(
        self, node: ir.Node, body: ir.Graph, vector: ir.Value, dtype: ir.DataType
    ) -> ir.Value:
        """As one more carried value, since a scan output must have one shape throughout."""
        editor, place = self.workspace.editor, len(body.inputs) - 2
        body.inputs.append(so_far := ir.val(editor.value_names.fresh("so_far"), dtype, [None]))
        with self.at_end(body) as op:
            longer = op.Concat(so_far, vector, axis=0)
        self._add_output(body, longer, dtype)
        body.outputs.insert(1 + place, body.outputs.pop())
        inputs = [*node.inputs, *[None] * (2 - len(node.inputs)), _empty(dtype)]
        # onnx-ir cannot put a result between those of a node.
        loop = ir.Node("", "Loop", inputs, node.attributes, num_outputs=len(node.outputs) + 1)
        editor.insert(node, [loop])
        results = list(loop.outputs)
        collected = results.pop(place)
        self.successors[node] = loop
        for old, new in zip(node.outputs, results):
            self.successors[old] = editor.replace(old, new, inherit=True)
        node.attributes.clear()
        editor.remove(node)
        return collected

    def _new_result(self, node: ir.Node, dtype: ir.DataType) -> ir.Value:
        node.resize_outputs(len(node.outputs) + 1)
        result = node.outputs[-1]
        result.name, result.dtype = self.workspace.editor.value_names.fresh("carried"), dtype
        return result

    def _add_output(
        self,
        graph: ir.Graph,
        value: ir.Value,
        dtype: ir.DataType | None = None,
        name: str = "carried",
    ) -> str:
        editor, output = self.workspace.editor, ir.Value()
        output.name = name = editor.value_names.fresh(name)
        output.type = None if dtype is None else ir.TensorType(dtype)
        editor.insert(graph, [ir.Node("", "Identity", [value], outputs=[output])])
        graph.outputs.append(output)
        return name


def _empty(dtype: ir.DataType) -> ir.Value:
    return ir.Value(const_value=ir.Tensor(np.zeros(0, dtype.numpy()), dtype))
