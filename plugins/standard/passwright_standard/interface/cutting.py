"""Cutting a model at named values."""

from collections.abc import Iterable
from typing import Annotated

import onnx_ir as ir

from passwright import Context, Dim, Pass, UsageError, Value
from passwright_standard._common.messages import listed
from passwright_standard.interface.names import dim_name, no_such_value, values_of


class CutGraph(Pass, name="cut_graph", stage="prepare", before=["*"], changes_interface=True):
    """Keep only the part of the main graph between the named values."""

    inputs: Annotated[list[str], "Values that become inputs; others stay if they are needed"] = []
    outputs: Annotated[list[str], "Values that become the outputs; by default they stay"] = []

    def run(self, model: ir.Model, context: Context) -> int:
        if not self.inputs and not self.outputs:
            raise UsageError("cut_graph needs values to cut at; give --inputs or --outputs")
        graph = model.graph
        starts, ends = (_find(names, model, context) for names in (self.inputs, self.outputs))
        ends = ends or list(graph.outputs)
        needed = _needed(ends, set(starts), context)
        for value in starts:
            if value not in needed and not value.is_graph_input():
                raise UsageError(f"cannot cut at {value.name!r}: no output depends on it")
        others = [value for value in graph.inputs if value in needed and value not in starts]
        if starts and (fed := [repr(v.name) for v in others if not v.is_initializer()]):
            context.warn(f"the outputs also depend on {listed(fed)}, kept among the inputs")
        if ([*starts, *others], ends) == (list(graph.inputs), list(graph.outputs)):
            return 0
        before = _describe_ends(graph, starts, ends, context)
        graph.outputs[:] = ends
        graph.inputs[:] = [*(_as_input(value, context) for value in starts), *others]
        if model.ir_version < 4:
            graph.inputs.extend(v for v in graph.initializers.values() if v not in graph.inputs)
        context.refresh()
        for node in list(reversed(graph)):
            context.remove(node)
        for value in list(graph.initializers.values()):
            context.remove(value)
        context.refresh()
        for value, sizes in before.items():
            _keep_what_holds(value, sizes, context)
        return 1


def _find(names: Iterable[str], model: ir.Model, context: Context) -> list[Value]:
    values = values_of(model.graph)
    for name in names:
        if name in values:
            continue
        if any(name in values_of(graph) for graph in context.graphs()):
            raise UsageError(f"cannot cut at {name!r}: it lies inside a subgraph or a function")
        raise no_such_value(name, values, model)
    return [values[name] for name in dict.fromkeys(names)]


def _needed(ends: Iterable[Value], starts: set[Value], context: Context) -> set[Value]:
    needed, pending = set(), list(ends)
    while pending:
        value = pending.pop()
        if value in needed:
            continue
        needed.add(value)
        if value not in starts and (node := value.producer()) is not None:
            inner = (each for graph in context.subgraphs(node) for each in context.nodes(graph))
            pending += (v for reader in (node, *inner) for v in reader.inputs if v is not None)
    return needed


def _describe_ends(
    graph: ir.Graph, starts: list[Value], ends: list[Value], context: Context
) -> dict[Value, tuple[Dim, ...]]:
    """State the types and shapes of new inputs and outputs. Returns the outputs' sizes so far."""
    names: dict[Dim, str | None] = {}  # equal sizes get one name
    for value in graph.inputs:
        for size, declared in zip(context.fact(value).shape or (), value.shape or ()):
            if name := dim_name(declared):
                names[size] = name
    new = [v for v in (*starts, *ends) if not v.is_graph_input()]
    facts = {v: context.fact(v) for v in new if v in starts or not v.is_graph_output()}
    for value, fact in facts.items():
        if fact.dtype is None and value.type is None:
            raise UsageError(f"cannot cut at {value.name!r}: its type is not known")
    for value, (dtype, sizes, _, _) in facts.items():
        value.type = value.type if dtype is None else ir.TensorType(dtype)
        if sizes is not None:
            for axis, size in enumerate(sizes if value in starts else ()):
                names.setdefault(size, f"{value.name}_dim{axis}")
            value.shape = ir.Shape([n if isinstance(n, int) else names.get(n) for n in sizes])
        elif value.shape is None and isinstance(value.type, ir.TensorType):
            context.warn(f"the rank of {value.name!r} is not known, and ONNX's checker wants it")
    return {value: context.fact(value).shape or () for value in new if value not in starts}


def _keep_what_holds(value: Value, before: tuple[Dim, ...], context: Context) -> None:
    """A size may have been fixed only by the part that was cut away."""
    after = context.fact(value).shape or [None] * len(before)
    if value.shape is not None and len(value.shape) == len(before) == len(after):
        lost = [isinstance(old, int) and old != new for old, new in zip(before, after)]
        if any(lost):
            value.shape = ir.Shape([None if gone else dim for dim, gone in zip(value.shape, lost)])


def _as_input(value: Value, context: Context) -> Value:
    graph, name = value.graph, value.name
    assert graph is not None
    if value.is_graph_input():
        return value
    new = Value(name=name, type=value.type, shape=value.shape, doc_string=value.doc_string)
    new.meta.update(value.meta)
    value.meta.clear()
    for node, index in value.uses():
        node.replace_input_with(index, new)
    graph.outputs[:] = [new if each is value else each for each in graph.outputs]
    value.name = context.fresh_name("cut")  # its node may stay, for another of its results
    return new
