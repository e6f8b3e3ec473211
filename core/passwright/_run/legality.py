"""Which nodes the chosen targets can run."""

from __future__ import annotations

import contextlib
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
# In the `meta` of each compiled node: the partition, as the model that the compiler was given.
COMPILED_FROM = "passwright.compiled_from"

GroupFinder = Callable[[ir.Node], Sequence[ir.Node]]  # the whole group around a node, or a refusal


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
    groups: Mapping[str, Sequence[GroupFinder]] = dataclasses.field(default_factory=dict)
    """The operators that are also legal among certain other nodes."""
    faults: Mapping[str, Sequence[Callable[[ir.Node], object]]] = dataclasses.field(
        default_factory=dict
    )
    """Conditions that bind only from the lowering on, since one fusion may lead to the next."""

    def with_faults(self) -> Support:
        names = {*self.conditions, *self.faults}
        joined = {n: [*self.conditions.get(n, ()), *self.faults.get(n, ())] for n in names}
        return dataclasses.replace(self, conditions=joined)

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
        objection = self._objection_alone(node)
        if objection is None or not any(each.groups for each in self._supports):
            return objection
        for support in self._supports:
            singly = Legality([dataclasses.replace(support, groups={})], self._editor, self._sealed)
            if objection := singly.objection(node):
                try:
                    self._group(support, node, objection)
                except (Refusal, Undecided) as refusal:
                    return str(refusal)
        return None

    def fault(self, node: ir.Node) -> str | None:
        """What a target would get wrong in the node, if it takes the node's tensors."""
        operator = walk.operator_name(node)
        checks = [check for each in self._supports for check in each.faults.get(operator, ())]
        if not checks or self._is_exempt(node) or self._objection_to_tensors(node):
            return None
        return _first_refusal(checks, [node])

    def group_of(self, node: ir.Node) -> Sequence[ir.Node]:
        """The nodes that a target runs together with `node`, which is among them; or none."""
        for support in self._supports:
            if walk.operator_name(node) in support.groups:
                with contextlib.suppress(Refusal, Undecided):
                    return self._group(support, node)
        return ()

    def _group(self, support: Support, node: ir.Node, objection: str = "") -> Sequence[ir.Node]:
        """Refuses with `objection`, unless only a group could have made the node legal."""
        operator = walk.operator_name(node)
        for find in support.groups.get(operator, ()):
            try:
                members = find(node)
            except (Refusal, Undecided) as refusal:
                objection = objection if support.runs_itself(operator) else str(refusal)
                continue
            tensors = [value for each in members for value in self.tensors(each)]
            if misfit := _first_refusal([support.tensors] if support.tensors else [], tensors):
                raise Refusal(misfit)
            return members
        raise Refusal(objection)

    def _objection_alone(self, node: ir.Node) -> str | None:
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
        return _first_refusal(checks, self.tensors(node))

    def tensors(self, node: ir.Node) -> list[ir.Value]:
        """What the node takes and gives as the model runs."""
        inputs = [value for value in node.inputs if value and not self._editor.const(value)]
        return [*inputs, *(value for value in node.outputs if value.name != "")]

    def _is_exempt(self, node: ir.Node) -> bool:
        if walk.operator_name(node) == "Constant" or (node.domain and COMPILED_FROM in node.meta):
            return True
        return node.graph in self._sealed or self.is_placeholder(node)

    def harm(self, old: Sequence[ir.Node], new: Sequence[ir.Node]) -> str | None:
        """Why replacing `old` by `new` would leave the targets less that they can run."""
        for members in map(self.group_of, old):
            left = [node for node in members if node not in old]
            if stranded := next(filter(self._objection_alone, left), None):
                return f"{stranded.op_type} would lose the group in which it runs"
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
