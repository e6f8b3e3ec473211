"""The worklist that applies the rules of any number of passes in about one sweep."""

from __future__ import annotations

import collections
import heapq
import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from passwright._analysis.failing_branches import seems_to_fail
from passwright._ir import walk
from passwright._rewrite import commit
from passwright._rewrite.bindings import Match
from passwright._rewrite.matching import Matcher
from passwright._rewrite.rules import CompiledRule
from passwright._rewrite.screening import Signature, may_match, signature_of
from passwright._run.journal import Miss, Rewrite
from passwright._run.workspace import Workspace
from passwright._support.errors import Picklable, Refusal

_MAX_GENERATIONS = 200  # of nodes that replace nodes that replace nodes


class Entry(NamedTuple):
    """A rule, with the pass that it runs for."""

    pass_name: str
    owner: Any
    rule: CompiledRule


class RuleError(Picklable):
    """A rule raised, or rules undo each other."""

    def __init__(self, rewrite: Rewrite, message: str) -> None:
        super().__init__(message)
        self.pass_name, self.rule, self.nodes = rewrite


def sweep(
    workspace: Workspace, entries: Sequence[Entry], *, largest_first: bool = False
) -> collections.Counter[str]:
    """Apply the rules until none fires. Returns the count of rewrites for each pass.

    Nodes are visited from the inputs on, so a rule whose result comes early takes the inner nodes
    of a larger one. `largest_first` visits them from the outputs back, and tries large rules first.
    """
    if largest_first:
        entries = sorted(entries, key=lambda entry: -entry.rule.size)
    return _Sweep(workspace, entries, -1 if largest_first else 1).run()


class _Sweep:
    def __init__(self, workspace: Workspace, entries: Sequence[Entry], direction: int) -> None:
        self._direction = direction
        self._workspace = workspace
        self._journal = workspace.journal
        self._by_operator: dict[str, list[tuple[int, Entry]]] = collections.defaultdict(list)
        for order, entry in enumerate(entries):
            for op in {op for call in entry.rule.calls for op in call.operators or [""]}:
                self._by_operator[op].append((order, entry))
        self._candidates: dict[tuple[str, Signature], list[tuple[Entry, Matcher]]] = {}
        # A new node takes the position of the one that it replaces.
        self._position = {node: i for i, node in enumerate(walk.nodes(workspace.model))}
        self._generation: dict[ir.Node, int] = {}
        self._serial = itertools.count(1)
        self._queue = [(direction * place, 0, node) for node, place in self._position.items()]
        heapq.heapify(self._queue)
        self._queued = set(self._position)
        self._counts: collections.Counter[str] = collections.Counter()

    def run(self) -> collections.Counter[str]:
        workspace = self._workspace
        budget = 50 * len(self._position) + 10_000
        workspace.editor.touched.clear()
        while self._queue:
            *_, node = heapq.heappop(self._queue)
            self._queued.discard(node)
            if node.graph is None or not node.outputs:
                continue
            if workspace.shapes_so_far is not None:
                workspace.shapes_so_far.refresh(node)
            rewrite = self._visit(node)
            if rewrite is None:
                continue
            budget -= 1
            generation = self._generation.get(node, 0) + 1
            if generation > _MAX_GENERATIONS or budget < 0:
                names = dict.fromkeys(
                    f"{r.pass_name} ({r.rule})" for r in self._journal.rewrites[-20:]
                )
                raise RuleError(rewrite, f"these rules keep firing: {', '.join(names)}")
            self._requeue(self._position[node], generation)
            self._counts[rewrite.pass_name] += 1
            self._journal.record(rewrite)
        return self._counts

    def _requeue(self, position: int, generation: int) -> None:
        touched = self._workspace.editor.touched
        for node in touched:
            if node.graph is not None and node not in self._queued:
                if node not in self._position:
                    self._position[node], self._generation[node] = position, generation
                self._queued.add(node)
                priority = self._direction * self._position[node]
                heapq.heappush(self._queue, (priority, next(self._serial), node))
        touched.clear()

    def _rules_for(self, op: str, signature: Signature) -> list[tuple[Entry, Matcher]]:
        if (op, signature) not in self._candidates:
            found = dict([*self._by_operator.get(op, ()), *self._by_operator.get("", ())])
            self._candidates[op, signature] = [
                (entry, Matcher(self._workspace, entry.rule, explaining=explaining))
                for _, entry in sorted(found.items())
                if (explaining := entry.pass_name == self._journal.explain)
                or may_match(entry.rule, op, signature)
            ]
        return self._candidates[op, signature]

    def _visit(self, node: ir.Node) -> Rewrite | None:
        form = self._workspace.forms.of(node)
        if form is None:
            return None
        for entry, matcher in self._rules_for(form.op, signature_of(form, self._workspace.editor)):
            start = time.perf_counter()
            rewrite = self._try(entry, matcher, node)
            tally = self._journal.rules[entry.pass_name, entry.rule.name]
            tally.seconds += time.perf_counter() - start
            if rewrite is not None:
                tally.changes += 1
                return rewrite
        return None

    def _apply(self, entry: Entry, match: Match) -> None:
        rule, editor = entry.rule, self._workspace.editor
        match.check_users(editor)
        owner, arguments = (entry.owner,) if rule.is_method else (), match.arguments(editor)
        commit.attempt(
            self._workspace,
            match.roots,
            lambda op: rule.function(*owner, op, **arguments),
            label=(entry.pass_name, rule.name),
            matched=match.nodes,
            may_grow=rule.may_grow,
            rounds=rule.rounds,
            position=self._position,
        )
        self._journal.allow_error(entry.pass_name, rule.error)

    def _cannot_run(self, match: Match) -> bool:
        """A branch that is never taken may name axes that its values lack, which trips a rule."""
        workspace, graph = self._workspace, walk.graph_of(match.nodes[0])
        return workspace.editor.root(graph) is not graph and any(
            seems_to_fail(workspace.shapes, workspace.forms, node) for node in match.nodes
        )

    def _try(self, entry: Entry, matcher: Matcher, node: ir.Node) -> Rewrite | None:
        rule = entry.rule
        for match in matcher.matches(node):
            labels = [(each, each.outputs[0].name) for each in match.nodes]
            try:
                self._apply(entry, match)
            except Refusal as refusal:
                matcher.miss(str(refusal), complete=True)
            except Exception as error:
                if self._cannot_run(match):
                    matcher.miss("a matched node could never run", complete=True)
                    continue
                where = f"rule {rule.name!r} at {walk.describe(node)}"
                rewrite = Rewrite(entry.pass_name, rule.name, (walk.describe(node),))
                raise RuleError(rewrite, where) from error
            else:
                nodes = tuple(f"{walk.operator_name(n)} {n.name or name!r}" for n, name in labels)
                return Rewrite(entry.pass_name, rule.name, nodes[::-1])
        if matcher.nearest is not None:
            depth, near, reason = matcher.nearest
            nodes = tuple(map(walk.describe, near[::-1] or [node]))
            self._journal.misses[rule, node] = Miss(
                entry.pass_name, rule.name, nodes, reason, depth
            )
        return None
