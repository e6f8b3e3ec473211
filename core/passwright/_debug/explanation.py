"""Where a pass's rules fired, and why they did not elsewhere."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from passwright._pipeline.plan import Plan
from passwright._pipeline.runner import Runner
from passwright._run.journal import Journal
from passwright._runtime.evaluation import Evaluator


@dataclasses.dataclass(frozen=True)
class Finding:
    """Like cases of one rule. Each place lists its nodes; `reason` is None where it fired."""

    rule: str | None
    reason: str | None
    places: Sequence[Sequence[str]]


def explain_pass(model: ir.Model, plan: Plan, name: str, evaluator: Evaluator) -> list[Finding]:
    """The firings, and then the misses, nearest first."""
    own_stage, index = plan.place(name)
    stages = {}
    for stage, passes in plan.stages.items():
        repeats = stage in ("simplify", "fuse") or plan.info(name).declared.repeats
        stages[stage] = passes[: index + 1] if passes is own_stage and not repeats else passes
        if passes is own_stage:
            break
    journal = Journal(explain=name)
    Runner(plan.with_stages(stages), model.clone(), journal, evaluator).run()
    fired = [(r.rule, None, r.nodes) for r in journal.rewrites if r.pass_name == name]
    misses = [miss for (_, node), miss in journal.misses.items() if node.graph is not None]
    misses.sort(key=lambda miss: -miss.nearness)
    return _grouped([*fired, *((m.rule or None, m.reason, m.nodes) for m in misses)])


def _grouped(cases: Iterable[tuple[str | None, str | None, Sequence[str]]]) -> list[Finding]:
    groups = collections.defaultdict(list)
    for rule, reason, nodes in cases:
        # Reasons that differ only in the names that they quote are alike.
        groups[rule, reason and re.sub(r" '.*'", "", reason)].append((reason, nodes))
    return [
        Finding(rule, cases[0][0], [nodes for _, nodes in cases])
        for (rule, _), cases in groups.items()
    ]
