"""Branches that are decided before the model runs."""

import onnx_ir as ir

from passwright import (
    Builder,
    Context,
    PredicatePass,
    RulePass,
    Value,
    fact,
    need,
    rule,
)


class EliminateIfWithConstCond(
    RulePass, name="eliminate_if_with_const_cond", stage="simplify", kind="replace", improves="both"
):
    """Replace an If whose condition is the same for every input by the branch that it takes."""

    @rule("node = If(condition, then_branch=yes, else_branch=no)", may_grow=True)
    def decided(
        self, op: Builder, node: ir.Node, condition: Value, yes: ir.Graph, no: ir.Graph
    ) -> list[Value]:
        """If(a condition that is always true or always false) → the branch that it takes"""
        span = fact(condition).span
        need(span in ((0, 0), (1, 1)), "If's condition depends on the input")
        return op.inline(node, yes if span == (1, 1) else no)


class EliminateFailingBranch(
    PredicatePass,
    name="eliminate_failing_branch",
    stage="simplify",
    after=["*"],
    kind="replace",
    improves="both",
):
    """Replace an If by one branch if the other gives a shape that a node rejects.

    Exporters write such an If for each `squeeze` of a dynamic size.
    """

    def match(self, node: ir.Node, context: Context) -> bool:
        return (node.domain, node.op_type) == ("", "If") and len(context.subgraphs(node)) == 2

    def transform(self, node: ir.Node, context: Context) -> bool:
        possible = [each for each in context.subgraphs(node) if not context.rules_out(node, each)]
        return len(possible) == 1 and context.rewrite(node, lambda op: op.inline(node, possible[0]))
