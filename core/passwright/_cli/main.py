"""The process: from arguments to an exit status, with every error as a message."""

from __future__ import annotations

import io
import os
import sys
import traceback
from collections.abc import Sequence

import importlib_metadata
import onnx_ir as ir

from passwright._api.verifying import VerificationError
from passwright._cli import display, grammar
from passwright._cli.commands import BAD_USAGE, COMMANDS, DONE, FAULT
from passwright._cli.display import say
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import catalog_of
from passwright._support.errors import UsageError, one_line, root_cause

_TRACEBACK_HINT = "PASSWRIGHT_TRACEBACK=1 shows where"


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
    except (KeyboardInterrupt, BrokenPipeError):
        raise
    except Exception as error:
        if os.environ.get("PASSWRIGHT_TRACEBACK"):
            traceback.print_exc()
        if isinstance(root_cause(error), MemoryError):
            say("error: there is not enough memory for this model", sys.stderr)
            return BAD_USAGE
        if isinstance(error, UsageError):
            say(f"error: {display.plain(error)}", sys.stderr)
            return BAD_USAGE
        if isinstance(error, VerificationError):
            say(f"{error}\nThe output was not written.", sys.stderr)
        elif isinstance(error, ir.passes.PassError):
            hint = f"\n{_TRACEBACK_HINT}." if error.__cause__ else ""
            say(f"error: {error}{hint}", sys.stderr)
        else:
            say(f"error: {one_line(error)} ({_TRACEBACK_HINT})", sys.stderr)
        return FAULT
