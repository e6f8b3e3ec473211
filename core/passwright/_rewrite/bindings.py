"""One way in which a pattern fits: whether the rule may have it, and what the rule is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.const import Const
from passwright._ir.editor import Editor
from passwright._rewrite.rules import CompiledRule
from passwright._support import compat
from passwright._support.errors import Refusal


class Match(NamedTuple):
    rule: CompiledRule
    bound: Mapping[Any, Any]  # valid until the matcher moves on
    roots: Sequence[ir.Value]
    nodes: Sequence[ir.Node]

    def check_users(self, editor: Editor) -> None:
        """Refuse if an inner value must outlive the match, and the rule does not allow that."""
        if self.rule.shared is True or len(self.nodes) == 1:
            return
        matched, exempt = set(self.nodes), self._exempt()
        found = [self.bound.get(name) for name in self.rule.operands]
        operands = [v for each in found for v in (each if isinstance(each, tuple) else [each])]
        for node in self.nodes:
            for value in () if node in exempt else node.outputs:
                if editor.is_exposed(value):
                    raise Refusal(f"{node.op_type}'s result is an output, or is to be kept")
                for user, _ in compat.uses_of(value):
                    if user not in matched:
                        other = walk.describe(user)
                        raise Refusal(f"{node.op_type}'s result is also read by {other}")
                if value in operands:
                    raise Refusal(f"{node.op_type}'s result is also an operand of the match")
                if node.graph is not self.roots[0].graph:
                    raise Refusal(f"{node.op_type} lies outside the subgraph")

    def _exempt(self) -> set[ir.Node | None]:
        """The nodes that are replaced, and those that stay for a value which the rule shares."""
        exempt = {root.producer() for root in self.roots}
        shared = self.rule.shared
        staying = [] if isinstance(shared, bool) else [self.bound.get(name) for name in shared]
        while staying:
            value = staying.pop()
            node = value.producer() if isinstance(value, ir.Value) else None
            if node is not None and node in self.nodes and node not in exempt:
                exempt.add(node)
                staying += node.inputs
        return exempt

    def arguments(self, editor: Editor) -> dict[str, Any]:
        return {
            name: _argument(editor, kind, self.bound.get(name))
            for name, (kind, _) in self.rule.parameters.items()
        }


def _argument(editor: Editor, kind: Any, found: Any) -> Any:
    if not isinstance(found, ir.Value):
        if isinstance(found, tuple):
            return [_argument(editor, kind, each) for each in found]
        return found.copy() if isinstance(found, list | dict) else found
    if kind is ir.Value:
        return found
    if kind is ir.Node:
        return found.producer()
    const = editor.const(found)
    if const is None:
        raise Refusal("a value is not a constant")
    if kind is Const:
        return const
    return const.numpy().reshape(-1).tolist() if kind is list else const.item()
