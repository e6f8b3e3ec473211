"""Observers of a run."""

import onnx_ir as ir


class Instrument:
    """Override either method. An instrument looks at the model, and never changes it.

    Rule passes that share a sweep all begin before it and end after it.
    """

    def before_pass(self, name: str, model: ir.Model) -> None:
        """Called as a pass begins."""

    def after_pass(self, name: str, model: ir.Model, changes: int) -> None:
        """Called when a pass has ended."""
