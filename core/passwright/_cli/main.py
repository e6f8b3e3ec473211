"""The process: from arguments to an exit status, with every error as a message."""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import io
import sys
from collections.abc import Iterator, Sequence

from passwright._cli import grammar
from passwright._cli.commands import COMMANDS
from passwright._cli.display import say
from passwright._cli.optimizing import optimize
from passwright._cli.status import BAD_USAGE, DONE, report_error
from passwright._plugins.catalog import Catalog
from passwright._plugins.loader import default_registry, standard_registry
from passwright._plugins.registry import catalog_of


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe's code page may lack a model's names
            stream.reconfigure(errors="backslashreplace")
    try:
        words = grammar.with_shapes_joined(sys.argv[1:] if argv is None else argv)
        if grammar.is_plain_run(words):  # it starts sooner without the other packs
            registry = standard_registry()
            return optimize(grammar.parser(catalog_of(registry)).parse_args(words), registry)
        with _loaded(grammar.files_to_load(words)) as catalog:
            return _run(grammar.parser(catalog), words)
    except Exception as error:
        return report_error(error)


@contextlib.contextmanager
def _loaded(files: Sequence[str]) -> Iterator[Catalog]:
    """The files are packs for this command only. They come first, since they may bring flags."""
    registry = default_registry()
    catalog = catalog_of(registry)
    before = catalog.copy()
    try:
        for file in files:
            registry.add_pack(file)
        yield catalog
    finally:
        vars(catalog).update(vars(before))


def _run(parser: argparse.ArgumentParser, words: Sequence[str]) -> int:
    args = parser.parse_args(words)
    if args.version:
        say(f"passwright {importlib.metadata.version('passwright')}")
        return DONE
    if args.command is None:
        parser.print_help(sys.stderr)
        return BAD_USAGE
    return COMMANDS[args.command](args)
