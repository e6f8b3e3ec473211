"""The record of one run: what changed, what was assumed, and what was refused."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any, NamedTuple

import onnx_ir as ir


class Rewrite(NamedTuple):
    """One numbered change: a rule that fired, or a whole pass that is not made of rules."""

    pass_name: str
    rule: str | None
    nodes: tuple[str, ...]


class Miss(NamedTuple):
    """The nearest that a rule came to firing at one node."""

    pass_name: str
    rule: str
    nodes: tuple[str, ...]  # as far as they matched
    reason: str
    nearness: int = 0


@dataclasses.dataclass
class Tally:
    changes: int = 0
    seconds: float = 0.0


class Halt(BaseException):
    """Ends a run at a chosen rewrite. No pass should catch it."""


class Journal:
    def __init__(self, *, halt_after: int | None = None, explain: str | None = None) -> None:
        self.passes: dict[str, Tally] = {}
        self.rules: dict[tuple[str, str], Tally] = collections.defaultdict(Tally)
        self.rewrites: list[Rewrite] = []
        self.assumptions: dict[str, None] = {}
        self.notes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self.details: dict[str, Any] = {}  # packs' own sections of the report
        self.error_bounds: dict[str, float] = {}  # by lossy pass
        self.explain = explain  # the pass whose misses are wanted
        self.misses: dict[tuple[object, ir.Node], Miss] = {}
        self._halt_after = halt_after

    @property
    def is_replay(self) -> bool:
        return self._halt_after is not None

    def add_pass(self, name: str) -> Tally:
        return self.passes.setdefault(name, Tally())

    def allow_error(self, pass_name: str, bound: float) -> None:
        if bound:
            self.error_bounds[pass_name] = max(bound, self.error_bounds.get(pass_name, 0))

    def halts_within(self, count: int) -> bool:
        """Whether the run is to end within the next `count` rewrites."""
        return self._halt_after is not None and len(self.rewrites) + count >= self._halt_after

    def record(self, rewrite: Rewrite) -> None:
        self.rewrites.append(rewrite)
        self.halt_if_due()

    def halt_if_due(self) -> None:
        if self.halts_within(0):
            raise Halt
