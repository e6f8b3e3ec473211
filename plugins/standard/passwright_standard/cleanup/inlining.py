"""A model's local functions."""

import collections
import graphlib
from collections.abc import Mapping
from typing import Annotated

import onnx
import onnx_ir as ir

from passwright import Context, Pass
from passwright_standard._common.partitions import is_partition
from passwright_standard._common.size_budget import NODE_BYTES, inlining_allowance

MAX_INLINED_NODES = 1_000_000

Key = ir.OperatorIdentifier


class InlineFunctions(
    Pass,
    name="inline_functions",
    stage="simplify",
    before=["*", "eliminate_deadend"],
    kind="separate",
    improves="compute",
):
    """Replace calls of local functions by their bodies.

    A function whose calls would add more than a million nodes is left alone, and so is a partition.
    """

    may_grow: Annotated[bool, "Also where the copies would make the file larger"] = True

    def run(self, model: ir.Model, context: Context) -> int:
        if not model.functions:
            return 0
        chosen, count = self._worth_inlining(model, context), 0
        staying = [
            function.graph
            for key, function in model.functions.items()
            if key not in chosen and not is_partition(function)
        ]
        for graph in [model.graph, *staying]:
            # Callers go first, so that each node is copied once.
            while done := sum(
                _inline(model, context, node)
                for node in context.nodes(graph)
                if node.op_identifier() in chosen
            ):
                count += done
        return count

    def _worth_inlining(self, model: ir.Model, context: Context) -> set[Key]:
        functions = model.functions
        calls = {key: _calls(model, context, f.graph) for key, f in functions.items()}
        copies = _calls(model, context, model.graph)
        weights = sum(
            t.nbytes for t in model.graph.initializers.tensors() if t.dtype.is_floating_point()
        )
        spare_bytes, spare_nodes = inlining_allowance(weights), MAX_INLINED_NODES
        sample = {node.op_identifier(): node for node in context.nodes()}
        # A device is given operators, and never calls.
        may_grow = self.may_grow or context.target.is_device
        chosen = set()
        for key in reversed(list(graphlib.TopologicalSorter(calls).static_order())):
            function, count = functions[key], copies[key]
            body = list(context.nodes(function.graph))
            growth = _growth(function, body, sample[key], count) if count else 0
            fits = count * len(body) <= spare_nodes and (may_grow or growth <= spare_bytes)
            if count and fits and _can_inline(model, context, function):
                chosen.add(key)
                spare_bytes -= max(growth, 0)
                spare_nodes -= count * len(body)
            for callee, times in calls[key].items():
                copies[callee] += times * (count if key in chosen else min(count, 1))
        # Half of a tree that explodes is no better than none of it.
        exploded = any(
            copies[key] * len(functions[key]) > spare_nodes for key in functions.keys() - chosen
        )
        return set() if exploded and spare_nodes < MAX_INLINED_NODES // 2 else chosen


def _inline(model: ir.Model, context: Context, call: ir.Node) -> bool:
    return context.rewrite(call, lambda op: op.inline(call, model.functions[call.op_identifier()]))


def _calls(model: ir.Model, context: Context, graph: ir.Graph) -> collections.Counter[Key]:
    keys = (node.op_identifier() for node in context.nodes(graph))
    return collections.Counter(key for key in keys if key in model.functions)


def _growth(function: ir.Function, body: list[ir.Node], call: ir.Node, count: int) -> int:
    """The bytes that the file gains if `count` calls like this one become copies of the body."""
    given = dict(zip(function.inputs, call.inputs)) | dict(zip(function.outputs, call.outputs))
    copy = sum(_bytes(node, given) for node in body)
    return count * (copy - _bytes(call, {})) - sum(_bytes(node, {}) for node in body)


def _bytes(node: ir.Node, given: Mapping[ir.Value, ir.Value | None]) -> int:
    values = (given.get(value, value) for value in (*node.inputs, *node.outputs) if value)
    names = [node.name, *(value.name for value in values if value)]
    size = NODE_BYTES + len(node.doc_string or "") + sum(len(name or "") + 5 for name in names)
    size += sum(len(key) + len(text) for key, text in node.metadata_props.items())
    for attr in node.attributes.values():
        items = attr.value if isinstance(attr.value, list | tuple) else [attr.value]
        size += NODE_BYTES + sum(
            len(item) if isinstance(item, str | bytes) else getattr(item, "nbytes", 5)
            for item in items
        )
    return size


def _can_inline(model: ir.Model, context: Context, function: ir.Function) -> bool:
    # A body under the name of a real operator is only a fallback for runtimes that lack it.
    if onnx.defs.has(function.name, function.domain) or function.domain == "com.microsoft":
        return False
    if context.is_declared(function) or is_partition(function):
        return False
    return all(
        _version(node, function.opset_imports)
        == _version(node, {**function.opset_imports, **model.opset_imports})
        for node in context.nodes(function.graph)
        if node.op_identifier() not in model.functions
    )


def _version(node: ir.Node, opsets: dict[str, int]) -> int | None:
    """The version of its operator that a node means under these imports."""
    try:
        return onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain).since_version
    except (KeyError, onnx.defs.SchemaError):
        return opsets.get(node.domain)


class RemoveUnusedFunctions(
    Pass,
    name="remove_unused_functions",
    stage="simplify",
    after=["inline_functions"],
    before=["*"],
    kind="nop",
    complete=True,
    improves="memory",
):
    """Remove the functions that are never called."""

    def run(self, model: ir.Model, context: Context) -> int:
        unused = set(model.functions)
        pending = [model.graph] if unused else []
        while pending:
            for key in unused & _calls(model, context, pending.pop()).keys():
                unused.remove(key)
                pending.append(model.functions[key].graph)
        for key in unused:
            del model.functions[key]
        return len(unused)


def inline_all(model: ir.Model, context: Context) -> int:
    """For a pass that must see each use of a function by itself. Returns the number of calls."""
    if context.is_skipped("inline_functions"):
        return 0
    context.refresh()
    count = InlineFunctions().run(model, context)
    RemoveUnusedFunctions().run(model, context)
    context.refresh()
    return count
