"""Which nodes the chosen targets can run."""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.editor import Editor
from passwright._shapes.dims import Undecided
from passwright._support.errors import Refusal, UsageError, one_line

INTERMEDIATE_DOMAIN = "passwright"  # of operators that exist only during a run


@dataclasses.dataclass(frozen=True)
class Support:
    """What one target runs. Operators go by `Name` or `domain::Name`."""

    owner: str
    runs: Collection[str] | None = None  # None for all that it does not avoid
    avoids: Mapping[str, str] = dataclasses.field(default_factory=dict)  # each with the reason
    conditions: Mapping[str, Sequence[Callable[[ir.Node], object]]] = dataclasses.field(
        default_factory=dict
    )
    tensors: Callable[[ir.Value], object] | None = None
    by_kernels: Mapping[str, Callable[[ir.Node], object]] = dataclasses.field(default_factory=dict)
    """The operators that are legal only until kernels are chosen, each with its condition."""
    has_selected: bool = False
    """Whether the kernels have been chosen. From then on, `by_kernels` makes no node legal."""

    def runs_itself(self, operator: str) -> bool:
        return self.runs is None or operator in self.runs

    def may_run(self, operator: str) -> bool:
        return self.runs_itself(operator) or (operator in self.by_kernels and not self.has_selected)


class Legality:
    """A node is legal if every one of the targets runs it. Conditions need an active workspace."""

    def __init__(
        self, supports: Sequence[Support], editor: Editor, sealed: Collection[ir.Graph]
    ) -> None:
        self._supports, self._editor, self._sealed = supports, editor, sealed

    def is_placeholder(self, node: ir.Node) -> bool:
        """Whether the node stands for others, which are judged once they are spelled out."""
        functions = self._editor.model.functions
        return node.domain == INTERMEDIATE_DOMAIN or node.op_identifier() in functions

    def objection(self, node: ir.Node) -> str | None:
        """Why a target cannot run the node, or None if all can."""
        objection = self.objection_to_operator(node)
        if objection is None:
            return self._objection_to_tensors(node)
        return self._why_no_kernel(node) or objection

    def _why_no_kernel(self, node: ir.Node) -> str | None:
        """A better reason than the name, for an operator that a target runs only as a kernel."""
        operator = walk.operator_name(node)
        supports = [each for each in self._supports if each.has_selected]
        checks = [each.by_kernels[operator] for each in supports if operator in each.by_kernels]
        if not checks:
            return None
        return self._objection_to_tensors(node) or _first_refusal(checks, [node])

    def objection_to_name(self, operator: str) -> str | None:
        """Why a target runs no node at all of this operator."""
        for support in self._supports:
            if operator in support.avoids:
                return support.avoids[operator]
            if not support.may_run(operator):
                return f"{support.owner} does not run {operator}"
        return None

    def objection_to_operator(self, node: ir.Node) -> str | None:
        """As `objection`, but whatever the targets ask of all tensors alike."""
        if self._is_exempt(node):
            return None
        operator = walk.operator_name(node)
        checks = [check for each in self._supports for check in each.conditions.get(operator, ())]
        checks += [s.by_kernels[operator] for s in self._supports if operator in s.by_kernels]
        return self.objection_to_name(operator) or _first_refusal(checks, [node])

    def _objection_to_tensors(self, node: ir.Node) -> str | None:
        checks = [each.tensors for each in self._supports if each.tensors]
        if not checks or self._is_exempt(node):
            return None
        inputs = [value for value in node.inputs if value and not self._editor.const(value)]
        return _first_refusal(checks, [*inputs, *(v for v in node.outputs if v.name != "")])

    def _is_exempt(self, node: ir.Node) -> bool:
        is_constant = walk.operator_name(node) == "Constant"
        return is_constant or node.graph in self._sealed or self.is_placeholder(node)

    def harm(self, old: Sequence[ir.Node], new: Sequence[ir.Node]) -> str | None:
        """Why replacing `old` by `new` would leave the targets less that they can run."""
        illegal = {node: why for node in new if (why := self.objection(node))}
        if not illegal or any(map(self.is_placeholder, old)):
            return None
        old = [
            *old,
            *(n for each in old for g in walk.subgraphs(each) for n in walk.nodes_under(g)),
        ]
        if not any(map(self.objection, old)):
            return next(iter(illegal.values()))

        def is_of_illegal_kind(node: ir.Node) -> bool:
            """A device's own operator counts, since no CPU could run it instead."""
            return bool(node.domain or self.objection_to_operator(node))

        # What was illegal may stay so, but no further node may become of an illegal kind.
        allowed = [walk.operator_name(node) for node in old if is_of_illegal_kind(node)]
        for node in filter(is_of_illegal_kind, illegal):
            if walk.operator_name(node) not in allowed:
                return illegal[node]
            allowed.remove(walk.operator_name(node))
        return None


def ask(condition: Callable[..., object], /, *args: Any, **keywords: Any) -> None:
    """Refuse unless a pack's condition holds. Its faults are not those of the pass that asks."""
    name = getattr(condition, "__name__", condition)
    try:
        answer = condition(*args, **keywords)
    except (Refusal, Undecided, UsageError, MemoryError):
        raise
    except Exception as error:
        _, *frames = traceback.extract_tb(error.__traceback__)
        place = f" (at {frames[0].filename}:{frames[0].lineno})" if frames else ""
        raise UsageError(f"the condition {name!r} failed: {one_line(error)}{place}") from None
    if answer is False or answer is np.False_:
        raise Refusal(f"the condition {name!r} does not hold")


def _first_refusal(
    checks: Sequence[Callable[..., object]], subjects: Sequence[ir.Node | ir.Value]
) -> str | None:
    try:
        for check in checks:
            for subject in subjects:
                ask(check, subject)
    except (Refusal, Undecided) as refusal:
        return str(refusal)
    return None
