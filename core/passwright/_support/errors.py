"""Errors, and the wording of their messages. A pass that fails raises onnx-ir's `PassError`."""

import difflib
import enum
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any


class UsageError(ValueError):
    """A name, attribute or choice that cannot be honoured."""


class ModelError(UsageError):
    """A model that is missing, malformed, or beyond a stated limit."""


class Refusal(Exception):
    """A rewrite does not apply, for this reason."""


class CannotCheck(Exception):
    """Neither equal nor different can be said of two models, for this reason."""


class Picklable(Exception):
    """For an error whose arguments are not its message, which `pickle` takes them for."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), self.args), vars(self)


def _restored(cls: type[Exception], args: tuple[object, ...]) -> Exception:
    error = cls.__new__(cls)
    error.args = args
    return error


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause that offers the nearest of the known names, or nothing."""
    known = sorted(known)
    near = [each for each in known if each != name and each.lower() == name.lower()]
    near = near or difflib.get_close_matches(name, known, n=3)
    return f"; did you mean {' or '.join(map(repr, near))}?" if near else ""


def some_of(items: Sequence[str], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def root_cause(error: BaseException) -> BaseException:
    """The innermost cause of an error, or the first on the way there that is the user's."""
    while error.__cause__ is not None and not isinstance(error, UsageError):
        error = error.__cause__
    return error


def one_line(error: BaseException, limit: int = 400) -> str:
    """The root cause of an error, on one line."""
    error = root_cause(error)
    text = " ".join(str(error).split())
    if not isinstance(error, UsageError):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return text if len(text) <= limit else f"{text[:limit]}..."


def cause_of(error: OSError) -> str:
    """What went wrong with a file, for a message that names it already."""
    return (error.strerror or str(error)).lower()


def brief(value: object) -> str:
    """A value that was not what it should be: its type, and how it starts."""
    text = " ".join(reprlib.repr(value.value if isinstance(value, enum.Enum) else value).split())
    return f"{type(value).__name__} {text}"
