"""Passes that stand for a function, a list, or a pass of another kind."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._passes.base import Pass, attribute_values, call_with, info_of, run_in
from passwright._passes.context import Context, workspace_of
from passwright._passes.results import PassResult, applied_passes, record_applied, transplant


class FunctionPass(Pass):
    """`function(model)`, with the attributes and perhaps the context as keywords."""

    def __init__(self, function: Callable[..., Any], context_names: Collection[str] = ()) -> None:
        self._function, self._context_names = function, context_names

    def run(self, model: ir.Model, context: Context) -> Any:
        keywords = attribute_values(self) | dict.fromkeys(self._context_names, context)
        outcome = call_with(self._function, keywords, model)
        if isinstance(outcome, ir.passes.PassResult):
            transplant(model, outcome.model)
            return int(outcome.modified)
        if isinstance(outcome, ir.Model):
            transplant(model, outcome)
            return None
        return outcome


class ForeignPass(Pass):
    """Any other `PassBase`, made when it is needed so that it sees the latest attributes."""

    def __init__(self, make: Callable[[Mapping[str, Any]], ir.passes.PassBase]) -> None:
        self._make = make
        self._made: ir.passes.PassBase | None = None
        self._made_with: Mapping[str, Any] = {}

    def _inner(self) -> ir.passes.PassBase:
        attrs = attribute_values(self)
        if self._made is None or any(self._made_with[n] is not v for n, v in attrs.items()):
            self._made, self._made_with = self._make(attrs), attrs
        return self._made

    @property
    def in_place(self) -> bool:
        return self._inner().in_place

    @property
    def changes_input(self) -> bool:
        return self._inner().changes_input

    def run(self, model: ir.Model, context: Context) -> Any:
        return self._inner()(model)


class PassList(Pass):
    """Several passes under one name, run in order."""

    def __init__(self, members: Sequence[Pass]) -> None:
        self._members = members

    def run(self, model: ir.Model, context: Context) -> PassResult:
        results = []
        for member in self._members:
            workspace_of(context).operators.add(*info_of(member).operators)
            results.append(run_in(context, member, model))
            transplant(model, results[-1].model)
            record_applied(model, (*applied_passes(model), member.name))
            context.refresh()
        modified = any(result.modified for result in results)
        return PassResult(model, modified, sum(result.count for result in results))
