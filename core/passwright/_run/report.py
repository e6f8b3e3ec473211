"""What a run did, for people and as JSON."""

from __future__ import annotations

import collections
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from passwright._ir import validation, walk
from passwright._run.journal import Journal

FORMAT = 1


@dataclasses.dataclass
class Census:
    """A model's operators: in subgraphs too, with calls expanded, and without Constant."""

    nodes: int
    operators: dict[str, int]
    bytes: int | None = None  # of its files, if it has any


def count_operators(model: ir.Model) -> Census:
    bodies: dict[object, collections.Counter[str]] = {}

    def count(graph: ir.Graph) -> collections.Counter[str]:
        counts: collections.Counter[str] = collections.Counter()
        for node in walk.nodes_under(graph):
            if bodies and node.op_identifier() in bodies:
                counts += bodies[node.op_identifier()]
            else:
                counts[walk.operator_name(node)] += 1
        return counts

    for function in validation.callees_first(model):
        bodies[function.identifier()] = count(function.graph)
    counts = count(model.graph)
    del counts["Constant"]
    return Census(counts.total(), dict(sorted(counts.items())))


@dataclasses.dataclass
class Report:
    """The fields are the keys of the JSON report, and so are the keys of `details`."""

    before: Census
    after: Census
    seconds: float
    passes: list[dict[str, Any]]
    packs: dict[str, str]
    assumptions: list[str]
    warnings: list[str]
    verification: dict[str, Any] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    details: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def changes(self) -> int:
        return sum(each["changes"] for each in self.passes)

    def as_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        details = fields.pop("details")
        return {"format": FORMAT, **fields, **details}

    def to_json(self) -> str:
        return json.dumps(self.as_dict(), indent=2) + "\n"


def combined(reports: Mapping[str, Report]) -> Report:
    """The sum of the reports on a folder's models. What not all of them say names its model."""

    def total(censuses: list[Census]) -> Census:
        counts = sum(
            (collections.Counter(c.operators) for c in censuses), collections.Counter[str]()
        )
        size = sum(each.bytes or 0 for each in censuses)
        return Census(counts.total(), dict(sorted(counts.items())), size)

    def said(field: str) -> list[str]:
        lines = {name: getattr(report, field) for name, report in reports.items()}
        named = (
            line if all(line in others for others in lines.values()) else f"{name}: {line}"
            for name, own in lines.items()
            for line in own
        )
        return list(dict.fromkeys(named))

    parts = reports.values()
    return Report(
        before=total([each.before for each in parts]),
        after=total([each.after for each in parts]),
        seconds=sum(each.seconds for each in parts),
        passes=[row for each in parts for row in each.passes],
        packs={name: version for each in parts for name, version in each.packs.items()},
        assumptions=list(dict.fromkeys(line for each in parts for line in each.assumptions)),
        warnings=said("warnings"),
        notes=said("notes"),
    )


RESERVED_KEYS = frozenset({"format", *(field.name for field in dataclasses.fields(Report))})


def pass_rows(journal: Journal, packs: Mapping[str, str | None]) -> list[dict[str, Any]]:
    rules: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
    for (name, rule), tally in journal.rules.items():
        rules[name].append({"name": rule, **dataclasses.asdict(tally)})
    return [
        {
            "name": name,
            "pack": packs.get(name),
            "changes": tally.changes,
            "seconds": tally.seconds or sum(rule["seconds"] for rule in rules[name]),
            "rules": rules[name],
        }
        for name, tally in journal.passes.items()
    ]


def size_text(count: int | None) -> str:
    size = float(count or 0)
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1024
    return f"{size:.2f} GiB"
