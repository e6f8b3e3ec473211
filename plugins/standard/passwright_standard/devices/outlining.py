"""Moving groups of nodes out of a graph, and into functions that it calls."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from passwright import Context, Value
from passwright_standard._common.partitions import PARTITION_DOMAIN
from passwright_standard.devices.dataflow import boundary_of
from passwright_standard.devices.grouping import Group
from passwright_standard.opset.ir_version import require_ir_version

_IR_WITH_TYPED_FUNCTIONS = 10


def outline(
    model: ir.Model, context: Context, groups: Mapping[ir.Graph, Sequence[Group]], stem: str
) -> None:
    """Make a function of each group. Weights stay where they are, and the calls pass them in."""
    # The analysis does not follow these edits, so it is asked before the first of them.
    names = _free_names(model, stem)
    parts = {
        graph: [_Part(context, next(names), group) for group in found]
        for graph, found in groups.items()
    }
    results: dict[Value, Value] = {}
    for graph, found in parts.items():
        for part in found:
            graph.insert_before(part.nodes[0], part.call)
            results |= part.results
        graph.outputs[:] = [results.get(value, value) for value in graph.outputs]
        graph.remove([node for part in found for node in part.nodes])
        for part in found:
            function = part.function(model.opset_imports)
            model.functions[function.identifier()] = function
    _redirect(context.nodes(model.graph), results)
    model.graph.sort()
    model.opset_imports[PARTITION_DOMAIN] = 1
    require_ir_version(model, _IR_WITH_TYPED_FUNCTIONS)
    context.refresh()


class _Part:
    """One group, with the call that is to take its place. Values keep their names on both sides."""

    def __init__(self, context: Context, name: str, nodes: Group) -> None:
        inputs, outputs = boundary_of(context, nodes)
        self.nodes = nodes
        self.results = {value: _stand_in(context, value) for value in outputs}
        self.call = ir.Node(
            PARTITION_DOMAIN, name, inputs, outputs=list(self.results.values()), name=name
        )
        self._parameters = {value: _typed(context, value) for value in inputs}
        self._types = {v: _typed(context, v) for node in nodes for v in node.outputs if v.name}

    def function(self, imports: Mapping[str, int]) -> ir.Function:
        """The function, once its nodes have left their graph."""
        _redirect(self.nodes, self._parameters)
        for value, typed in self._types.items():
            value.type, value.shape = typed.type, typed.shape
        domains = {node.domain for node in self.nodes}
        body = ir.Graph(
            list(self._parameters.values()),
            list(self.results),
            nodes=self.nodes,
            opset_imports={name: imports[name] for name in sorted(domains)},
        )
        return ir.Function(PARTITION_DOMAIN, self.call.op_type, graph=body, attributes=[])


def _typed(context: Context, value: Value) -> Value:
    """A new value of the same name, with the type and the fixed sizes that this one has."""
    fact = context.fact(value)
    sizes = fact.shape and [size if isinstance(size, int) else None for size in fact.shape]
    return Value(
        name=value.name,
        type=value.type if fact.dtype is None else ir.TensorType(fact.dtype),
        shape=None if sizes is None else ir.Shape(sizes),
    )


def _stand_in(context: Context, value: Value) -> Value:
    """The result of a call that takes over from `value`, perhaps as part of the interface."""
    new = _typed(context, value)
    if value.is_graph_output():
        new.type, new.shape = value.type, value.shape
    new.doc_string = value.doc_string
    new.metadata_props.update(value.metadata_props)
    new.meta.update(value.meta)
    return new


def _redirect(nodes: Iterable[ir.Node], replacements: Mapping[Value, Value]) -> None:
    for node in nodes:
        for index, value in enumerate(node.inputs):
            if value is not None and value in replacements:
                node.replace_input_with(index, replacements[value])


def _free_names(model: ir.Model, stem: str) -> Iterator[str]:
    names = (f"{stem}_{number}" for number in itertools.count())
    return (name for name in names if (PARTITION_DOMAIN, name, "") not in model.functions)
