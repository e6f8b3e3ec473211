"""A rule: a pattern, and a function from what it matched to the replacement."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import typing
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir

from passwright._ir.const import Const
from passwright._rewrite import patterns
from passwright._support import attributes
from passwright._support.errors import UsageError, suggest

_IS_DEFERRED = contextvars.ContextVar("is_deferred", default=False)


class Parameter(NamedTuple):
    """What a rule's annotation asks of a name. For `*name`, what it asks of each element."""

    kind: Any  # ir.Value, ir.Node, Const, or the content of a constant: int, float or list
    optional: bool

    @classmethod
    def read(cls, annotation: Any) -> Parameter:
        options = attributes.alternatives(annotation)
        kind, optional = options[0], type(None) in options
        if inner := typing.get_args(kind):
            element = cls.read(inner[0])
            return (
                element
                if element.kind in (ir.Value, Const) and inner[0] is not Any
                else cls(list, optional)
            )
        return cls(kind if kind in (ir.Node, Const, int, float, list) else ir.Value, optional)


class CompiledRule:
    """A parsed pattern, with what the function's signature asks of each name in it."""

    def __init__(
        self,
        pattern: str,
        function: Callable[..., Any],
        *,
        tolerance: float = 0.0,
        shared: bool | Collection[str] = False,
        may_grow: bool = False,
        rounds: bool = False,
        error: float = 0.0,
    ) -> None:
        self.name = function.__name__
        self.pattern = inspect.cleandoc(pattern).strip()
        self.doc = inspect.getdoc(function) or ""
        self.function, self.tolerance = function, tolerance
        self.may_grow, self.rounds, self.error = may_grow, rounds or error > 0, error
        self.shared = {shared} if isinstance(shared, str) else shared
        self.results = patterns.parse(self.pattern)
        owner = f"rule {self.name!r}"
        annotations = attributes.annotations_of(owner, function)
        names = list(inspect.signature(function).parameters)
        self.is_method = names[:1] == ["self"]
        self.parameters = {
            name: Parameter.read(annotations.get(name)) for name in names[1 + self.is_method :]
        }
        self.names = [dict.fromkeys(patterns.names_in(result)) for result in self.results]
        mentions = [each for names in self.names for each in names]
        known = {each.name for each in mentions}
        if not names[self.is_method :] or names[self.is_method] in known:
            raise UsageError(f"{owner}: its first parameter must be the builder, op")
        for name in [*self.parameters, *(() if isinstance(self.shared, bool) else self.shared)]:
            if name not in known:
                raise UsageError(f"{owner}: the pattern has no {name!r}{suggest(name, known)}")
        self.operands = self.parameters.keys() & {m.name for m in mentions if m.is_operand}
        self.size = patterns.size_of(self.results)
        self.calls = patterns.calls_at(self.results[0]) or []


class Rule:
    """Make one with `@rule`."""

    def __init__(self, pattern: str, function: Callable[..., Any], **options: Any) -> None:
        self.name, self.pattern = function.__name__, inspect.cleandoc(pattern).strip()
        self.__doc__ = inspect.getdoc(function) or ""
        self._compile = functools.cache(lambda: CompiledRule(self.pattern, function, **options))
        if not _IS_DEFERRED.get():
            self._compile()  # so that a mistake is reported at its line

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


def compiled(rule: Rule) -> CompiledRule:
    return rule._compile()  # noqa: SLF001


@contextlib.contextmanager
def parsed_on_first_use() -> Iterator[None]:
    """For rules that are known to be valid, most of which a run does not need."""
    token = _IS_DEFERRED.set(True)
    try:
        yield
    finally:
        _IS_DEFERRED.reset(token)


def rule(
    pattern: str,
    *,
    tolerance: float = 0.0,
    shared: bool | Collection[str] = False,
    may_grow: bool = False,
    rounds: bool = False,
    error: float = 0.0,
) -> Callable[[Callable[..., Any]], Rule]:
    """Decorate `def name(op, <names from the pattern>)`, which returns the replacement.

    `tolerance` is the relative error allowed in the pattern's literals. `shared` names the inner
    values that may have other users, and then stay (True for all). `may_grow` allows new
    constants that are larger than the ones they replace. `rounds` says that the replacement
    rounds floats differently, so that the engine refuses it where the last bit matters. `error`
    marks an approximation, and bounds the relative error that it may cause in an output.
    """
    if not isinstance(pattern, str):
        raise UsageError('@rule takes a pattern, as in @rule("Relu(Relu(x))")')
    return lambda function: Rule(
        pattern,
        function,
        tolerance=tolerance,
        shared=shared,
        may_grow=may_grow,
        rounds=rounds,
        error=error,
    )
