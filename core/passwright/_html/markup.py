"""HTML in which all text is escaped, unless it was built here."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

MAX_ROWS = 200  # of a table; the JSON report has them all


class Markup(str):
    """Text that is HTML already."""


def escaped(content: object) -> str:
    if isinstance(content, Markup):
        return content
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(content))
    return html.escape(text)


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """An attribute's underscores become hyphens, but for one at its end, as in `class_`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>{''.join(map(escaped, children))}</{name}>")


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()
) -> Markup:
    def row(kind: str, cells: Sequence[object]) -> Markup:
        styles = [{"class_": "number"} if index in right else {} for index in range(len(cells))]
        return tag("tr", *(tag(kind, cell, **style) for cell, style in zip(cells, styles)))

    listed = list(rows)
    body = [row("td", cells) for cells in listed[:MAX_ROWS]]
    if more := len(listed) - len(body):
        body.append(tag("tr", tag("td", f"and {more:,} more", colspan=len(header))))
    return tag("table", tag("thead", row("th", header)), tag("tbody", *body))


def folded(summary: object, *children: object, is_open: bool = False) -> Markup:
    return tag("details", tag("summary", summary), *children, **({"open": ""} if is_open else {}))
