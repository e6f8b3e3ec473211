"""A graph as text that depends on no inner name, node order, or way of storing a constant."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.editor import Editor


def listing(model: ir.Model) -> str:
    editor = Editor(model)
    labels: dict[ir.Value, str] = {
        v: v.name or "" for v in model.graph.inputs if not editor.const(v)
    }
    lines: list[str] = []
    done: set[ir.Node] = set()

    def rounded(data: Any) -> str:
        if isinstance(data, ir.Graph):
            labels.update({value: f"in{len(labels) + i}" for i, value in enumerate(data.inputs)})
            return f"graph({', '.join(map(label, data.outputs))})"
        if isinstance(data, ir.TensorProtocol):
            return f"{data.dtype.name}{data.shape}{rounded(data.numpy().reshape(-1).tolist())}"
        if isinstance(data, list | tuple):
            return f"[{', '.join(map(rounded, data))}]"
        return f"{np.float32(data) + 0:.4g}" if isinstance(data, float) else repr(data)

    def show(node: ir.Node) -> None:
        done.add(node)
        inputs = ", ".join(map(label, node.inputs))
        attrs = ", ".join(f"{n}={rounded(a.value)}" for n, a in sorted(node.attributes.items()))
        labels.update({value: f"v{len(labels) + i}" for i, value in enumerate(node.outputs)})
        results = ", ".join(labels[value] for value in node.outputs)
        lines.append(f"  {results} = {walk.operator_name(node)}<{attrs}>({inputs})")

    def label(value: ir.Value | None) -> str:
        if value is None:
            return '""'
        if value not in labels and (const := editor.const(value)):
            return rounded(const.tensor)
        if value not in labels and (producer := value.producer()) is not None:
            show(producer)
        return labels.get(value, value.name or "")

    for value in model.graph.outputs:
        lines.append(f"  {value.name} is {label(value)}")
    for node in model.graph:
        if node not in done and node.op_type != "Constant":
            show(node)
    return "\n".join(lines)
