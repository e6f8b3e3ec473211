"""Exit statuses, and the message and the status for each kind of error."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterable

import onnx_ir as ir

from passwright._api.verification_error import VerificationError
from passwright._cli.display import plain, say
from passwright._support.errors import UsageError, one_line, root_cause

DONE, FAULT, BAD_USAGE, UNCHECKED = range(4)
OF_VERDICT = {"equal": DONE, "different": FAULT, "could not check": UNCHECKED}
_TRACEBACK_HINT = "PASSWRIGHT_TRACEBACK=1 shows where"


def worst(statuses: Iterable[int]) -> int:
    return max(statuses, key=[DONE, UNCHECKED, BAD_USAGE, FAULT].index)


def report_error(error: Exception, about: str = "") -> int:
    """Print the error, with the file that it is `about`, and return its status."""
    if isinstance(error, BrokenPipeError):
        raise error
    if os.environ.get("PASSWRIGHT_TRACEBACK"):
        traceback.print_exception(error)
    place = f"{plain(about)}: " if about not in str(error) else ""
    if isinstance(root_cause(error), MemoryError):
        status, message = BAD_USAGE, f"error: {place}there is not enough memory for this model"
    elif isinstance(error, UsageError):
        status, message = BAD_USAGE, f"error: {place}{plain(error)}"
    elif isinstance(error, VerificationError):
        status, message = FAULT, f"{place}{error}\nThe output was not written."
    elif isinstance(error, ir.passes.PassError):
        hint = f"\n{_TRACEBACK_HINT}." if error.__cause__ else ""
        status, message = FAULT, f"error: {place}{error}{hint}"
    else:
        status, message = FAULT, f"error: {place}{one_line(error)} ({_TRACEBACK_HINT})"
    say(message, sys.stderr)
    return status
