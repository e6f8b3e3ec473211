"""Computing now what does not depend on any input."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Annotated

import onnx_ir as ir

from passwright import (
    FOLDED_FROM_KEY,
    Builder,
    Const,
    Context,
    RulePass,
    Value,
    const,
    need,
    rule,
)

_SMALL_BYTES = 128
_MAX_SOURCES = 256  # names recorded under FOLDED_FROM_KEY
_REGION_BYTES = 16 << 20  # of inner results that are computed on the way and then dropped


class FoldConstants(
    RulePass, name="fold_constants", stage="simplify", kind="replace", improves="compute"
):
    """Replace nodes whose inputs are all constant by their results, where the file does not grow.

    Nodes that pay only together, such as the slices of one weight, are folded together. Random
    operators, quantization, and results on which runtimes disagree are left alone.
    """

    input_size_limit: Annotated[int | None, "Leave nodes with an input of more elements"] = None
    output_size_limit: Annotated[int | None, "Leave nodes with a result of more elements"] = None
    should_fold: Annotated[
        Callable[[ir.Node], bool | None] | None,
        "From Python: False leaves a node, True lifts the limits",
    ] = None

    def _fold(
        self, op: Builder, node: ir.Node, inputs: Sequence[Const | None], max_bytes: int
    ) -> list[Value]:
        choice = self.should_fold(node) if self.should_fold else None
        need(choice is not False, "should_fold says no")
        given = [each for each in inputs if each is not None]
        if self.input_size_limit is not None and not choice:
            need(all(c.size <= self.input_size_limit for c in given), "an input is over the limit")
        results = op.fold(node, inputs, 1 << 31 if choice else max_bytes) or []
        need(results, "it has no safe kernel here, or its result is larger than its inputs")
        if self.output_size_limit is not None and not choice:
            sizes = [each.size for each in map(const, results) if each]
            need(max(sizes) <= self.output_size_limit, "the result is over the limit")
        sources = {
            name for c in given for name in (c.value.name, *c.value.meta.get(FOLDED_FROM_KEY, ()))
        }
        for result in results:
            result.meta[FOLDED_FROM_KEY] = set(sorted(filter(None, sources))[:_MAX_SOURCES])
        return results

    @rule("node = _(first, *rest, **_)")
    def fold(
        self, op: Builder, node: ir.Node, first: Const, rest: list[Const | None]
    ) -> list[Value]:
        inputs = [first, *rest]
        return self._fold(op, node, inputs, sum(c.nbytes for c in inputs if c) + _SMALL_BYTES)

    def finalize(self, model: ir.Model, context: Context) -> int:
        return sum(self._fold_region(context, region) for region in _regions(context))

    def _fold_region(self, context: Context, region: Sequence[ir.Node]) -> int:
        members = set(region)

        def is_read_outside(value: Value) -> bool:
            return context.is_exposed(value) or not members.issuperset(value.consumers())

        sources = {c for node in region for c in map(context.const, node.inputs) if c is not None}
        freed = sum(each.nbytes for each in sources if not is_read_outside(each.value))
        known: dict[Value | None, Const | None] = {}

        def evaluate(op: Builder) -> list[Const | None]:
            spare = freed + _REGION_BYTES
            for node in region:
                inputs = [
                    known.get(value) or context.const(value) for value in context.inputs(node)
                ]
                results = [const(value) for value in self._fold(op, node, inputs, spare)]
                spare -= sum(each.nbytes for each in results if each) // 4
                known.update(zip(node.outputs, results))
            added = sum(
                c.nbytes for value, c in known.items() if value and c and is_read_outside(value)
            )
            is_forced = self.should_fold and all(map(self.should_fold, region))
            need(added <= freed + _SMALL_BYTES or is_forced, "the file would grow")
            return _results(known, region[-1], op)

        if not context.rewrite(region[-1], evaluate):
            return 0
        for node in reversed(region):
            if node.graph is not None:
                context.rewrite(node, functools.partial(_results, known, node))
        return len(region)


def _results(
    known: dict[Value | None, Const | None], node: ir.Node, op: Builder
) -> list[Const | None]:
    return [known[value] for value in node.outputs]


def _regions(context: Context) -> list[list[ir.Node]]:
    """Nodes that depend only on constants, grouped by the large values that they share."""
    leader: dict[object, object] = {}

    def find(item: object) -> object:
        while leader.setdefault(item, item) is not item:
            leader[item] = leader[leader[item]]
            item = leader[item]
        return item

    nodes: dict[ir.Node, None] = {}
    for node in context.nodes():
        inputs = [value for value in node.inputs if value is not None]
        if inputs and all(value.producer() in nodes or context.const(value) for value in inputs):
            if node.op_type.endswith("uantizeLinear") or not context.is_pure(node):
                continue
            nodes[node] = None
            for value in inputs:
                found = context.const(value)
                if found is None or found.nbytes > _SMALL_BYTES:
                    leader[find(value if found else value.producer())] = find(node)
    regions = collections.defaultdict(list)
    for node in nodes:
        regions[find(node)].append(node)
    return list(regions.values())
