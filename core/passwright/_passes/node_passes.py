"""Passes that work a node at a time: by rules, or by a predicate and a transformation."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from passwright._passes.base import Pass
from passwright._passes.context import Context, workspace_of
from passwright._passes.results import PassResult
from passwright._rewrite import driver
from passwright._rewrite.rules import Rule, compiled


class PredicatePass(Pass, stage="fuse"):
    """Transforms each node that matches, in every subgraph and function."""

    def initialize(self, model: ir.Model, context: Context) -> bool:
        """Runs before the nodes are visited. Returns whether it acted."""
        return False

    def match(self, node: ir.Node, context: Context) -> bool:
        raise NotImplementedError

    def transform(self, node: ir.Node, context: Context) -> bool:
        """Returns whether it changed anything. If nothing reads the node now, it is removed."""
        raise NotImplementedError

    def finalize(self, model: ir.Model, context: Context) -> bool:
        """Runs after the nodes are visited. Returns whether it acted."""
        return False

    def run(self, model: ir.Model, context: Context) -> PassResult:
        if initialized := bool(self.initialize(model, context)):
            context.refresh()
        count = 0
        for node in context.nodes():
            if self.match(node, context) and self.transform(node, context):
                context.remove(node)
                count += 1
        finalized = bool(self.finalize(model, context))
        modified = initialized or bool(count) or finalized
        return PassResult(model, modified, count, initialized, finalized)


class RulePass(Pass, stage="fuse"):
    """Applies the `@rule`s in its class body, in the order in which they stand there."""

    def finalize(self, model: ir.Model, context: Context) -> int:
        """Runs after each sweep, for work that no pattern can state. Returns its changes."""
        return 0

    def run(self, model: ir.Model, context: Context) -> int:
        count = driver.sweep(workspace_of(context), entries_of(self)).total()
        return count + self.finalize(model, context)


class RuleList(RulePass):
    """Rules that were registered without a class."""

    def __init__(self, members: Sequence[Rule]) -> None:
        self._members = members

    @property
    def members(self) -> Sequence[Rule]:
        return self._members


def rules_in_class(cls: type) -> list[Rule]:
    members = {name: v for parent in reversed(cls.__mro__) for name, v in vars(parent).items()}
    return [member for member in members.values() if isinstance(member, Rule)]


def rules_of(each: RulePass) -> Sequence[Rule]:
    return each.members if isinstance(each, RuleList) else rules_in_class(type(each))


def entries_of(each: RulePass) -> list[driver.Entry]:
    return [driver.Entry(each.name, each, compiled(rule)) for rule in rules_of(each)]
