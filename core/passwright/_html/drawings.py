"""A small drawing of one rewrite for each pass."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from passwright._html.markup import Markup, tag
from passwright._ir import walk
from passwright._passes.instrument import Instrument

_MAX_NODES = 12
_BOX_WIDTH, _BOX_HEIGHT, _GAP, _ARROW = 132, 24, 14, 50
_MAX_LETTERS = 18


class Box(NamedTuple):
    operator: str
    title: str
    sources: list[int]  # the earlier boxes that it reads


class Example(NamedTuple):
    rule: str | None
    old: list[Box]
    new: list[Box]


class Examples(Instrument):
    """Keeps each pass's first rewrite that is small enough to draw."""

    def __init__(self) -> None:
        self.by_pass: dict[str, Example] = {}

    def on_rewrite(
        self, name: str, rule: str | None, old: Sequence[ir.Node], new: Sequence[ir.Node]
    ) -> None:
        if name not in self.by_pass and max(len(old), len(new)) <= _MAX_NODES:
            self.by_pass[name] = Example(rule, _boxes(old), _boxes(new))


def _boxes(nodes: Sequence[ir.Node]) -> list[Box]:
    """The nodes, each after those of them that it reads."""
    places: dict[ir.Node, int] = {}
    boxes: list[Box] = []

    def place(node: ir.Node) -> int:
        if node not in places:
            sources = [place(each) for each in node.predecessors() if each in nodes]
            places[node] = len(boxes)
            boxes.append(Box(node.op_type, walk.describe(node), sources))
        return places[node]

    for node in nodes:
        place(node)
    return boxes


def drawing(example: Example) -> Markup:
    """The old nodes on the left, and the new ones on the right."""
    nothing = [Box("no node", "a value that was there already, or a constant", [])]
    left, left_width, left_height = _graph(example.old, "old", 0)
    start = left_width + _ARROW
    right, right_width, right_height = _graph(
        example.new or nothing, "new" if example.new else "none", start
    )
    width, height = start + right_width, max(left_height, right_height)
    arrow = tag("text", "→", x=left_width + _ARROW / 2, y=_BOX_HEIGHT / 2 + 1, class_="arrow")
    return tag("svg", *left, arrow, *right, width=width + 2, height=height + 2, role="img")


def _graph(boxes: Sequence[Box], style: str, left: int) -> tuple[list[Markup], int, int]:
    rows: list[int] = []
    used: collections.Counter[int] = collections.Counter()
    corners = []
    for box in boxes:
        rows.append(max((rows[source] + 1 for source in box.sources), default=0))
        corners.append(
            (left + 1 + used[rows[-1]] * (_BOX_WIDTH + _GAP), 1 + rows[-1] * (_BOX_HEIGHT + _GAP))
        )
        used[rows[-1]] += 1
    lines, shapes = [], []
    for box, (x, y) in zip(boxes, corners):
        for source_x, source_y in (corners[source] for source in box.sources):
            ends = {
                "x1": source_x + _BOX_WIDTH / 2,
                "y1": source_y + _BOX_HEIGHT,
                "x2": x + _BOX_WIDTH / 2,
                "y2": y,
            }
            lines.append(tag("line", **ends))
        label = (
            box.operator
            if len(box.operator) <= _MAX_LETTERS
            else f"{box.operator[: _MAX_LETTERS - 1]}…"
        )
        frame = tag("rect", x=x, y=y, width=_BOX_WIDTH, height=_BOX_HEIGHT, rx=5)
        text = tag("text", label, x=x + _BOX_WIDTH / 2, y=y + _BOX_HEIGHT / 2 + 1)
        shapes.append(tag("g", tag("title", box.title), frame, text, class_=style))
    width = max(used.values()) * (_BOX_WIDTH + _GAP) - _GAP
    return [*lines, *shapes], width, (max(rows) + 1) * (_BOX_HEIGHT + _GAP) - _GAP
