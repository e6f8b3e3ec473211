"""Trying one rule once on a model, and noting how far its code got."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._check.subjects import Subject
from passwright._passes.base import context_for
from passwright._rewrite import driver
from passwright._rewrite.body_inference import open_workspace
from passwright._run.journal import Halt, Journal
from passwright._support.errors import one_line

Line = tuple[str, int]


@dataclasses.dataclass
class Firing:
    result: ir.Model | None = None  # if the rule fired
    refusal: str = ""
    has_matched: bool = False
    error: str | None = None  # if the rule raised
    has_assumed: bool = False
    lines: set[Line] = dataclasses.field(default_factory=set)


def fire(subject: Subject, model: ir.Model, operators: Sequence[Operator]) -> Firing:
    """The model is left as it is."""
    result, journal, firing = model.clone(), Journal(halt_after=1, explain=subject.name), Firing()
    workspace = open_workspace(result, operators, journal)
    workspace.context = context_for(workspace, subject.name)
    rule = copy.copy(subject.rule)
    rule.function = _traced(rule.function, subject.source.__module__, firing.lines)
    try:
        with workspace.activated():
            driver.sweep(
                workspace, [driver.Entry(subject.name, subject.owner, rule)], largest_first=True
            )
    except Halt:
        firing.result, firing.has_assumed = result, bool(journal.assumptions)
    except driver.RuleError as error:
        firing.error = f"it raises {one_line(error)}"
    else:
        miss = max(journal.misses.values(), key=lambda each: each.nearness, default=None)
        firing.refusal = miss.reason if miss else "the pattern did not match"
        firing.has_matched = bool(firing.lines) or (miss is not None and miss.nearness >= 10_000)
    return firing


def _traced(function: Callable[..., Any], module: str, lines: set[Line]) -> Callable[..., Any]:
    """The function, which now collects the lines that run in the author's own package."""
    package = module.partition(".")[0]

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        return on_line if frame.f_globals.get("__name__", "").partition(".")[0] == package else None

    def traced(*args: Any, **keywords: Any) -> Any:
        earlier = sys.gettrace()
        sys.settrace(on_call)
        try:
            return function(*args, **keywords)
        finally:
            sys.settrace(earlier)

    return traced
