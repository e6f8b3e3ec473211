"""Custom operators, declared once by a reference body in standard ONNX."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import onnx_ir as ir

from passwright._analysis.workspace import Refusal, Workspace
from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.const import Const
from passwright._rewrite import opset_forms
from passwright._rewrite.builder import Builder
from passwright._shapes.dims import Undecided
from passwright._shapes.facts import Fact
from passwright._support import attributes
from passwright._support.attributes import Attribute
from passwright._support.errors import UsageError

_Inference = TypeVar("_Inference", bound=Callable[..., Any])


class Operator:
    """A pack's operator. Make one with `@operator`."""

    def __init__(self, body: Callable[..., Any], domain: str, name: str, version: int) -> None:
        self.domain, self.name, self.version = domain, name, version
        self.__doc__ = inspect.getdoc(body)
        self._body = body
        self._inference: Callable[..., Any] | None = None
        self._owner = f"operator {domain}::{name}"
        if domain in ("", "ai.onnx"):
            raise UsageError(f"{self._owner}: a custom operator needs a domain of its own")
        types = attributes.annotations_of(self._owner, body)
        _, *parameters = inspect.signature(body).parameters.values()
        self._inputs = [each for each in parameters if each.kind is not each.KEYWORD_ONLY]
        for each in parameters:
            if each.kind is each.KEYWORD_ONLY and each.name not in types:
                raise UsageError(f"{self._owner}: attribute {each.name!r} needs a type annotation")
            if each in self._inputs and types.get(each.name) in (int, float, bool, str):
                raise UsageError(f"{self._owner}: put the attribute {each.name!r} after a '*'")
        self._attributes = {
            each.name: Attribute._declare(
                self._owner, each.name, types.get(each.name), each.default
            )
            for each in parameters
            if each.kind is each.KEYWORD_ONLY
        }
        self._defaults = {n: a.default for n, a in self._attributes.items() if not a.required}
        returned = types.get("return")
        is_tuple = typing.get_origin(returned) is tuple and ... not in typing.get_args(returned)
        self._output_count = len(typing.get_args(returned)) if is_tuple else 1

    def infer(self, function: _Inference) -> _Inference:
        """Decorate a function like the body, but from `Fact`s to `Fact`s, to override inference."""
        self._inference = function
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"a node of this operator is made by op.call({self.name}, ...)")

    def __repr__(self) -> str:
        return f"<{self._owner} version {self.version}>"

    def _check(self, inputs: Sequence[ir.Value | None], attrs: Mapping[str, Any]) -> list[ir.Attr]:
        """The attributes of a new node. Defaults are written out, since no runtime knows them."""
        self._padded(inputs)
        values = self._complete({name: v for name, v in attrs.items() if v is not None})
        return [self._spelt(name, v) for name, v in values.items() if v is not None]

    def _spelt(self, name: str, value: Any) -> ir.Attr:
        """A list gets its declared type, which its elements may not show."""
        declared = self._attributes[name].type_name
        kinds = {"float": "FLOATS", "int": "INTS", "str": "STRINGS"}
        found = [kind for word, kind in kinds.items() if f"[{word}" in declared]
        if isinstance(value, list | tuple) and len(found) == 1:
            return ir.Attr(name, ir.AttributeType[found[0]], value)
        return opset_forms.attribute(name, value)

    def _padded(self, inputs: Sequence[Any]) -> list[Any]:
        fixed = [each for each in self._inputs if each.kind is not each.VAR_POSITIONAL]
        if len(inputs) > len(fixed) == len(self._inputs):
            raise TypeError(f"{self._owner} takes at most {len(fixed)} inputs, got {len(inputs)}")
        padded = [*inputs, *[None] * (len(fixed) - len(inputs))]
        for parameter, value in zip(fixed, padded):
            optional = parameter.default is None or "None" in str(parameter.annotation)
            if value is None and not optional:
                raise TypeError(f"{self._owner} needs the input {parameter.name!r}")
        return padded

    def _complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute's value, in its declared type."""
        values = dict(self._defaults)
        for name, value in given.items():
            attribute = attributes.find(self._attributes, self._owner, name)
            values[name] = attribute._restore(self._owner, value)
        if missing := [name for name in self._attributes if name not in values]:
            raise UsageError(f"{self._owner} needs the attribute {missing[0]!r}")
        return {name: values[name] for name in self._attributes}

    def _arguments(self, form: CanonicalOp) -> tuple[list[Any], dict[str, Any]]:
        try:
            return self._padded(form.inputs), self._complete(form.given)
        except (TypeError, UsageError) as error:
            raise Refusal(str(error)) from None

    def _expand(self, op: Builder, form: CanonicalOp) -> list[ir.Value]:
        """Build the reference body with the node's own inputs and attributes."""
        inputs, attrs = self._arguments(form)
        built = self._body(op, *inputs, **attrs)
        if built is None:
            raise Refusal(f"{self._owner} has no reference body")
        results = built if isinstance(built, list | tuple) else [built]
        return [each.value if isinstance(each, Const) else each for each in results]

    def _facts(self, workspace: Workspace, form: CanonicalOp, graph: ir.Graph) -> list[Fact] | None:
        scratch = Builder(workspace, graph)
        try:
            with workspace.activated():
                if self._inference is None:
                    results = self._expand(scratch, form)
                    return [Fact() if v is None else workspace.shapes[v] for v in results]
                inputs, attrs = self._arguments(form)
                facts = [None if value is None else workspace.shapes[value] for value in inputs]
                found = self._inference(*facts, **attrs)
                return [found] if isinstance(found, Fact) else list(found)
        except (Refusal, Undecided):
            return None
        finally:
            scratch._discard()


def operator(
    domain: str, *, version: int = 1, name: str | None = None
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare an operator by its reference body: `def Name(op, *inputs, *, attributes)`."""
    if not isinstance(domain, str):
        raise UsageError('@operator takes a domain, as in @operator("com.acme")')
    return lambda body: Operator(body, domain, name or body.__name__, version)
