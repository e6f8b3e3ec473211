"""Errors that name the pass at fault, and those before it."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

import onnx_ir as ir

from passwright._passes.base import Pass, info_of
from passwright._rewrite.driver import RuleError
from passwright._runtime.runtime import Unavailable
from passwright._support import compat
from passwright._support.errors import Picklable, UsageError, one_line, root_cause


class PassFailed(Picklable, ir.passes.PassError):
    """A pass raised, broke the model, or would not converge."""

    def __init__(self, failed: Pass, message: str, *, keeps_firing: bool = False) -> None:
        super().__init__(message)
        self.pass_name, self.pack = failed.name, info_of(failed).declared.pack
        self.keeps_firing = keeps_firing


def failure(
    each: Pass, done: Collection[Pass], what: str, *, keeps_firing: bool = False
) -> PassFailed:
    owner = info_of(each).declared.pack
    pack = f" of pack {owner!r}" if owner else ""
    earlier = ", ".join(other.name for other in done if other is not each) or "none"
    message = f"pass {each.name!r}{pack} {what}\npasses before it: {earlier}"
    return PassFailed(each, message, keeps_firing=keeps_firing)


@contextlib.contextmanager
def blaming(each: Pass, done: Collection[Pass]) -> Iterator[None]:
    """Whatever is raised is the fault of this pass, unless it is the user's."""
    try:
        yield
    except (UsageError, PassFailed):
        raise
    except (Exception, SystemExit) as error:
        if isinstance(root := root_cause(error), UsageError | MemoryError):
            raise root from None
        if isinstance(error.__cause__, PassFailed):  # of a pass that this one has run
            raise error.__cause__ from error.__cause__.__cause__
        if isinstance(root, Unavailable):
            raise UsageError(f"pass {each.name!r} runs the model, but {root}") from None
        is_rule = isinstance(error, RuleError)
        if is_rule and error.__cause__ is None:
            raise failure(each, done, f"failed: {error}", keeps_firing=True) from error
        where = f" in {error}" if is_rule else ""
        cause = one_line(error)
        if compat.is_value_arithmetic(root):
            cause = "values have no arithmetic of their own; write op.Add(a, b) for a + b"
        raise failure(each, done, f"failed{where}: {cause}") from error
