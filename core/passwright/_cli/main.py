"""The process: from arguments to an exit status, with every error as a message."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import importlib_metadata
import onnx_ir as ir

from passwright._api.job import VerificationError
from passwright._cli import display, grammar
from passwright._cli.commands import BAD_USAGE, COMMANDS, DONE, FAULT
from passwright._cli.display import say
from passwright._support.errors import UsageError, one_line

_TRACEBACK_HINT = "PASSWRIGHT_TRACEBACK=1 shows where"


def main(argv: Sequence[str] | None = None) -> int:
    try:
        parser = grammar.parser()
        args = parser.parse_args(argv)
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


def run() -> NoReturn:
    """The console script."""
    # A model is a great many small objects that all stay alive, so frequent collections are futile.
    gc.freeze()
    gc.set_threshold(200_000)
    try:
        status = main()
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as under `| head`
        status = 141
    # Taking the model and the libraries apart again would be a tenth of a small run.
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)
