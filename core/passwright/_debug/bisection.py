"""Finding the first bad rewrite of a run."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.const import as_const
from passwright._passes.base import PassInfo
from passwright._pipeline.plan import Plan
from passwright._pipeline.runner import Runner
from passwright._run.journal import Halt, Journal, Rewrite
from passwright._runtime.evaluation import Evaluator

_NAMED_NODES = 8


@dataclasses.dataclass(frozen=True)
class Blame:
    """The rewrite at fault. `rule` is None for a pass that is not made of rules."""

    pack: str | None
    pass_name: str
    rule: str | None
    nodes: Sequence[str]
    number: int
    reproducer: Path | None = None

    def __str__(self) -> str:
        parts = [f"pack {self.pack!r}"] if self.pack else []
        parts += [f"pass {self.pass_name!r}", *([f"rule {self.rule!r}"] if self.rule else [])]
        nodes = f", at {', '.join(self.nodes)}" if self.nodes else ""
        return f"rewrite {self.number} ({', '.join(parts)}){nodes}"


class State(NamedTuple):
    model: ir.Model
    error_bound: float  # that lossy passes have declared so far


@dataclasses.dataclass
class Replay:
    """A run that has taken place, and can be repeated up to any of its rewrites."""

    original: ir.Model
    plan: Plan
    evaluator: Evaluator
    rewrites: Sequence[Rewrite]

    def state_after(self, count: int) -> State:
        """A copy of the model as it was after the first `count` rewrites."""
        model, journal = self.original.clone(), Journal(halt_after=count)
        with contextlib.suppress(Halt):
            Runner(self.plan, model, journal, self.evaluator).run()
        return State(model, sum(journal.error_bounds.values()))

    def first_bad(self, is_bad: Callable[[State], bool], *, start: int = 1, end: int = 0) -> Blame:
        """Bisect, given that the model is bad after rewrite `end`, or else after the last."""
        is_bad_after = functools.cache(lambda count: is_bad(self.state_after(count)))
        end = end or len(self.rewrites)
        # A pass from outside the default pipeline is the likeliest, so its edges are tried first.
        for count in self._edges_of_added_pass():
            if start <= count < end:
                start, end = (start, count) if is_bad_after(count) else (count + 1, end)
        number = start + bisect.bisect_left(range(start, end), True, key=is_bad_after)
        name, rule, nodes = self.rewrites[number - 1]
        if not nodes:
            before, after = (self.state_after(n).model for n in (number - 1, number))
            nodes = _changed_nodes(before, after) or _changed_nodes(after, before)
        return Blame(self.plan.info(name).declared.pack, name, rule, nodes, number)

    def first_comparable(self) -> int:
        """States from before the interface took its final form cannot be compared."""
        shaping = {each.name for each in self.plan if shapes_interface(self.plan.info(each.name))}
        numbers = (n for n, rewrite in enumerate(self.rewrites, 1) if rewrite.pass_name in shaping)
        return max(numbers, default=1)

    def _edges_of_added_pass(self) -> list[int]:
        default = self.plan.catalog.targets.get("default")
        usual = set(default.target.add) if default else set()
        numbers = [n for n, each in enumerate(self.rewrites, 1) if each.pass_name not in usual]
        return [numbers[0] - 1, numbers[-1]] if numbers else []


def shapes_interface(info: PassInfo) -> bool:
    return info.declared.changes_interface and info.declared.stage == "prepare"


def _changed_nodes(before: ir.Model, after: ir.Model) -> tuple[str, ...]:
    def key(node: ir.Node) -> object:
        values = [v and v.name for v in (*node.inputs, *node.outputs)]
        attrs = [] if walk.subgraphs(node) else list(node.attributes.values())
        # Each replay makes its own new tensors, so only their beginnings can be compared.
        consts = [as_const(v, v.const_value) for v in node.inputs if v is not None]
        heads = [(each.shape, each.head().tobytes()) for each in consts if each]
        return node.op_identifier(), tuple(values), repr(attrs), tuple(heads)

    unchanged = {key(node) for node in walk.nodes(after)}
    changed = (node for node in walk.nodes(before) if key(node) not in unchanged)
    return tuple(map(walk.describe, itertools.islice(changed, _NAMED_NODES)))
