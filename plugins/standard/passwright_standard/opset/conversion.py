"""The pass that changes a model's opset."""

import collections
import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import onnx
import onnx_ir as ir

from passwright import Builder, Context, Pass, UsageError
from passwright_standard._common.messages import listed, named
from passwright_standard.opset import kernels, preparation, schemas
from passwright_standard.opset.attention import NO_MASKED_ROWS
from passwright_standard.opset.ir_version import set_lowest_ir_version
from passwright_standard.opset.plan import Plan, make_plan, standard_nodes
from passwright_standard.opset.source import Convert, SourceNode

_MAX_SIMPLIFICATIONS = 3  # simplifying may fuse again what was decomposed


class ConvertOpset(
    Pass,
    name="convert_opset",
    stage="prepare",
    after=["cut_graph", "pin_shapes", "keep_values", "freeze_initializers"],
    kind="replace",
    complete=True,
):
    """Raise or lower the version of the standard operators, or name the nodes that prevent it.

    Operators that the new opset lacks are decomposed. A refusal leaves the model as it was.
    """

    version: Annotated[int, "The opset to convert to"]

    def run(self, model: ir.Model, context: Context) -> int:
        opsets = {graph.opset_imports.get("") for graph in context.roots()} - {None}
        self._check_range(opsets)
        is_there = opsets == {self.version} and "" in model.opset_imports
        count = 0 if is_there else self._convert(model, context)
        has_new_format = set_lowest_ir_version(model, context)
        kernels.report_support(context, self.version)
        return count or int(has_new_format)

    def _check_range(self, sources: set[Any]) -> None:
        newest = onnx.defs.onnx_opset_version()
        known = f"only opsets {schemas.OLDEST} to {newest} can be converted"
        if not schemas.OLDEST <= self.version <= newest:
            raise UsageError(f"cannot convert to opset {self.version}: {known}")
        for opset in sorted(sources):
            if not schemas.OLDEST <= opset <= newest:
                raise UsageError(f"cannot convert from opset {opset}: {known}")

    def _convert(self, model: ir.Model, context: Context) -> int:
        converts_attention = any(
            node.op_type == "Attention" and opset != self.version and len(node.inputs) > 3
            for node, opset in standard_nodes(context)
        )
        plan = make_plan(context, self.version)
        if plan.refused or preparation.to_decompose(plan, self.version, context):
            with _on_a_copy(model, context):
                plan = self._prepare(model, context)
        self._apply(model, context, plan)
        if converts_attention:  # runtimes and ONNX's definition disagree on such rows
            context.assume(NO_MASKED_ROWS)
        return 1 + len(plan.rebuilt)

    def _prepare(self, model: ir.Model, context: Context) -> Plan:
        """Decompose, inline and simplify until every node can be converted."""
        origins: dict[ir.Node, str] = {}
        simplifications = 0
        while True:
            context.refresh()
            plan = make_plan(context, self.version)
            wholes = preparation.to_decompose(plan, self.version, context)
            if sum(preparation.decompose(old, plan, origins, context) for old in wholes):
                continue
            if not plan.refused:
                return plan
            if preparation.inline_function(model, plan.refused, context):
                continue
            if simplifications == _MAX_SIMPLIFICATIONS or not context.simplify():
                raise self._refusal(plan.refused, origins)
            simplifications += 1

    def _apply(self, model: ir.Model, context: Context, plan: Plan) -> None:
        for graph in context.roots():
            if graph is model.graph or "" in graph.opset_imports:
                graph.opset_imports[""] = self.version
        for node, surplus in plan.staying.items():
            for name in surplus:
                del node.attributes[name]
            node.resize_inputs(len(schemas.given(node.inputs)))
            schema = schemas.schema_at(node.op_type, self.version)
            if schema is not None and len(node.outputs) > schema.max_output:
                node.resize_outputs(schema.max_output)
        # Users go first, so that the inputs of each node are still those that were read.
        for old, convert in reversed(plan.rebuilt):
            if old.node.graph is None or context.remove(old.node):
                continue
            if not context.rewrite(old.node, functools.partial(_converted, convert, old)):
                raise RuntimeError(f"{named([old.node])} converts in a dry run, but not for real")
        context.refresh()

    def _refusal(
        self, refused: Mapping[ir.Node, str], origins: Mapping[ir.Node, str]
    ) -> UsageError:
        by_reason: dict[str, dict[str, None]] = collections.defaultdict(dict)
        for node, reason in refused.items():
            if node in origins:
                by_reason[f"in its decomposition, {reason}"][origins[node]] = None
            else:
                by_reason[reason][named([node])] = None
        causes = "; ".join(f"{listed(list(nodes))}: {why}" for why, nodes in by_reason.items())
        return UsageError(f"cannot convert to opset {self.version}: {causes}")


def _converted(convert: Convert, old: SourceNode, op: Builder) -> Any:
    return convert(op, old)


@contextlib.contextmanager
def _on_a_copy(model: ir.Model, context: Context) -> Iterator[None]:
    """Give the model copies of its graphs, and the untouched originals back after a refusal."""
    graph, functions, ir_version = model.graph, dict(model.functions), model.ir_version
    copy = model.clone()
    copy.graph.meta.update(graph.meta)
    model.graph = copy.graph
    model.functions.update(copy.functions)
    try:
        yield
    except UsageError:
        model.graph, model.ir_version = graph, ir_version
        model.functions.clear()
        model.functions.update(functions)
        context.refresh()
        raise
