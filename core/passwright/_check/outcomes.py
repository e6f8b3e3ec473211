"""Checking a whole pack, and what comes of it for each rule."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import onnx.printer

from passwright._check.instance import Instance
from passwright._check.search import Counterexample, Search
from passwright._check.subjects import Subject, subjects_of
from passwright._io import protos
from passwright._ir import walk
from passwright._passes.base import attribute_values, info_of
from passwright._pipeline.failures import PassFailed
from passwright._pipeline.plan import Plan
from passwright._pipeline.runner import Runner
from passwright._pipeline.selection import Choices, choose
from passwright._plugins.catalog import Catalog, Pack
from passwright._run.journal import Journal
from passwright._runtime.evaluation import Evaluator
from passwright._support.errors import UsageError
from passwright._targets.combination import DEFAULT

_TRIED_TOGETHER = 3  # of a rule's models, on which the pipeline must come to an end
_SHOWN_ELEMENTS = 24


@dataclasses.dataclass(frozen=True)
class RuleOutcome:
    """What `passwright check` has found out about one rule, kernel or decomposition."""

    name: str
    status: Literal["ok", "fault", "not exercised"]
    detail: str
    """How many models it passed, what went wrong, or its commonest refusal."""
    case: str = ""
    """For a fault, a golden case that shows it."""

    def __str__(self) -> str:
        return f"{self.name}: {self.status}: {self.detail}" + (
            f"\n\n{self.case}\n" if self.case else ""
        )


def outcomes_of(
    pack: Pack,
    catalog: Catalog,
    *,
    only: str,
    seed: int,
    effort: float,
    settings: Mapping[str, Any],
) -> Iterator[RuleOutcome]:
    subjects = list(subjects_of(pack, catalog, settings))
    owners = {each.owner.name: each.owner for each in subjects if each.owner and not each.obstacle}
    for subject in (each for each in subjects if only in each.name):
        if subject.obstacle:
            yield RuleOutcome(subject.name, "not exercised", subject.obstacle)
            continue
        search = Search(subject, catalog.operators(), seed)
        if found := search.run(effort):
            yield RuleOutcome(subject.name, "fault", found.mismatch.problem, _case(subject, found))
        elif not search.passed:
            yield RuleOutcome(subject.name, "not exercised", search.why_not_exercised)
        else:
            # The standard pack's optional passes are not meant to run all at once.
            is_alone = pack.name == catalog.standard_pack
            together = [subject.owner] if is_alone else list(owners.values())
            tried = search.passed[: math.ceil(_TRIED_TOGETHER * effort)]
            cycle = subject.owner and _cycle(subject, together, tried, catalog)
            count = len(search.passed)
            yield cycle or RuleOutcome(subject.name, "ok", f"{count} model{'s' * (count > 1)}")


def _cycle(
    subject: Subject, passes: list[Any], instances: list[Instance], catalog: Catalog
) -> RuleOutcome | None:
    """The rule runs among the default passes and those of its pack, which may undo it."""
    names = [name for each in passes for name in (*info_of(each).declared.needs, each.name)]
    settings = {f"{p.name}.{key}": v for p in passes for key, v in attribute_values(p).items()}
    base = DEFAULT if DEFAULT in catalog.targets else None
    for instance in instances:
        try:
            plan = choose(Plan(catalog), Choices(base, add=names, settings=settings))
            Runner(plan, instance.model.clone(), Journal(), Evaluator()).run()
        except PassFailed as error:
            if error.keeps_firing:
                detail = str(error).partition("\n")[0].rpartition("failed: ")[2]
                return RuleOutcome(
                    subject.name, "fault", f"rules undo each other; {detail}", _text(instance)
                )
        except UsageError:  # a pass needs what only a real run has, such as a graph attribute
            return None
    return None


def _case(subject: Subject, found: Counterexample) -> str:
    """It fails until the rule refuses the model. If the rule is to be right on it, write expect."""
    model = found.instance.model
    if subject.owner is not None:
        defaults = info_of(subject.owner).declared.attributes
        changed = [
            (k, v) for k, v in attribute_values(subject.owner).items() if defaults[k].required
        ]
        lines = [f"# run: {subject.owner.name}"]
        lines += [f"# set: {subject.owner.name}.{key}={value}" for key, value in changed]
    elif subject.kind == "kernel":
        lines = [
            "# run: select_kernels",
            *([f"# target: {subject.target}"] if subject.target else []),
        ]
    else:
        lines = ["# run: legalize", f"# avoid: {walk.operator_name(model.graph[-1])}"]
    for name, data in found.mismatch.feed.items():
        if np.size(data) <= _SHOWN_ELEMENTS:
            lines.append(f"# With {name} = {np.round(data.astype(float), 6).tolist()}")
    return "\n".join([*lines, _text(found.instance), "# refuses:"])


def _text(instance: Instance) -> str:
    proto = protos.to_proto(instance.model)
    for node in proto.graph.node:
        node.ClearField("name")
    header, _, graph = onnx.printer.to_text(proto).partition(">")
    text = f"<{' '.join(header[1:].split())}>{graph}"
    return "\n".join(line.rstrip() for line in text.strip().splitlines())
