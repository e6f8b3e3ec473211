"""Building what a pattern matches, which makes the pattern a kernel's reference body."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from passwright._rewrite.builder import Builder
from passwright._rewrite.patterns import (
    ANY,
    Call,
    Either,
    Literal,
    Named,
    Output,
    Pattern,
    Variable,
)
from passwright._run.workspace import Workspace
from passwright._support.errors import Refusal, UsageError


def check_buildable(pattern: Pattern, parameters: list[str], label: str) -> None:
    """Raise unless the parameters say all that is needed to build the pattern again."""

    def check_name(name: str) -> None:
        if name not in (ANY, *parameters):
            raise UsageError(f"{label}: the pattern's {name!r} must be a parameter")

    match pattern:
        case Variable(name, many) if name == ANY or many:
            raise UsageError(f"{label}: give each input of the pattern a name, and no _ or *")
        case Variable(name):
            check_name(name)
        case Named(_, inner):
            check_buildable(inner, parameters, label)
        case Either(options):
            for option in options:
                check_buildable(option, parameters, label)
        case Output(call):
            if len(call.operators) != 1:
                raise UsageError(
                    f"{label}: {call} could be several operators; "
                    "give each a @kernel line with an attribute that tells them apart"
                )
            check_name(call.rest or ANY)
            for each in call.attributes.values():
                check_name(each.name if isinstance(each, Variable) else ANY)
            for each_input in call.inputs:
                check_buildable(each_input, parameters, label)


class BodyBuilder:
    def __init__(self, op: Builder, arguments: Mapping[str, Any]) -> None:
        self._op, self._arguments = op, arguments
        self._results: dict[Call, Any] = {}

    def build(self, pattern: Pattern) -> Any:
        match pattern:
            case Variable(name):
                return self._arguments[name]
            case Literal(value):
                return value
            case Named(_, inner):
                return self.build(inner)
            case Either(options):
                return self._first_that_builds(options)
            case Output(call, index):
                if call not in self._results:
                    self._results[call] = self._call(call)
                results = self._results[call]
                return results[index] if isinstance(results, tuple) else results

    def _first_that_builds(self, options: tuple[Pattern, ...]) -> Any:
        """The options mean the same, but an opset may lack the operators of some."""
        for option in options[:-1]:
            try:
                return self.build(option)
            except Refusal:
                continue
        return self.build(options[-1])

    def _call(self, call: Call) -> Any:
        [operator], inputs = call.operators, [self.build(each) for each in call.inputs]
        attrs = dict(self._arguments.get(call.rest or ANY) or {})
        for name, each in call.attributes.items():
            attrs[name] = (
                each.value if isinstance(each, Literal) else self._arguments.get(each.name)
            )
        if call.max_outputs:
            attrs["outputs"] = call.max_outputs
        domain, _, name = operator.rpartition("::")
        if not domain:
            if name == "Pow" and isinstance(inputs[1], int):  # old opsets take only floats there
                inputs[1] = float(inputs[1])
            return getattr(self._op, name)(*inputs, **attrs)
        versions = Workspace.active().operators.versions(domain, name)
        if not versions:
            raise Refusal(f"no pack declares {operator}")
        return self._op.call(versions[max(versions)], *inputs, **attrs)
