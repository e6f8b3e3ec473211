"""Typed attributes of passes and operators. One declaration gives the validation and the help."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
import re
import sys
import tomllib
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
import msgspec.inspect as kinds

from passwright._support.errors import UsageError, brief, suggest

REQUIRED: Any = inspect.Parameter.empty


@dataclasses.dataclass(frozen=True)
class Attribute:
    name: str
    type: Any
    doc: str
    default: Any  # or REQUIRED, which Python 3.11.2 does not take as the default of a field

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    @property
    def type_name(self) -> str:
        plain = _without_metadata(self.type)
        if typing.get_origin(plain) is typing.Literal:
            return " | ".join(map(repr, typing.get_args(plain)))
        text = plain.__name__ if isinstance(plain, type) else str(plain)
        return re.sub(r"(\w+\.|<locals>\.)+(?=\w)", "", text)


def _without_metadata(annotation: Any) -> Any:
    is_annotated = typing.get_origin(annotation) is Annotated
    return typing.get_args(annotation)[0] if is_annotated else annotation


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the one type."""
    plain = _without_metadata(annotation)
    is_union = typing.get_origin(plain) in (typing.Union, types.UnionType)
    return tuple(map(_without_metadata, typing.get_args(plain))) if is_union else (plain,)


def declare(
    owner: str, name: str, annotation: Any, default: Any = REQUIRED, doc: str = ""
) -> Attribute:
    if typing.get_origin(annotation) is Annotated:
        doc = doc or next((m for m in annotation.__metadata__ if isinstance(m, str)), "")
    is_type = isinstance(annotation, type | typing.NewType) or typing.get_origin(annotation)
    if not is_type and annotation is not Any:
        raise UsageError(f"{owner}: attribute {name!r} has {annotation!r} for a type")
    attribute = Attribute(name, annotation, doc, REQUIRED)
    if default is REQUIRED:
        return attribute
    try:
        copy.deepcopy(default)
    except Exception as error:
        raise UsageError(f"{owner}: the default of {name!r} cannot be copied") from error
    checked = check(attribute, f"{owner}, in a default", default)
    return dataclasses.replace(attribute, default=checked)


def check(attribute: Attribute, owner: str, value: Any) -> Any:
    """The value to hold: the caller's own object, unless it had to be converted."""
    try:
        converted = msgspec.convert(value, attribute.type)
    except msgspec.ValidationError as error:
        detail = f" ({error})" if re.search(r" - at |[<>]=?|matching", str(error)) else ""
        raise UsageError(_mismatch(attribute, owner, value) + detail) from None
    except TypeError:  # beyond msgspec, such as a union of classes or a plain protocol
        with contextlib.suppress(TypeError):  # beyond isinstance too
            if not isinstance(value, _without_metadata(attribute.type)):
                raise UsageError(_mismatch(attribute, owner, value)) from None
        return value
    return value if type(converted) is type(value) else converted


def _mismatch(attribute: Attribute, owner: str, value: Any) -> str:
    wanted = f"attribute {attribute.name!r} must be {attribute.type_name}"
    return f"{owner}: {wanted}, got {brief(value)}"


def parse(attribute: Attribute, owner: str, text: str) -> Any:
    """The value that `text` stands for on a command line."""
    text = text.strip()
    parts = [part.strip() for part in text.strip("[]()").split(",") if part.strip()]
    readings: list[Any] = [None] if text.lower() in ("none", "null") else []
    if text[:1] in ('"', "'", "[", "{"):
        readings += _toml_value(text)
    for reading in [*readings, text, parts, *_toml_value(text)]:
        with contextlib.suppress(msgspec.ValidationError, TypeError):
            return msgspec.convert(reading, attribute.type, strict=False, dec_hook=_from_text)
    return check(attribute, owner, next(iter(_toml_value(text)), text))


def restore(attribute: Attribute, owner: str, stored: Any) -> Any:
    """The value that a pipeline file or a node holds in a plainer type."""
    if isinstance(stored, str) and bytes in alternatives(attribute.type):
        return stored.encode()  # bytes that happen to be UTF-8 are read as text
    try:
        is_flag = isinstance(kinds.type_info(attribute.type), kinds.BoolType)
        return msgspec.convert(stored, attribute.type, strict=not is_flag, dec_hook=_from_text)
    except (msgspec.ValidationError, TypeError):
        return check(attribute, owner, stored)


def _from_text(kind: type, value: Any) -> Any:
    return kind(value) if isinstance(value, str) and hasattr(kind, "__fspath__") else value


def _toml_value(text: str) -> list[Any]:
    try:
        return [tomllib.loads(f"value = {text}")["value"]]
    except (tomllib.TOMLDecodeError, RecursionError, ValueError):
        return []


def find(attributes: Mapping[str, Attribute], owner: str, name: str) -> Attribute:
    if name not in attributes:
        hint = suggest(name, attributes) or f"; it takes {', '.join(attributes) or 'none'}"
        raise UsageError(f"{owner} has no attribute {name!r}{hint}")
    return attributes[name]


def annotations_of(owner: str, declaration: type | Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(declaration, include_extras=True)
    except Exception as error:  # annotations are arbitrary expressions
        raise UsageError(f"{owner}: cannot read its annotations: {error}") from None


def parameter_types(function: Callable[..., Any], fallback: Mapping[str, Any]) -> dict[str, Any]:
    """Each parameter's type. It is `Any` if there is none, or only type checkers know it."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    own = getattr(inspect.unwrap(function), "__globals__", getattr(module, "__dict__", {}))
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        found[name] = Any
        if parameter.annotation is not parameter.empty:
            holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
            with contextlib.suppress(NameError, AttributeError, TypeError):
                found |= typing.get_type_hints(holder, {**fallback, **own}, include_extras=True)
    return found
