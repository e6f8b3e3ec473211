"""Rewriting a node that the targets cannot run into nodes that they can."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.const import Const
from passwright._ir.editor import detach
from passwright._rewrite import commit
from passwright._rewrite.bindings import Match
from passwright._rewrite.builder import Builder
from passwright._rewrite.matching import Matcher
from passwright._rewrite.replacement import Replacement
from passwright._rewrite.rules import CompiledRule
from passwright._run.workspace import Workspace
from passwright._shapes.dims import Undecided
from passwright._support.errors import Refusal

_MAX_DEPTH = 6  # of decompositions whose results are decomposed in turn


class _Progress(enum.IntEnum):
    """How far a decomposition got. The one that got furthest has the most useful reason."""

    IRRELEVANT = 0  # it is tried on any operator, and its own conditions refused
    REFUSED = 1
    BUILT = 2


class Decomposer:
    """A decomposition is kept only if it ends in legal nodes, perhaps by way of further ones."""

    def __init__(self, workspace: Workspace, rules: Sequence[CompiledRule], pass_name: str) -> None:
        self._workspace, self._rules, self._pass_name = workspace, rules, pass_name
        self._errors: list[float] = []  # declared by the inner rules of the attempt under way
        self._progress = _Progress.IRRELEVANT  # of that attempt

    def decompose(self, node: ir.Node) -> CompiledRule:
        """Replace `node`, and return the rule that did it; or refuse, with the nearest reason."""
        reason, nearest = "no pack has a decomposition that fits it", _Progress.REFUSED
        for match in self._matches(node):
            rule = match.rule
            self._errors = [rule.error]
            is_for_any = not all(call.operators for call in rule.calls)
            self._progress = _Progress.IRRELEVANT if is_for_any else _Progress.REFUSED
            try:
                match.check_users(self._workspace.editor)
                commit.attempt(
                    self._workspace,
                    match.roots,
                    functools.partial(self._build, match),
                    label=(self._pass_name, rule.name),
                    matched=match.nodes,
                    rounds=rule.rounds,
                    refine=functools.partial(self._legalize, depth=1),
                )
            except Refusal as refusal:
                if self._progress >= nearest:
                    reason, nearest = f"decomposition {rule.name}: {refusal}", self._progress
            else:
                self._workspace.journal.allow_error(self._pass_name, max(self._errors))
                return rule
        raise Refusal(reason)

    def _matches(self, node: ir.Node) -> Iterator[Match]:
        operator = walk.operator_name(node)
        for rule in self._rules:
            is_for_it = any(operator in c.operators or not c.operators for c in rule.calls)
            if is_for_it and (len(rule.results) == 1 or len(node.outputs) > 1):
                yield from Matcher(self._workspace, rule, explaining=False).matches(node)

    def _build(self, match: Match, op: Builder) -> Any:
        return match.rule.function(op, **match.arguments(self._workspace.editor))

    def _legalize(self, new: Replacement, results: dict[ir.Value, ir.Value], depth: int) -> None:
        """Decompose the illegal nodes of a replacement in place, and update its `results`."""
        self._progress = _Progress.BUILT
        for node in list(new.nodes):
            objection = self._workspace.legality.objection(node)
            if objection is None:
                continue
            found = self._first_legal(node, new, depth) if depth < _MAX_DEPTH else None
            if found is None:
                raise Refusal(objection)
            inner, substitutes = found
            place = new.nodes.index(node)
            new.nodes[place : place + 1] = inner.nodes
            new.imports |= inner.imports
            for old, substitute in substitutes.items():
                for user, index in old.uses():
                    user.replace_input_with(index, substitute)
                    self._workspace.shapes.add(user, new.graph)
            results.update({key: substitutes.get(value, value) for key, value in results.items()})
            detach(node)
        new.keep_only(set(results.values()))

    def _first_legal(
        self, node: ir.Node, outer: Replacement, depth: int
    ) -> tuple[Replacement, dict[ir.Value, ir.Value]] | None:
        for match in self._matches(node):
            inner = Replacement(self._workspace, outer.graph)
            try:
                built = self._build(match, Builder(inner))
                values = built if isinstance(built, list | tuple) else [built]
                results = {
                    old: new.value if isinstance(new, Const) else new
                    for old, new in zip(node.outputs, values)
                    if new is not None
                }
                if any(value.uses() and value not in results for value in node.outputs):
                    raise Refusal(f"another result of {node.op_type} is read")
                inner.keep_only(set(results.values()))
                self._legalize(inner, results, depth + 1)
            except (Refusal, Undecided):
                inner.discard()
            else:
                self._errors.append(match.rule.error)
                return inner, results
        return None
