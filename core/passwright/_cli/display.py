"""Writing to a terminal or a pipe. Whatever came from a model or a pack is shown as plain text."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

import onnx_ir as ir

from passwright._passes.instrument import Instrument

_PIPE_WIDTH = 10_000  # so that no row is wrapped


def plain(text: object) -> str:
    """Text with terminal controls spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(text: object = "", file: TextIO | None = None) -> None:
    print(*map(plain, str(text).split("\n")), sep="\n", file=file)


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()
) -> None:
    """On a terminal it has a bold header, and its last column is wrapped to the window."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        justify: Any = "right" if index in right else "left"
        grid.add_column(title, justify=justify, no_wrap=index < len(header) - 1)
    for row in rows:
        grid.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(grid)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


@contextlib.contextmanager
def progress(*, is_wanted: bool) -> Iterator[list[Instrument]]:
    """Instruments that name the running pass, if there is a terminal to name it on."""
    if not (is_wanted and sys.stderr.isatty()):
        yield []
        return
    from rich.console import Console
    from rich.text import Text

    class Spinner(Instrument):
        def before_pass(self, name: str, model: ir.Model) -> None:
            status.update(Text(f"{plain(name)} ({len(model.graph)} nodes)"))

        def on_progress(self, name: str, message: str) -> None:
            status.update(Text(f"{plain(name)}: {plain(message)}"))

        def after_pass(self, name: str, model: ir.Model, changes: int) -> None:
            status.update(Text(f"finishing ({len(model.graph)} nodes)"))

    with Console(stderr=True).status("loading") as status:
        yield [Spinner()]
