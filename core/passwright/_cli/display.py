"""Writing to a terminal or a pipe. Whatever came from a model or a pack is shown as plain text."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

import onnx_ir as ir

from passwright._passes.instrument import Instrument

_MAX_WIDTH = 60  # a longer cell pushes only its own row aside


def plain(text: object) -> str:
    """Text with terminal controls spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(text: object = "", file: TextIO | None = None) -> None:
    print(*map(plain, str(text).split("\n")), sep="\n", file=file)


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()
) -> None:
    cells = [header, *([plain(cell) for cell in row] for row in rows)]
    if sys.stdout.isatty():
        _terminal_table(cells, right)
        return
    widths = [min(max(map(len, column)), _MAX_WIDTH) for column in zip(*cells)]
    for row in cells:
        aligned = (
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths))
        )
        print("  ".join(aligned).rstrip())


def _terminal_table(cells: Sequence[Sequence[str]], right: Sequence[int]) -> None:
    """With a bold header, and the last column wrapped to the window."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for index, title in enumerate(cells[0]):
        justify: Any = "right" if index in right else "left"
        grid.add_column(title, justify=justify, no_wrap=index < len(cells[0]) - 1)
    for row in cells[1:]:
        grid.add_row(*map(Text, row))
    Console().print(grid)


@contextlib.contextmanager
def progress() -> Iterator[list[Instrument]]:
    """Instruments that name the running pass, if there is a terminal to name it on."""
    if not sys.stderr.isatty():
        yield []
        return
    from rich.console import Console
    from rich.text import Text

    class Spinner(Instrument):
        def before_pass(self, name: str, model: ir.Model) -> None:
            status.update(Text(f"{plain(name)} ({len(model.graph)} nodes)"))

        def after_pass(self, name: str, model: ir.Model, changes: int) -> None:
            status.update(Text(f"finishing ({len(model.graph)} nodes)"))

    with Console(stderr=True).status("loading") as status:
        yield [Spinner()]
