"""What a model takes, gives, holds and computes, found without reading its weights."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from passwright._io.unsupported_types import is_map
from passwright._ir import walk
from passwright._rewrite.flops import count_flops
from passwright._run.report import count_operators
from passwright._run.workspace import Workspace
from passwright._shapes import dims
from passwright._shapes.dims import Dim

_HEAVIEST = 10
_TYPICAL_SIZE = 256  # stands for each dynamic size where nodes are ranked


def summary(workspace: Workspace) -> dict[str, Any]:
    model, counts = workspace.model, count_operators(workspace.model)
    tensors = [tensor for tensor, _ in walk.tensor_slots(model)]
    costs = dict(_costs(workspace, model.graph))
    known = {node: cost for node, cost in costs.items() if cost is not None}
    heaviest = sorted(known, key=lambda node: -_typical(known[node]))[:_HEAVIEST]
    return {
        "inputs": [
            described(workspace, v) for v in model.graph.inputs if not workspace.editor.const(v)
        ],
        "outputs": [described(workspace, value) for value in model.graph.outputs],
        "ir_version": model.ir_version,
        "opsets": dict(model.opset_imports),
        "nodes": counts.nodes,
        "operators": counts.operators,
        # Tensors of int64 are shapes and indices.
        "parameters": sum(each.size for each in tensors if each.dtype != ir.DataType.INT64),
        "bytes": sum(each.nbytes for each in tensors if each.dtype != ir.DataType.STRING),
        "flops": _plain(sum(known.values())),
        "uncounted": dict(
            collections.Counter(walk.operator_name(n) for n in costs if n not in known)
        ),
        "heaviest": [{**named(n), "flops": _plain(known[n])} for n in heaviest if known[n] != 0],
    }


def named(node: ir.Node) -> dict[str, str]:
    return {"name": walk.name_of(node), "operator": walk.operator_name(node)}


def described(workspace: Workspace, value: ir.Value) -> dict[str, Any]:
    """The interface keeps the names that it declares for its sizes."""
    fact = workspace.shapes[value]
    shape: list[Any] | None = None if fact.shape is None else list(map(_plain, fact.shape))
    if value.shape is not None and (value.is_graph_input() or value.is_graph_output()):
        shape = [size if isinstance(size, int) else size.value for size in value.shape]
    dtype = fact.dtype or (value.dtype if isinstance(value.type, ir.TensorType) else None)
    kind = _type_name(ir.TensorType(dtype) if dtype else value.type)
    return {"name": value.name, "type": kind, "shape": shape}


def _type_name(kind: ir.TypeProtocol | None) -> str | None:
    if kind is None:
        return None
    if is_map(kind):
        return "map"
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        outer = "sequence" if isinstance(kind, ir.SequenceType) else "optional"
        return f"{outer}({_type_name(kind.elem_type)})"
    if isinstance(kind, ir.TensorType):
        return "string" if kind.dtype == ir.DataType.STRING else kind.dtype.numpy().name
    return str(kind)


def values_named(workspace: Workspace, text: str) -> list[dict[str, Any]]:
    """The values whose name, or whose node's name, holds `text` in either case."""
    wanted, found = text.lower(), []
    for value in (v for graph in walk.graphs(workspace.model) for v in walk.values_of(graph)):
        node = value.producer()
        if value.name and any(
            wanted in (n or "").lower() for n in (value.name, node and node.name)
        ):
            source = (
                walk.operator_name(node)
                if node
                else "weight"
                if value.is_initializer()
                else "input"
            )
            found.append({**described(workspace, value), "source": source})
    return found


def unsupported(workspace: Workspace) -> list[dict[str, str]]:
    with workspace.activated():
        reasons = {node: workspace.legality.objection(node) for node in walk.nodes(workspace.model)}
    return [{**named(node), "reason": reason} for node, reason in reasons.items() if reason]


def _costs(workspace: Workspace, graph: ir.Graph) -> Iterator[tuple[ir.Node, Dim | None]]:
    """Of an If, the nodes of the heavier branch count."""
    for node in graph:
        if walk.operator_name(node) == "If":
            branches = [list(_costs(workspace, branch)) for branch in walk.subgraphs(node)]
            yield from max(branches, key=lambda b: sum(_typical(c or 0) for _, c in b), default=[])
        else:
            yield node, count_flops(workspace, node)


def _typical(cost: Dim) -> int:
    return dims.evaluate(cost, dict.fromkeys(dims.symbols_in(cost), _TYPICAL_SIZE)) or 0


def _plain(size: Dim) -> int | str:
    return size if isinstance(size, int) else str(size).replace("+ -", "- ")
