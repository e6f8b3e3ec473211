"""The names by which users pick values and dimensions."""

from collections.abc import Iterable

import onnx_ir as ir

from passwright import UsageError, Value
from passwright_standard._common.messages import nearest


def values_of(graph: ir.Graph) -> dict[str, Value]:
    results = (value for node in graph for value in node.outputs)
    return {v.name: v for v in (*graph.inputs, *graph.initializers.values(), *results) if v.name}


def dim_name(dim: int | ir.SymbolicDim) -> str | None:
    """The name of a dynamic dimension, unless it only says that the size is unknown."""
    return None if isinstance(dim, int) or dim.value in ("", "?", "-1") else dim.value


def no_such_value(name: str, known: Iterable[str], model: ir.Model) -> UsageError:
    node = next((node for node in model.graph if node.name == name), None)
    hint = f"; that is a node, whose result is {node.outputs[0].name!r}" if node else ""
    return UsageError(f"the model has no value {name!r}{hint or nearest(name, known)}")
