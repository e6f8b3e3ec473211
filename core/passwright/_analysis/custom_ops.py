"""Custom operators, declared once by a reference body in standard ONNX."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
import onnx_ir as ir

from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.traits import NO_TRAITS, Trait
from passwright._support import attributes
from passwright._support.errors import Refusal, UsageError

_Inference = TypeVar("_Inference", bound=Callable[..., Any])
_LIST_TYPES = {
    float: ir.AttributeType.FLOATS,
    int: ir.AttributeType.INTS,
    str: ir.AttributeType.STRINGS,
}


class OperatorDefinition:
    """What the signature of a reference body says about an operator."""

    def __init__(
        self, body: Callable[..., Any], domain: str, name: str, version: int, traits: Trait
    ) -> None:
        self.body, self.domain, self.name, self.version = body, domain, name, version
        self.traits = traits
        self.inference: Callable[..., Any] | None = None
        self.label = f"operator {domain}::{name}"
        if domain in ("", "ai.onnx"):
            raise UsageError(f"{self.label}: a custom operator needs a domain of its own")
        types = attributes.annotations_of(self.label, body)
        _, *parameters = inspect.signature(body).parameters.values()
        self._takes_any_attribute = any(each.kind is each.VAR_KEYWORD for each in parameters)
        parameters = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        self._inputs = [each for each in parameters if each.kind is not each.KEYWORD_ONLY]
        self._optional = {
            each.name
            for each in self._inputs
            if each.default is None or type(None) in attributes.alternatives(types.get(each.name))
        }
        self.attributes = {}
        for each in parameters:
            if each.kind is not each.KEYWORD_ONLY:
                if types.get(each.name) in (int, float, bool, str):
                    raise UsageError(f"{self.label}: put the attribute {each.name!r} after a '*'")
            elif each.name not in types:
                raise UsageError(f"{self.label}: attribute {each.name!r} needs a type annotation")
            else:
                self.attributes[each.name] = attributes.declare(
                    self.label, each.name, types[each.name], each.default
                )
        self.defaults = {n: a.default for n, a in self.attributes.items() if not a.required}
        returned = types.get("return")
        is_tuple = typing.get_origin(returned) is tuple and ... not in typing.get_args(returned)
        self.output_count = len(typing.get_args(returned)) if is_tuple else 1

    def node_attributes(
        self, inputs: Sequence[ir.Value | None], attrs: Mapping[str, Any]
    ) -> list[ir.Attr]:
        """The attributes of a new node. Defaults are written out, since no runtime knows them."""
        self._padded(inputs)
        values = self._complete({name: v for name, v in attrs.items() if v is not None})
        return [self._attribute(name, v) for name, v in values.items() if v is not None]

    def arguments(self, form: CanonicalOp) -> tuple[list[Any], dict[str, Any]]:
        """The inputs and attributes with which to call the body for a node."""
        try:
            return self._padded(form.inputs), self._complete(form.given)
        except (TypeError, UsageError) as error:
            raise Refusal(str(error)) from None

    def _attribute(self, name: str, value: Any) -> ir.Attr:
        if isinstance(value, bytes):  # onnx-ir would take it for a list of numbers
            return ir.Attr(name, ir.AttributeType.STRING, value)
        if isinstance(value, np.dtype):
            value = ir.DataType.from_numpy(value)
        elif isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if name not in self.attributes:
            return ir.convenience.convert_attribute(name, value)
        # A list gets its declared type, which its elements may not show.
        elements = {
            element
            for declared in attributes.alternatives(self.attributes[name].type)
            for element in typing.get_args(declared)
            if element in tuple(_LIST_TYPES)
        }
        if isinstance(value, list | tuple) and len(elements) == 1:
            return ir.Attr(name, _LIST_TYPES[elements.pop()], value)
        return ir.convenience.convert_attribute(name, value)

    def _padded(self, inputs: Sequence[Any]) -> list[Any]:
        fixed = [each for each in self._inputs if each.kind is not each.VAR_POSITIONAL]
        if len(inputs) > len(fixed) == len(self._inputs):
            raise TypeError(f"{self.label} takes at most {len(fixed)} inputs, got {len(inputs)}")
        padded = [*inputs, *[None] * (len(fixed) - len(inputs))]
        for parameter, value in zip(fixed, padded):
            if value is None and parameter.name not in self._optional:
                raise TypeError(f"{self.label} needs the input {parameter.name!r}")
        return padded

    def _complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute's value, in its declared type."""
        values = dict(self.defaults)
        for name, value in given.items():
            if self._takes_any_attribute and name not in self.attributes:
                values[name] = value
                continue
            attribute = attributes.find(self.attributes, self.label, name)
            values[name] = attributes.restore(attribute, self.label, value)
        if missing := [name for name in self.attributes if name not in values]:
            raise UsageError(f"{self.label} needs the attribute {missing[0]!r}")
        return {name: values[name] for name in self.attributes} | values


class Operator:
    """A pack's operator. Make one with `@operator`."""

    def __init__(self, definition: OperatorDefinition) -> None:
        self._definition = definition
        self.domain, self.name = definition.domain, definition.name
        self.version = definition.version
        self.__doc__ = inspect.getdoc(definition.body)

    def infer(self, function: _Inference) -> _Inference:
        """Decorate a function like the body, but from `Fact`s to `Fact`s, to override inference."""
        self._definition.inference = function
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"a node of this operator is made by op.call({self.name}, ...)")

    def __repr__(self) -> str:
        return f"<{self._definition.label} version {self.version}>"


def definition_of(operator: Operator) -> OperatorDefinition:
    return operator._definition  # noqa: SLF001


class OperatorTable:
    """The custom operators that a run knows, in all their versions."""

    def __init__(self, operators: Iterable[Operator] = ()) -> None:
        self._versions: dict[tuple[str, str], dict[int, Operator]] = {}
        self.add(*operators)

    def add(self, *operators: Operator) -> None:
        for each in operators:
            self._versions.setdefault((each.domain, each.name), {})[each.version] = each

    def versions(self, domain: str, name: str) -> Mapping[int, Operator]:
        return self._versions.get((domain, name), {})

    def __iter__(self) -> Iterator[Operator]:
        return (each for versions in self._versions.values() for each in versions.values())


def operator(
    domain: str, *, version: int = 1, name: str | None = None, traits: Trait = NO_TRAITS
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare an operator by its reference body: `def Name(op, *inputs, *, attributes)`."""
    if not isinstance(domain, str):
        raise UsageError('@operator takes a domain, as in @operator("com.acme")')
    if not isinstance(traits, Trait):
        raise UsageError("@operator takes traits joined by |, as in Trait.UNARY | Trait.FLOAT16")
    return lambda body: Operator(
        OperatorDefinition(body, domain, name or body.__name__, version, traits)
    )
