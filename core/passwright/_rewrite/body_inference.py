"""The shapes of a custom operator's results, from its reference body."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator, OperatorDefinition
from passwright._ir.canonical_ops import CanonicalOp
from passwright._rewrite.builder import Builder, expand_body
from passwright._rewrite.replacement import Replacement
from passwright._run.journal import Journal
from passwright._run.workspace import Workspace
from passwright._shapes.dims import Undecided
from passwright._shapes.facts import UNKNOWN, Fact
from passwright._support.errors import Refusal


def open_workspace(
    model: ir.Model, operators: Iterable[Operator] = (), journal: Journal | None = None
) -> Workspace:
    """A workspace whose shape analysis sees through these custom operators."""
    return Workspace(model, operators, journal or Journal(), _infer)


def _infer(
    workspace: Workspace, definition: OperatorDefinition, form: CanonicalOp, graph: ir.Graph
) -> list[Fact] | None:
    scratch = Replacement(workspace, graph)
    try:
        with workspace.activated():
            if definition.inference is None:
                results = expand_body(Builder(scratch), definition, form)
                return [UNKNOWN if value is None else workspace.shapes[value] for value in results]
            inputs, attrs = definition.arguments(form)
            facts = [None if value is None else workspace.shapes[value] for value in inputs]
            found = definition.inference(*facts, **attrs)
            return [found] if isinstance(found, Fact) else list(found)
    except (Refusal, Undecided):
        return None
    finally:
        scratch.discard()
