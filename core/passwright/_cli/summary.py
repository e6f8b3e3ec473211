"""What a run did, for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from passwright._analysis.report import Report
from passwright._cli.display import plain, say, table
from passwright._support.errors import some_of


def _size_text(count: int | None) -> str:
    size = float(count or 0)
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1024
    return f"{size:.2f} GiB"


def totals(report: Report) -> None:
    before, after = report.before, report.after
    counts = {
        name: (before.operators.get(name, 0), after.operators.get(name, 0))
        for name in sorted({*before.operators, *after.operators})
    }
    rows: list[Sequence[object]] = [(name, a, b) for name, (a, b) in counts.items() if a != b]
    if same := sum(a for a, b in counts.values() if a == b):
        rows.append(("(unchanged)", same, same))
    rows.append(("nodes", before.nodes, after.nodes))
    rows.append(("size", _size_text(before.bytes), _size_text(after.bytes)))
    rows.append(("time", "", f"{report.seconds:.2f} s"))
    table(("operator", "before", "after"), rows, right=(1, 2))
    for assumption in report.assumptions:
        say(f"assumed: {plain(assumption)}")
    for note in report.notes:
        say(f"note: {plain(note)}")
    for warning in report.warnings:
        say(f"warning: {plain(warning)}")
    if report.verification is None:
        say("Outputs were not compared; --verify does that.")
    else:
        verdict(report.verification)


def verdict(found: Mapping[str, Any]) -> None:
    if found["errors"]:
        rows = [(name, "-" if e is None else f"{e:.3g}") for name, e in found["errors"].items()]
        table(("output", "largest error"), rows, right=(1,))
    if found["tolerance"]:
        say(f"tolerance: {found['tolerance']}")
    if found["not_exercised"]:
        say(f"not exercised: {plain(some_of(found['not_exercised']))}")
    say(f"{found['verdict']}: {plain(found['reason'])}")


def profile(report: Report) -> None:
    rows = []
    for each in sorted(report.passes, key=lambda row: -row["seconds"]):
        rules = [rule for rule in each["rules"] if rule["changes"]]
        for row, indent in [(each, ""), *((rule, "  ") for rule in rules)]:
            rows.append((indent + row["name"], row["changes"], f"{row['seconds'] * 1000:.1f}"))
    table(("pass and rule", "changes", "ms"), rows, right=(1, 2))
