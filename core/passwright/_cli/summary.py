"""What a run did, for people."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from passwright._cli.display import plain, say, table
from passwright._run.report import Report, size_text
from passwright._support.errors import some_of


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
    rows.append(("size", size_text(before.bytes), size_text(after.bytes)))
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


def concerns(report: Report) -> None:
    """What even a quiet run must say."""
    for warning in report.warnings:
        say(f"warning: {plain(warning)}", sys.stderr)
    if report.verification and report.verification["verdict"] != "equal":
        say(f"{report.verification['verdict']}: {plain(report.verification['reason'])}", sys.stderr)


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
