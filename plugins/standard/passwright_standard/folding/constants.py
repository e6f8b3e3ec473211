"""Computing now what does not depend on any input."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import onnx_ir as ir

from passwright import (
    FOLDED_FROM_KEY,
    Builder,
    Const,
    Context,
    Refusal,
    RulePass,
    Value,
    const,
    need,
    rule,
)
from passwright_standard._common.size_budget import NODE_BYTES, folding_allowance
from passwright_standard.folding import regions

_MAX_SOURCES = 256  # names recorded under FOLDED_FROM_KEY
_SCRATCH_BYTES = 32 << 20  # of inner results that are computed on the way and then dropped
_SPENT = "standard.folded_bytes"  # a graph attribute: by how much folding has grown the model


class FoldConstants(
    RulePass, name="fold_constants", stage="simplify", kind="replace", improves="compute"
):
    """Replace nodes whose inputs are all constant by their results.

    Nodes that pay only together, such as the slices of one weight, are folded together. Results may
    add half a percent to the weights, or 1 KiB. Random operators, quantization, and results on
    which runtimes disagree are left alone.
    """

    input_size_limit: Annotated[int | None, "Leave nodes with an input of more elements"] = None
    output_size_limit: Annotated[int | None, "Leave nodes with a result of more elements"] = None
    should_fold: Annotated[
        Callable[[ir.Node], bool | None] | None,
        "From Python: False leaves a node, and True lifts every limit",
    ] = None

    @rule("node = _(operand, *rest, **_)")
    def fold(self, op: Builder, node: ir.Node, operand: Const, rest: list[Const | None]) -> Any:
        """An operator on constants → its results"""
        inputs = [operand, *rest]
        room = sum(each.stored_bytes for each in inputs if each) + NODE_BYTES
        return self._fold(op, node, inputs, room)

    def _fold(
        self, op: Builder | Context, node: ir.Node, inputs: Sequence[Const | None], max_bytes: int
    ) -> list[Const]:
        choice = self.should_fold(node) if self.should_fold else None
        need(choice is not False, "should_fold returned False")
        given = [each for each in inputs if each is not None]
        if self.input_size_limit is not None and not choice:
            need(all(c.size <= self.input_size_limit for c in given), "an input is over the limit")
        results = [
            c for c in map(const, op.fold(node, inputs, 1 << 31 if choice else max_bytes)) if c
        ]
        need(
            results,
            f"{node.op_type} cannot be computed safely, or its result is larger than its inputs",
        )
        if self.output_size_limit is not None and not choice:
            need(
                all(c.size <= self.output_size_limit for c in results), "a result is over the limit"
            )
        sources = {n for c in given for n in (c.value.name, *c.value.meta.get(FOLDED_FROM_KEY, ()))}
        for result in results:
            result.value.meta[FOLDED_FROM_KEY] = set(sorted(filter(None, sources))[:_MAX_SOURCES])
        return results

    def finalize(self, model: ir.Model, context: Context) -> int:
        known = self._evaluate_all(context)
        if not known:
            return 0
        weights = sum(c.nbytes for c in map(context.const, model.graph.initializers.values()) if c)
        spent = context.graph_attrs.get(_SPENT, 0)
        spare = folding_allowance(weights) - spent
        growth = {
            region: 0 if self._is_forced(region) else regions.growth(context, region, known)
            for region in regions.group(context, known)
        }
        growth = {
            region: extra
            for region, extra in growth.items()
            if extra <= 0 or not regions.is_compact_on_purpose(context, region)
        }
        # All of the affordable regions or none of them, so that a second run finds none.
        total = sum(extra for extra in growth.values() if 0 < extra <= spare)
        limit = spare if total <= spare else 0
        context.graph_attrs[_SPENT] = spent + (total if limit else 0)
        chosen = [node for region, extra in growth.items() if extra <= limit for node in region]
        for node in reversed(chosen):
            if node.graph is not None:
                context.rewrite(node, functools.partial(_results, known, node))
        return sum(node.graph is None for node in chosen)

    def _is_forced(self, region: Sequence[ir.Node]) -> bool:
        return self.should_fold is not None and all(map(self.should_fold, region))

    def _evaluate_all(self, context: Context) -> dict[Value, Const]:
        """The results of every node that depends only on constants and can be folded."""
        known: dict[Value, Const] = {}
        room = _SCRATCH_BYTES
        for node in context.nodes():
            given = [value for value in node.inputs if value is not None]
            if not given or not all(value in known or context.const(value) for value in given):
                continue
            inputs = [known[v] if v in known else context.const(v) for v in context.inputs(node)]
            size = sum(each.nbytes for each in inputs if each)
            try:
                results = self._fold(context, node, inputs, size + room)
            except Refusal:
                continue
            room -= max(0, sum(each.nbytes for each in results) - size)
            known.update(zip(node.outputs, results))
        return known


def _results(known: dict[Value, Const], node: ir.Node, op: Builder) -> list[Const]:
    return [known[value] for value in node.outputs]
