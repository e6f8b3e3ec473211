"""Observers of a run."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from passwright._run.report import Report


class Instrument:
    """Override any method. An instrument looks at the model, and never changes it.

    Rule passes that share a sweep all begin before it and end after it. With `separates_passes`,
    each gets a sweep of its own, which can change the order and the names in the result.
    """

    separates_passes = False

    def before_run(self, model: ir.Model) -> None:
        """Called before the first pass."""

    def before_pass(self, name: str, model: ir.Model) -> None:
        """Called as a pass begins."""

    def on_rewrite(
        self, name: str, rule: str | None, old: Sequence[ir.Node], new: Sequence[ir.Node]
    ) -> None:
        """Called when `new` nodes have taken over from `old` ones, which are still in the graph."""

    def on_progress(self, name: str, message: str) -> None:
        """Called when a pass that takes long says what it is doing."""

    def after_pass(self, name: str, model: ir.Model, changes: int) -> None:
        """Called when a pass has ended."""

    def after_run(self, model: ir.Model, report: Report) -> None:
        """Called after the last pass."""

    def on_failure(self, error: BaseException) -> None:
        """Called in place of `after_run` when the run ends in an error."""
