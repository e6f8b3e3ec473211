"""Cutting a model at named values."""

from collections.abc import Collection, Iterable
from typing import Annotated

import onnx_ir as ir

from passwright import Context, Dim, Pass, UsageError, Value, some_of
from passwright_standard.interface.declared_shapes import (
    CUT_AT_UNKNOWN_RANK,
    declare,
    drop_doubtful_sizes,
)
from passwright_standard.interface.names import no_such_value, shared_dim_names, values_of


class CutGraph(Pass, name="cut_graph", stage="prepare", before=["*"], changes_interface=True):
    """Keep only the part of the main graph between the named values."""

    inputs: Annotated[list[str], "Values that become inputs; others stay if they are needed"] = []
    outputs: Annotated[list[str], "Values that become the outputs; by default they stay"] = []

    def run(self, model: ir.Model, context: Context) -> int:
        if not self.inputs and not self.outputs:
            raise UsageError("cut_graph needs values to cut at; give --inputs or --outputs")
        graph = model.graph
        starts = _find(self.inputs, model, context)
        ends = _find(self.outputs, model, context) or list(graph.outputs)
        others = _other_inputs(graph, starts, ends, context)
        keeps_inputs = not starts or [*starts, *others] == list(graph.inputs)
        if keeps_inputs and ends == list(graph.outputs):
            return 0
        drop_doubtful_sizes(graph, context)
        new_ends = [value for value in ends if not value.is_graph_input() and value not in starts]
        sizes_before = {value: context.fact(value).shape or () for value in new_ends}
        _declare_interface(graph, starts, new_ends, context)
        graph.outputs[:] = ends
        graph.inputs[:] = [*(_as_input(value, context) for value in starts), *others]
        if model.ir_version < 4:  # which lists every initializer as an input
            graph.inputs.extend(v for v in graph.initializers.values() if v not in graph.inputs)
        _remove_unused(graph, context)
        for value, sizes in sizes_before.items():
            _drop_lost_sizes(value, sizes, context)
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


def _other_inputs(
    graph: ir.Graph, starts: list[Value], ends: list[Value], context: Context
) -> list[Value]:
    """The present inputs that the part between `starts` and `ends` still needs."""
    needed = _needed(ends, set(starts), context)
    for value in starts:
        if value not in needed and not value.is_graph_input():
            raise UsageError(f"cannot cut at {value.name!r}: no output depends on it")
    others = [value for value in graph.inputs if value in needed and value not in starts]
    if starts and (fed := [repr(value.name) for value in others if not value.is_initializer()]):
        context.warn(f"the outputs also depend on {some_of(fed)}, kept among the inputs")
    return others


def _needed(ends: Iterable[Value], starts: Collection[Value], context: Context) -> set[Value]:
    needed, pending = set(), list(ends)
    while pending:
        value = pending.pop()
        if value in needed:
            continue
        needed.add(value)
        if value not in starts and (node := value.producer()) is not None:
            inner = (each for graph in context.subgraphs(node) for each in context.nodes(graph))
            pending += (v for user in (node, *inner) for v in user.inputs if v is not None)
    return needed


def _declare_interface(
    graph: ir.Graph, starts: list[Value], ends: list[Value], context: Context
) -> None:
    """Declare the types and shapes of the new inputs and outputs. Equal sizes get one name."""
    names = shared_dim_names(graph, context)
    new_inputs = [value for value in starts if not value.is_graph_input()]
    new_outputs = [value for value in ends if not value.is_graph_output()]
    facts = {value: context.fact(value) for value in (*new_inputs, *new_outputs)}
    for value, fact in facts.items():
        if fact.dtype is None and value.type is None:
            raise UsageError(f"cannot cut at {value.name!r}: its type is not known")
    for value in new_inputs:
        for axis, size in enumerate(facts[value].shape or ()):
            names.setdefault(size, f"{value.name}_dim{axis}")
    for value, fact in facts.items():
        if fact.dtype is not None:
            value.type = ir.TensorType(fact.dtype)
        if fact.shape is not None:
            declare(value, [n if isinstance(n, int) else names.get(n) for n in fact.shape])
        elif value.shape is None and isinstance(value.type, ir.TensorType):
            context.graph_attrs.setdefault(CUT_AT_UNKNOWN_RANK, []).append(value.name)


def _as_input(value: Value, context: Context) -> Value:
    graph = value.graph
    assert graph is not None
    if value.is_graph_input():
        return value
    new = Value(name=value.name, type=value.type, shape=value.shape, doc_string=value.doc_string)
    new.meta.update(value.meta)
    value.meta.clear()
    for node, index in value.uses():
        node.replace_input_with(index, new)
    graph.outputs[:] = [new if each is value else each for each in graph.outputs]
    value.name = context.fresh_name("cut")  # its node may stay, for another of its results
    return new


def _remove_unused(graph: ir.Graph, context: Context) -> None:
    context.refresh()
    for node in list(reversed(graph)):
        context.remove(node)
    for value in list(graph.initializers.values()):
        context.remove(value)
    context.refresh()


def _drop_lost_sizes(value: Value, before: tuple[Dim, ...], context: Context) -> None:
    """A size may have been fixed only by the part that was cut away."""
    after = context.fact(value).shape or [None] * len(before)
    if value.shape is not None and len(value.shape) == len(before) == len(after):
        is_lost = [isinstance(old, int) and old != new for old, new in zip(before, after)]
        declare(value, [None if lost else dim for dim, lost in zip(value.shape, is_lost)])
