"""Passes that stand for a function, a list, or a pass of another kind."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._passes.base import (
    Pass,
    PassResult,
    applied_passes,
    construct,
    record_applied,
    transplant,
)
from passwright._passes.context import Context
from passwright._passes.node_passes import RulePass
from passwright._passes.registrar import PassRegistrar
from passwright._rewrite.rules import Rule


class FunctionPass(Pass):
    """`function(model)` or `function(model, context)`, with attributes as keywords."""

    _function: Callable[..., Any]

    def run(self, model: ir.Model, context: Context) -> Any:
        outcome = construct(
            self._function, self._attrs() | _context_for(self._function, context), model
        )
        result = outcome.model if isinstance(outcome, ir.passes.PassResult) else outcome
        if isinstance(result, ir.Model):
            transplant(model, result)
            return None if outcome is result else int(outcome.modified)
        return outcome


def _context_for(function: Callable[..., Any], context: Context) -> dict[str, Context]:
    return {
        name: context
        for name, each in inspect.signature(function).parameters.items()
        if is_context(each)
    }


def is_context(parameter: inspect.Parameter) -> bool:
    return parameter.name in ("context", "ctx") or "Context" in str(parameter.annotation)


class ForeignPass(Pass):
    """Any other `PassBase`, made when it is needed so that it sees the latest attributes."""

    _make: Callable[[Mapping[str, Any]], ir.passes.PassBase]

    def _inner(self) -> ir.passes.PassBase:
        attrs = self._attrs()
        made = vars(self).get("_made")
        if made is None or any(made[0][name] is not value for name, value in attrs.items()):
            made = vars(self)["_made"] = attrs, self._make(attrs)
        return made[1]

    @property
    def in_place(self) -> bool:
        return self._inner().in_place

    @property
    def changes_input(self) -> bool:
        return self._inner().changes_input

    def run(self, model: ir.Model, context: Context) -> Any:
        return self._inner()(model)


class RuleList(RulePass):
    _given: Sequence[Rule]

    def _rules(self) -> Sequence[Rule]:
        return self._given


class PassList(Pass):
    """Several passes under one name, run in order."""

    _members: Sequence[Pass]

    def run(self, model: ir.Model, context: Context) -> Any:
        results = []
        for member in self._members:
            context._workspace.operators.add(*member._registrar._operators)
            member._check_ready(model)
            results.append(member._call_in(context, model))
            transplant(model, results[-1].model)
            record_applied(model, (*applied_passes(model), member.name))
            context.refresh()
        counts = [result.count for result in results if isinstance(result, PassResult)]
        return PassResult(model, any(result.modified for result in results), sum(counts))


def creator_of(
    cls: type[Pass], **private: Any
) -> Callable[[PassRegistrar, Mapping[str, Any]], Pass]:
    def create(registrar: PassRegistrar, attrs: Mapping[str, Any]) -> Pass:
        instance = cls.__new__(cls)
        vars(instance).update(private)
        return instance._adopt(registrar, attrs)

    return create
