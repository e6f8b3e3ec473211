"""The pass that changes a model's opset."""

import collections
import dataclasses
import functools
from collections.abc import Iterator
from typing import Annotated, Any

import onnx
import onnx_ir as ir

from passwright import Builder, Context, Pass, Refusal, UsageError, need
from passwright_standard._common.messages import named
from passwright_standard._common.scopes import roots
from passwright_standard.opset import expansions, history
from passwright_standard.opset.history import Old
from passwright_standard.opset.ir_version import restate_ir_version
from passwright_standard.opset.kernels import warn_of_missing_kernels

_MAX_SETTLINGS = 3  # simplifying may fuse again what was spelt out


@dataclasses.dataclass
class _Plan:
    rebuilt: list[tuple[Old, history.Conversion]] = dataclasses.field(default_factory=list)
    staying: dict[ir.Node, list[str]] = dataclasses.field(default_factory=dict)  # less attributes
    refused: dict[ir.Node, str] = dataclasses.field(default_factory=dict)


class ConvertOpset(
    Pass,
    name="convert_opset",
    stage="prepare",
    after=["cut_graph", "pin_shapes", "keep_values", "freeze_initializers"],
    kind="replace",
    complete=True,
):
    """Raise or lower the version of the standard operators, or name the nodes that prevent it.

    Operators that an older opset lacks are spelt out in those that it has.
    """

    version: Annotated[int, "The opset to convert to"]

    def run(self, model: ir.Model, context: Context) -> int:
        self._check_range(model)
        if all(opset == self.version for _, opset in _opsets(model)) and "" in model.opset_imports:
            return 0
        source = model.opset_imports.get("", self.version)
        plan, settlings = self._plan(model, context), 0
        # Each remedy keeps the old opset, so the model is whole if the conversion is refused.
        while plan.refused:
            if not self._spell_out(model, context, plan) and not _inline(model, context, plan):
                if settlings == _MAX_SETTLINGS or not context.simplify():
                    raise self._refusal(plan.refused)
                settlings += 1
            context.refresh()
            plan = self._plan(model, context)
        self._apply(model, context, plan)
        restate_ir_version(model, lowered=self.version < source)
        context.refresh()
        warn_of_missing_kernels(context, self.version)
        return 1 + len(plan.rebuilt)

    def _check_range(self, model: ir.Model) -> None:
        newest = onnx.defs.onnx_opset_version()
        known = f"opsets {history.OLDEST} to {newest} can be converted"
        if not history.OLDEST <= self.version <= newest:
            raise UsageError(f"cannot convert to opset {self.version}: only {known}")
        for _, opset in _opsets(model):
            if not history.OLDEST <= opset <= newest:
                raise UsageError(f"cannot convert from opset {opset}: only {known}")

    def _plan(self, model: ir.Model, context: Context) -> _Plan:
        """Try every conversion, and change nothing."""
        olds = [
            Old.read(node, opset, context)
            for graph, opset in _opsets(model)
            for node in context.nodes(graph)
            if not node.domain and not self._is_unchanged(node.op_type, opset)
        ]
        # Shapes are worked out now, under the opset that gives the nodes their meaning.
        for old in olds[:1]:
            context.fact(old.node.outputs[0])
        plan, before = _Plan(), list(_opsets(model))
        try:
            for graph, _ in before:
                graph.opset_imports[""] = self.version
            for old in olds:
                context.rewrite(old.node, functools.partial(self._rehearse, plan, old))
        finally:
            for graph, opset in before:
                graph.opset_imports[""] = opset
        return plan

    def _is_unchanged(self, op_type: str, opset: int) -> bool:
        # onnxruntime takes some operators, such as LayerNormalization, before ONNX has them.
        version = history.version_of(op_type, opset)
        return version in (None, history.version_of(op_type, self.version))

    def _rehearse(self, plan: _Plan, old: Old, op: Builder) -> None:
        conversion = history.conversion_between(old.op_type, old.opset, self.version)
        try:
            history.need_known(old, self.version)
            is_fixed = not any(attr.is_ref() for attr in old.node.attributes.values())
            need(is_fixed or not conversion, "its attributes come from the function's caller")
            if conversion and conversion(op, old) is not None:
                plan.rebuilt.append((old, conversion))
            else:
                plan.staying[old.node] = history.surplus_attributes(old, self.version)
        except Refusal as refusal:
            plan.refused[old.node] = str(refusal)
        need(False, plan.refused.get(old.node, "it can be converted"))

    def _spell_out(self, model: ir.Model, context: Context, plan: _Plan) -> int:
        return sum(
            context.rewrite(node, functools.partial(expansions.standard_body, node, opset))
            for graph, opset in _opsets(model)
            for node in context.nodes(graph)
            if node in plan.refused and expansions.has_standard_body(node, opset, self.version)
        )

    def _apply(self, model: ir.Model, context: Context, plan: _Plan) -> None:
        for graph in [model.graph, *(graph for graph, _ in _opsets(model))]:
            graph.opset_imports[""] = self.version
        for node, surplus in plan.staying.items():
            for name in surplus:
                del node.attributes[name]
            node.resize_inputs(len(history.given(node.inputs)))
            schema = history.schema_at(node.op_type, self.version)
            if schema is not None and len(node.outputs) > schema.max_output:
                node.resize_outputs(schema.max_output)
        # Readers go first, so that the inputs of each node are still those that were read.
        for old, conversion in reversed(plan.rebuilt):
            if old.node.graph is None or context.remove(old.node):
                continue
            if not context.rewrite(old.node, functools.partial(_converted, conversion, old)):
                raise self._refusal({old.node: "its results would change"})

    def _refusal(self, refused: dict[ir.Node, str]) -> UsageError:
        by_reason = collections.defaultdict(list)
        for node, reason in refused.items():
            by_reason[reason].append(node)
        causes = "; ".join(f"{named(nodes)}: {reason}" for reason, nodes in by_reason.items())
        return UsageError(f"cannot convert to opset {self.version}: {causes}")


def _converted(conversion: history.Conversion, old: Old, op: Builder) -> Any:
    return conversion(op, old)


def _opsets(model: ir.Model) -> Iterator[tuple[ir.Graph, int]]:
    """The main graph and the functions' bodies that import the standard operators."""
    for graph in roots(model):
        if "" in graph.opset_imports:
            yield graph, graph.opset_imports[""]


def _inline(model: ir.Model, context: Context, plan: _Plan) -> bool:
    """Inline a function that cannot be converted without the shapes or attributes of a call."""
    for key, function in model.functions.items():
        body = list(context.nodes(function.graph))
        if not any(node in plan.refused for node in body) or context.is_declared(function):
            continue
        calls = [
            (node, opset)
            for graph, opset in _opsets(model)
            for node in context.nodes(graph)
            if node.op_identifier() == key
        ]
        own = function.opset_imports[""]
        if any(
            history.version_of(node.op_type, own) != history.version_of(node.op_type, opset)
            for opset in {opset for _, opset in calls}
            for node in body
            if not node.domain
        ):
            continue
        for node, _ in calls:
            if node.graph is not None and not context.remove(node):
                context.rewrite(node, functools.partial(Builder.inline, node=node, body=function))
        if not any(node.op_identifier() == key for node in context.nodes()):
            del model.functions[key]
            return True
    return False
