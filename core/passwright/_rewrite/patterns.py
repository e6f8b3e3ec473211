"""Parsing a rule's pattern, which is written in a small part of Python's syntax."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import onnx

from passwright._ir.canonical_ops import suggest_operator
from passwright._support.errors import UsageError, suggest

ANY = "_"
MAX_LENGTH = 10_000


@dataclasses.dataclass(eq=False)
class Variable:
    name: str
    many: bool = False


@dataclasses.dataclass(eq=False)
class Literal:
    value: Any


@dataclasses.dataclass(eq=False)
class Call:
    operators: tuple[str, ...]  # empty for any operator
    inputs: tuple[Pattern, ...]
    attributes: dict[str, Variable | Literal]
    rest: str | None  # the name for the attributes that are not mentioned
    max_outputs: int | None = None  # where the pattern lists them all

    def __str__(self) -> str:
        return " or ".join(self.operators) or "an operator"


@dataclasses.dataclass(eq=False)
class Output:
    call: Call
    index: int = 0


@dataclasses.dataclass(eq=False)
class Named:
    name: str
    pattern: Pattern


@dataclasses.dataclass(eq=False)
class Either:
    options: tuple[Pattern, ...]


Pattern = Variable | Literal | Output | Named | Either


class Mention(NamedTuple):
    name: str
    depth: int | None = None  # how many nodes lie between it and the result; None for an attribute
    is_operand: bool = False  # an input of the whole pattern


def parse(text: str) -> list[Pattern]:
    """The pattern's results. Earlier statements name the values that later ones share."""
    try:
        if len(text) > MAX_LENGTH:
            raise SyntaxError(f"it is longer than the limit of {MAX_LENGTH} characters")
        return _Parser().results(ast.parse(text).body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error) or "it nests too deep"
        reason += "; write a custom operator as domain.Name" * ("::" in text)
        raise UsageError(f"bad pattern {' '.join(text.split())[:200]!r}: {reason}") from None


class _Parser:
    def __init__(self) -> None:
        self._named: dict[str, Named] = {}
        self._free: set[str] = set()

    def results(self, statements: list[ast.stmt]) -> list[Pattern]:
        results: list[Pattern] = []
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    results = [self._define(name, self._value(value))]
                case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Call() as value):
                    call = self._call(value)
                    if names and ast.unparse(names[-1]) == f"*{ANY}":
                        names = names[:-1]
                    else:
                        call.max_outputs = len(names)
                    results = [
                        self._define(ast.unparse(name), Output(call, index))
                        for index, name in enumerate(names)
                    ]
                case ast.Expr(value=value) if statement is statements[-1]:
                    values = value.elts if isinstance(value, ast.Tuple) else [value]
                    results = [self._value(each) for each in values]
                case _:
                    raise SyntaxError(f"expected 'name = Op(...)', got {ast.unparse(statement)!r}")
        if not results or not all(map(_is_computed, results)):
            raise SyntaxError("it must end in an operator")
        used = {each.name for result in results for each in names_in(result)}
        if unused := [n for n in self._named if n not in used and n != ANY]:
            raise SyntaxError(f"{unused[0]!r} is never used")
        return results

    def _define(self, name: str, pattern: Pattern) -> Pattern:
        if name == ANY:
            return pattern
        if name in self._named or name in self._free or not name.isidentifier():
            raise SyntaxError(f"{name!r} is already in use")
        self._named[name] = Named(name, pattern)
        return self._named[name]

    def _value(self, node: ast.expr) -> Pattern:
        match node:
            case ast.Name(id=name) if name in self._named:
                return self._named[name]
            case ast.Name(id=name):
                self._free.add(name)
                return Variable(name)
            case ast.Starred(value=ast.Name(id=name)):
                return Variable(name, many=True)
            case ast.NamedExpr(target=ast.Name(id=name), value=value):
                return self._define(name, self._value(value))
            case ast.BinOp(op=ast.BitOr()):
                return Either((self._value(node.left), self._value(node.right)))
            case ast.Call():
                return Output(self._call(node))
        return _literal(node)

    def _call(self, node: ast.Call) -> Call:
        operators = _operators(node.func)
        inputs = tuple(self._value(each) for each in node.args)
        attributes: dict[str, Variable | Literal] = {}
        rest = None
        for keyword in node.keywords:
            name = keyword.value.id if isinstance(keyword.value, ast.Name) else None
            if keyword.arg is not None and name in onnx.TensorProto.DataType.keys():  # noqa: SIM118
                _check_attribute(operators, keyword.arg)
                attributes[keyword.arg] = Literal(onnx.TensorProto.DataType.Value(name))
            elif keyword.arg is not None:
                _check_attribute(operators, keyword.arg)
                attributes[keyword.arg] = Variable(name) if name else _literal(keyword.value)
            elif name is None:
                raise SyntaxError("** takes a name")
            else:
                rest = name
        return Call(operators, inputs, attributes, rest)


def _literal(node: ast.expr) -> Literal:
    try:
        return Literal(ast.literal_eval(node))
    except ValueError:
        raise SyntaxError(f"cannot match {ast.unparse(node)!r}") from None


def _operators(node: ast.expr) -> tuple[str, ...]:
    match node:
        case ast.Name(id=name) if name == ANY:
            return ()
        case ast.Name(id=name) if onnx.defs.has(name):
            return (name,)
        case ast.Name(id=name):
            hint = suggest_operator(name) or f"; write a custom one as domain.{name}"
            raise SyntaxError(f"ONNX has no operator {name!r}{hint}")
        case ast.Attribute(value=ast.Constant(value=str(domain))):
            return (f"{domain}::{node.attr}",)
        case ast.Attribute():
            return (f"{ast.unparse(node.value)}::{node.attr}",)
        case ast.BinOp(op=ast.BitOr()):
            return _operators(node.left) + _operators(node.right)
    raise SyntaxError(f"{ast.unparse(node)!r} is not an operator")


@functools.cache
def _attributes_of(op: str) -> list[str]:
    return list(onnx.defs.get_schema(op).attributes)


def _check_attribute(operators: tuple[str, ...], name: str) -> None:
    if operators and all("::" not in op for op in operators):
        known = {each for op in operators for each in _attributes_of(op)}
        if name not in known:
            hint = (
                suggest(name, known) or "; patterns use the newest form, where it may be an input"
            )
            raise SyntaxError(f"{' | '.join(operators)} has no attribute {name!r}{hint}")


def _is_computed(pattern: Pattern) -> bool:
    if isinstance(pattern, Either):
        return all(map(_is_computed, pattern.options))
    return (
        _is_computed(pattern.pattern) if isinstance(pattern, Named) else isinstance(pattern, Output)
    )


def calls_at(pattern: Pattern) -> list[Call] | None:
    """The calls that could produce the value, or None if it need not come from a node."""
    match pattern:
        case Output(call):
            return [call]
        case Named(_, inner):
            return calls_at(inner)
        case Either(options):
            found = [calls_at(option) for option in options]
            return None if None in found else [call for calls in found for call in calls or ()]
    return None


def names_in(result: Pattern) -> Iterator[Mention]:
    pending, seen = [(result, 0)], set()
    while pending:
        item = pattern, depth = pending.pop()
        if item in seen:
            continue
        seen.add(item)
        if isinstance(pattern, Variable):
            yield Mention(pattern.name, depth, is_operand=True)
        elif isinstance(pattern, Named):
            yield Mention(pattern.name, depth)
            pending.append((pattern.pattern, depth))
        elif isinstance(pattern, Either):
            pending += [(option, depth) for option in pattern.options]
        elif isinstance(pattern, Output):
            call = pattern.call
            pending += [(each, depth + 1) for each in call.inputs]
            names = [each.name for each in call.attributes.values() if isinstance(each, Variable)]
            yield from map(Mention, [*names, call.rest] if call.rest else names)


def size_of(results: Sequence[Pattern]) -> int:
    """The number of operators that a pattern mentions."""
    pending, calls = list(results), set()
    while pending:
        match pending.pop():
            case Named(_, inner):
                pending.append(inner)
            case Either(options):
                pending += options
            case Output(call) if call not in calls:
                calls.add(call)
                pending += call.inputs
    return len(calls)
