"""The pass that hands each partition to the target's compiler."""

from collections.abc import Sequence

import onnx_ir as ir

from passwright import Context, Pass, UsageError, Value
from passwright_standard._common.partitions import PARTITION_DOMAIN, is_partition_of

# In a node's `meta`. A runtime that cannot run the node is given that model's nodes instead.
_COMPILED_FROM = "passwright.compiled_from"


class CompilePartitions(Pass, name="compile_partitions", stage="finish", after=["*"]):
    """Replace each partition by the nodes that the target's `compile` returns for it."""

    def run(self, model: ir.Model, context: Context) -> int:
        compile_partition, device = context.target.compile, context.target.device
        calls = [node for node in context.nodes(model.graph) if is_partition_of(node, device)]
        if compile_partition is None or not calls:
            return 0
        arguments = dict.fromkeys(value for call in calls for value in call.inputs if value)
        parts = {call: _as_model(model, context, call) for call in calls}
        for number, (call, part) in enumerate(parts.items(), 1):
            context.progress(f"compiling partition {number} of {len(calls)}")
            for node in _put_in_place(model, context, call, list(compile_partition(part.clone()))):
                node.meta[_COMPILED_FROM] = part
            model.functions.pop(call.op_identifier(), None)
        if not any(function.domain == PARTITION_DOMAIN for function in model.functions.values()):
            del model.opset_imports[PARTITION_DOMAIN]
        context.refresh()
        for value in arguments:  # the weights that only the compiled code needs
            context.remove(value.producer() or value)
        return len(calls)


def _as_model(model: ir.Model, context: Context, call: ir.Node) -> ir.Model:
    """The function that `call` calls, with its weights, and with the names that the call uses."""
    function = model.functions[call.op_identifier()]
    graph = function.graph.clone()
    graph.name = call.op_type
    for inner, outer in zip([*graph.inputs, *graph.outputs], [*call.inputs, *call.outputs]):
        assert outer is not None
        inner.name = outer.name
        if weight := context.const(outer):
            graph.inputs.remove(inner)
            inner.const_value = ir.Tensor(weight.numpy(), name=outer.name)
            graph.register_initializer(inner)
    graph.opset_imports.setdefault("", model.opset_imports[""])
    return ir.Model(graph, ir_version=model.ir_version, metadata_props=dict(model.metadata_props))


def _put_in_place(
    model: ir.Model, context: Context, call: ir.Node, nodes: Sequence[ir.Node]
) -> list[ir.Node]:
    """Copy the compiler's nodes to the place of `call`. Names tell which values they share."""
    graph = call.graph
    assert graph is not None
    given = {value.name: value for value in call.inputs if value}
    wanted = {value.name: value for value in call.outputs}
    made: dict[Value, Value] = {}

    def operand(value: Value) -> Value:
        if value not in made and value.name not in given:
            if value.const_value is None:
                raise UsageError(f"the nodes for {call.op_type} read an unknown {value.name!r}")
            made[value] = Value(name=context.fresh_name("weight"), const_value=value.const_value)
            graph.register_initializer(made[value])
        return made.get(value) or given[value.name]

    copies = []
    for node in nodes:
        inputs = [value and operand(value) for value in node.inputs]
        for value in node.outputs:
            like = wanted.get(value.name, value)
            name = value.name if value.name in wanted else context.fresh_name("compiled")
            made[value] = Value(name=name, type=like.type, shape=value.shape or like.shape)
        outputs, attributes = [made[v] for v in node.outputs], node.attributes.values()
        copy = ir.Node(node.domain, node.op_type, inputs, attributes, outputs=outputs)
        copy.name = node.name or call.name
        copies.append(copy)
        model.opset_imports.setdefault(node.domain, node.version or 1)
    graph.insert_before(call, copies)
    results = {value.name: value for value in made.values()}
    for name, old in wanted.items():
        if name not in results:
            raise UsageError(f"no node for {call.op_type} gives its output {name!r}")
        old.replace_all_uses_with(results[name], replace_graph_outputs=True)
    graph.remove(call, safe=True)
    return copies
