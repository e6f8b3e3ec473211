"""Putting a partition back in the place of its compiled nodes, where a runtime cannot run those."""

from __future__ import annotations

import collections

import onnx_ir as ir

from passwright._ir import walk
from passwright._run.legality import COMPILED_FROM
from passwright._runtime.backend import Backend
from passwright._runtime.runtime import Unsupported


def uncompile(model: ir.Model, backend: Backend) -> None:
    compiled: dict[int, list[ir.Node]] = collections.defaultdict(list)
    for node in walk.nodes(model) if model.opset_imports.keys() - {""} else ():
        if node.meta.get(COMPILED_FROM) is not None:
            compiled[id(node.meta[COMPILED_FROM])].append(node)
    for nodes in compiled.values():
        if not all(backend.has_kernel(node.domain, node.op_type) for node in nodes if node.domain):
            _restore(model, nodes, nodes[0].meta[COMPILED_FROM].graph.clone())


def _restore(model: ir.Model, nodes: list[ir.Node], partition: ir.Graph) -> None:
    graph = walk.graph_of(nodes[0])
    outer = {
        value.name: value for node in nodes for value in (*node.inputs, *node.outputs) if value
    }
    inputs, outputs, body = list(partition.inputs), list(partition.outputs), list(partition)
    if lost := next((v.name for v in (*inputs, *outputs) if v.name not in outer), None):
        raise Unsupported(f"the compiled nodes of {partition.name} do not use {lost!r}")
    partition.outputs.clear()
    partition.remove(body)
    for weight in list(partition.initializers.values()):
        del partition.initializers[weight.name or ""]
        weight.name = f"{partition.name}/{weight.name}"
        graph.register_initializer(weight)
    graph.insert_before(nodes[0], body)
    for value in inputs:
        value.replace_all_uses_with(outer[value.name])
    for value in outputs:
        outer[value.name].replace_all_uses_with(value, replace_graph_outputs=True)
    graph.remove(nodes, safe=True)
    model.opset_imports.update({**partition.opset_imports, **model.opset_imports})
