"""The process: from arguments to an exit status, with every error as a message."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence

import importlib_metadata

from passwright._cli import grammar
from passwright._cli.commands import COMMANDS
from passwright._cli.display import say
from passwright._cli.status import BAD_USAGE, DONE, report_error
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import catalog_of


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe's code page may lack a model's names
            stream.reconfigure(errors="backslashreplace")
    try:
        parser = grammar.parser(catalog_of(default_registry()))
        args = parser.parse_args(grammar.with_shapes_joined(sys.argv[1:] if argv is None else argv))
        if args.version:
            say(f"passwright {importlib_metadata.version('passwright')}")
            return DONE
        if args.command is None:
            parser.print_help(sys.stderr)
            return BAD_USAGE
        return COMMANDS[args.command](args)
    except Exception as error:
        return report_error(error)
