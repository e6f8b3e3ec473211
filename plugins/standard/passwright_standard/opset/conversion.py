"""The pass that changes a model's opset."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Annotated, Any

import onnx
import onnx_ir as ir

from passwright import Builder, Context, Pass, Trait, UsageError, traits
from passwright_standard._common.messages import named, with_reasons
from passwright_standard.opset import kernels, preparation, schemas
from passwright_standard.opset.attention import NO_MASKED_ROWS
from passwright_standard.opset.ir_version import set_lowest_ir_version
from passwright_standard.opset.plan import OpsetPlan, standard_nodes
from passwright_standard.opset.source import Convert, SourceNode

_MAX_SIMPLIFICATIONS = 3  # simplifying may fuse again what was decomposed
_HAS_ALL_PARTS = 11  # the first opset with Round, Range and GatherElements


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
    needs_kernels: Annotated[bool, kernels.SETTING] = True

    def run(self, model: ir.Model, context: Context) -> int:
        opsets = {graph.opset_imports.get("") for graph in context.roots()} - {None}
        self._check_range(opsets)
        is_there = opsets == {self.version} and "" in model.opset_imports
        count = 0 if is_there else self._convert(model, context)
        has_new_format = set_lowest_ir_version(model, context)
        if context.target.is_onnxruntime:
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
        needs_kernels = self.needs_kernels and _runs_in_onnxruntime(context)
        if needs_kernels and not kernels.is_loaded(self.version):
            raise UsageError(f"cannot convert to opset {self.version}: {kernels.too_new()}")
        plan = OpsetPlan(context, self.version, needs_kernels)
        if plan.refused or self._avoided(plan, context):
            with _on_a_copy(model, context):
                plan = self._prepare(model, context, needs_kernels)
        self._apply(model, context, plan)
        if converts_attention:  # runtimes and ONNX's definition disagree on such rows
            context.assume(NO_MASKED_ROWS)
        return 1 + len(plan.rebuilt)

    def _avoided(self, plan: OpsetPlan, context: Context) -> list[ir.Node]:
        """The illegal nodes that cannot wait for `legalize`."""
        lacks_parts = self.version < _HAS_ALL_PARTS and not context.target.is_device
        nodes = [node for node, _ in standard_nodes(context)] if lacks_parts else plan.refused
        return list(filter(context.why_illegal, nodes))

    def _is_lacking(self, node: ir.Node, context: Context) -> bool:
        """Whether to decompose a refused node unasked. That would take quantization away."""
        version = self.version
        is_there = schemas.exists(node.op_type, version) and kernels.can_run(node, version, context)
        return not is_there and not traits(node) & (Trait.QUANTIZES | Trait.DEQUANTIZES)

    def _prepare(self, model: ir.Model, context: Context, needs_kernels: bool) -> OpsetPlan:
        """Decompose, inline and simplify until every node can be converted."""
        simplifications, refusal = 0, None
        while True:
            context.refresh()
            plan = OpsetPlan(context, self.version, needs_kernels)
            lacking = [node for node in plan.refused if self._is_lacking(node, context)]
            if preparation.decompose(self._avoided(plan, context), plan, context, avoiding=True):
                continue
            if not plan.refused:
                return plan
            if preparation.decompose(lacking, plan, context, avoiding=False):
                continue
            if preparation.inline_function(model, plan.refused, context):
                continue
            current = self._refusal(plan)
            if preparation.inline_bodies(set(lacking), context):
                refusal = refusal or current  # which names the user's nodes, and not their parts
                continue
            if simplifications == _MAX_SIMPLIFICATIONS or not context.simplify():
                raise refusal or current
            simplifications += 1

    def _apply(self, model: ir.Model, context: Context, plan: OpsetPlan) -> None:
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

    def _refusal(self, plan: OpsetPlan) -> UsageError:
        reasons = {
            node: f"{reason} ({plan.obstacles[node]})" if node in plan.obstacles else reason
            for node, reason in plan.refused.items()
        }
        return UsageError(f"cannot convert to opset {self.version}: {with_reasons(reasons)}")


def _runs_in_onnxruntime(context: Context) -> bool:
    """Whether the result is meant for onnxruntime, and the model has run there so far."""
    target = context.target
    is_meant = target.is_onnxruntime or (target.is_device and not target.runtimes)
    return is_meant and all(kernels.can_run(*each, context) for each in standard_nodes(context))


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
