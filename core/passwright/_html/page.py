"""The page: self-contained, without scripts, and of a size that does not grow with the model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from passwright._html.drawings import Example, drawing
from passwright._html.markup import Markup, folded, table, tag
from passwright._run.report import Report, size_text

_STYLE = Path(__file__).with_name("style.css")
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""
_OPEN_ROWS = 12  # a longer table starts folded
_MAX_CELL = 200  # characters; longer text in a pack's section is data, and not for reading


def render(
    report: Report, title: str, examples: Mapping[str, Example], docs: Mapping[str, str]
) -> str:
    """`docs` has a sentence about each pass."""
    style = tag("style", Markup(_STYLE.read_text(encoding="utf-8")))
    head = tag("head", Markup(_HEAD), tag("title", f"Passwright: {title}"), style)
    packs = ", ".join(f"{name} {version}" for name, version in report.packs.items())
    body = tag(
        "body",
        tag("h1", title),
        tag(
            "p",
            f"Optimized by Passwright in {report.seconds:.2f} s, with the packs {packs}.",
            class_="quiet",
        ),
        *_verdict(report.verification),
        *_messages(report),
        *_totals(report),
        *(part for key, data in report.details.items() for part in _section(key, data)),
        *_passes(report, examples, docs),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _verdict(found: Mapping[str, Any] | None) -> Iterator[Markup]:
    if found is None:
        yield tag("p", "The outputs were not compared; --verify does that.", class_="verdict")
        return
    style = {"equal": "good", "different": "bad"}.get(found["verdict"], "doubt")
    yield tag(
        "p", tag("strong", found["verdict"]), f": {found['reason']}", class_=f"verdict {style}"
    )
    if found["tolerance"]:
        yield tag("p", f"Tolerance: {found['tolerance']}.", class_="quiet")
    errors = [(name, "-" if e is None else f"{e:.3g}") for name, e in found["errors"].items()]
    if errors:
        yield folded(
            "Errors by output",
            table(("output", "largest error"), errors, (1,)),
            is_open=len(errors) < 4,
        )
    if gaps := found["not_exercised"]:
        yield folded(f"{len(gaps)} parts were not exercised", table(("part",), zip(gaps)))


def _messages(report: Report) -> Iterator[Markup]:
    kinds = {"Warning": report.warnings, "Assumed": report.assumptions, "Note": report.notes}
    if rows := [(kind, text) for kind, texts in kinds.items() for text in texts]:
        yield table(("kind", "message"), rows)


def _totals(report: Report) -> Iterator[Markup]:
    before, after = report.before, report.after
    yield tag("h2", "Before and after")
    rows: list[tuple[object, ...]] = [
        (tag("strong", "nodes"), f"{before.nodes:,}", f"{after.nodes:,}", "")
    ]
    if before.bytes is not None and after.bytes is not None:
        rows.append((tag("strong", "size"), size_text(before.bytes), size_text(after.bytes), ""))
    counts = {
        n: (before.operators.get(n, 0), after.operators.get(n, 0))
        for n in {*before.operators, *after.operators}
    }
    most = max((max(pair) for pair in counts.values()), default=1)
    for name, pair in sorted(
        counts.items(), key=lambda item: (-abs(item[1][0] - item[1][1]), item[0])
    ):
        bars = [
            tag("div", class_=f"bar {s}", style=f"width:{160 * n / most:.0f}px")
            for s, n in zip(("old", "new"), pair)
        ]
        rows.append((name, f"{pair[0]:,}", f"{pair[1]:,}", tag("div", *bars)))
    yield table(("", "before", "after", ""), rows, (1, 2))


def _section(key: str, data: Any) -> Iterator[Markup]:
    """A pack's own section, such as `placement`: its plain fields, and a table for each list."""
    yield tag("h2", _words(key).capitalize())
    fields = _for_people(data if isinstance(data, dict) else {key: data})
    records = {name: found for name, value in fields.items() if (found := _records(value))}
    plain = [
        (_words(n), text) for n, v in fields.items() if n not in records and (text := _cell(v))
    ]
    if plain:
        yield table(("", ""), plain)
    for name, rows in records.items():
        columns = [
            c
            for c in dict.fromkeys(k for row in rows for k in _for_people(row))
            if any(_cell(r.get(c)) for r in rows)
        ]
        grid = table(
            list(map(_words, columns)), ([_cell(row.get(c)) for c in columns] for row in rows)
        )
        yield folded(f"{_words(name)} ({len(rows):,})", grid, is_open=len(rows) <= _OPEN_ROWS)


def _for_people(data: Mapping[str, Any]) -> dict[str, Any]:
    """Without the fields for programs, whose keys start with an underscore."""
    return {key: value for key, value in data.items() if not key.startswith("_")}


def _records(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, dict) and all(isinstance(each, dict) for each in value.values()):
        return [{"name": name, **each} for name, each in value.items()]
    return (
        value if isinstance(value, list) and all(isinstance(each, dict) for each in value) else []
    )


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        text = ", ".join(f"{_words(key)} {_cell(each)}" for key, each in value.items())
    elif isinstance(value, list):
        text = ", ".join(map(_cell, value))
    else:
        text = "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    is_data = max(map(len, text.split()), default=0) > _MAX_CELL or len(text) > 10 * _MAX_CELL
    return "" if is_data else text


def _words(key: str) -> str:
    return key.replace("_", " ")


def _passes(
    report: Report, examples: Mapping[str, Example], docs: Mapping[str, str]
) -> Iterator[Markup]:
    yield tag("h2", "What each pass did")
    for each in sorted(
        (row for row in report.passes if row["changes"]), key=lambda row: -row["changes"]
    ):
        name, example = each["name"], examples.get(each["name"])
        noun = "change" if each["changes"] == 1 else "changes"
        count = f"{each['changes']:,} {noun}, {each['seconds'] * 1000:.0f} ms"
        rules = ", ".join(
            f"{rule['name']} {rule['changes']:,}" for rule in each["rules"] if rule["changes"]
        )
        words = tag(
            "div",
            tag("h3", name),
            tag("p", docs.get(name, "")),
            tag("p", f"{count}; by rule: {rules}" if rules else count, class_="quiet"),
        )
        yield tag("section", words, tag("figure", *([drawing(example)] if example else [])))
    if idle := [row["name"] for row in report.passes if not row["changes"]]:
        yield folded(
            f"{len(idle)} passes changed nothing", tag("p", ", ".join(idle), class_="quiet")
        )
