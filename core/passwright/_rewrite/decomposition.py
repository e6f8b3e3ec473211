"""Rewriting a node that the targets cannot run into nodes that they can."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator, Sequence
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
_MAX_NODES = 100_000  # that one attempt may build, as for loops within loops

Results = dict[ir.Value, ir.Value]


class _Progress(enum.IntEnum):
    """How far a decomposition got. The one that got furthest has the most useful reason."""

    IRRELEVANT = 0  # it is tried on any operator, and its own conditions refused
    REFUSED = 1
    BUILT = 2


class Decomposer:
    """A decomposition is kept only if it ends in legal nodes, perhaps by way of further ones.

    `condition` may refuse more nodes than the targets do.
    """

    def __init__(
        self,
        workspace: Workspace,
        rules: Sequence[CompiledRule],
        pass_name: str,
        condition: Callable[[ir.Node], object] | None = None,
    ) -> None:
        self._workspace, self._rules, self._pass_name = workspace, rules, pass_name
        self._condition = condition
        self._errors: list[float] = []  # declared by the inner rules of the attempt under way
        self._progress, self._built = _Progress.IRRELEVANT, 0  # of that attempt

    def decompose(self, node: ir.Node) -> CompiledRule:
        """Replace `node`, and return the rule that did it; or refuse, with the nearest reason."""
        reason, nearest = "no pack has a decomposition that fits it", _Progress.REFUSED
        objection = self._workspace.legality.objection(node)
        for match in self._matches(node):
            rule = match.rule
            self._errors, self._built = [rule.error], 0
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
                    refine=functools.partial(self._legalize, within=(self._key(match, node),)),
                )
            except Refusal as refusal:
                if self._progress >= nearest and str(refusal) != objection:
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

    def _legalize(self, new: Replacement, results: Results, within: tuple[object, ...]) -> None:
        """Decompose the illegal nodes of a replacement in place, and update its `results`.

        `within` has a key for each decomposition that led here.
        """
        self._progress = _Progress.BUILT
        self._built += len(new.nodes)
        parts: dict[ir.Node, list[ir.Node]] = {}
        try:
            for node in reversed(new.nodes):  # a rule of several nodes starts from the last
                substitutes: Results = {}
                if not any(value.uses() or value in results.values() for value in node.outputs):
                    parts[node] = []
                elif (objection := self._objection(node, new.graph)) is None:
                    continue
                elif self._built > _MAX_NODES:
                    raise Refusal(f"it takes more than {_MAX_NODES} nodes")
                elif found := self._first_legal(node, new, within):
                    inner, substitutes = found
                    parts[node] = inner.nodes
                    new.imports |= inner.imports
                else:
                    raise Refusal(objection)
                for old, substitute in substitutes.items():
                    for user, index in old.uses():
                        user.replace_input_with(index, substitute)
                        self._workspace.shapes.add(user, new.graph)
                results.update({key: substitutes.get(old, old) for key, old in results.items()})
                detach(node)
        finally:
            new.nodes = [part for node in new.nodes for part in parts.get(node, [node])]

    def _objection(self, node: ir.Node, graph: ir.Graph) -> str | None:
        workspace = self._workspace
        workspace.forms.of(node, graph)  # for conditions, which do not know where it will stand
        objection = workspace.legality.objection(node) if workspace.enforces_legality else None
        try:
            if objection is None and self._condition is not None:
                self._condition(node)
        except (Refusal, Undecided) as refusal:
            return str(refusal)
        return objection

    def _key(self, match: Match, node: ir.Node) -> object:
        """Equal keys stand for the same work, which would go round in a circle if nested."""
        facts = [self._workspace.shapes[value][:2] for value in node.inputs if value]
        settings = [a.value for a in node.attributes.values() if a.type is ir.AttributeType.INTS]
        return match.rule, node.op_type, facts, settings, len(walk.subgraphs(node)) and node

    def _first_legal(
        self, node: ir.Node, outer: Replacement, within: tuple[object, ...]
    ) -> tuple[Replacement, Results] | None:
        for match in self._matches(node) if len(within) < _MAX_DEPTH else ():
            if (key := self._key(match, node)) in within:
                continue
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
                self._legalize(inner, results, (*within, key))
            except (Refusal, Undecided):
                inner.discard()
            else:
                self._errors.append(match.rule.error)
                return inner, results
        return None
