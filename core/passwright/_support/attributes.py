"""Typed attributes of passes and operators. One declaration gives the validation and the help."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
import re
import tomllib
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

    @classmethod
    def _declare(
        cls, owner: str, name: str, annotation: Any, default: Any = REQUIRED, doc: str = ""
    ) -> Attribute:
        if typing.get_origin(annotation) is Annotated:
            doc = doc or next((m for m in annotation.__metadata__ if isinstance(m, str)), "")
        is_type = isinstance(annotation, type | typing.NewType) or typing.get_origin(annotation)
        if not is_type and annotation is not Any:
            raise UsageError(f"{owner}: attribute {name!r} has {annotation!r} for a type")
        attribute = cls(name, annotation, doc, REQUIRED)
        if default is REQUIRED:
            return attribute
        try:
            copy.deepcopy(default)
        except Exception as error:
            raise UsageError(f"{owner}: the default of {name!r} cannot be copied") from error
        checked = attribute._check(f"{owner}, in a default", default)
        return dataclasses.replace(attribute, default=checked)

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    @property
    def _plain_type(self) -> Any:
        return self.type.__origin__ if typing.get_origin(self.type) is Annotated else self.type

    @property
    def type_name(self) -> str:
        plain = self._plain_type
        if typing.get_origin(plain) is typing.Literal:
            return " | ".join(map(repr, typing.get_args(plain)))
        text = plain.__name__ if isinstance(plain, type) else str(plain)
        return re.sub(r"(\w+\.|<locals>\.)+(?=\w)", "", text)

    def _check(self, owner: str, value: Any) -> Any:
        """The value to hold: the caller's own object, unless it had to be converted."""
        try:
            converted = msgspec.convert(value, self.type)
        except msgspec.ValidationError as error:
            detail = f" ({error})" if re.search(r" - at |[<>]=?|matching", str(error)) else ""
            raise UsageError(self._mismatch(owner, value) + detail) from None
        except TypeError:  # beyond msgspec, such as a union of classes or a plain protocol
            return self._check_instance(owner, value)
        return value if type(converted) is type(value) else converted

    def _check_instance(self, owner: str, value: Any) -> Any:
        with contextlib.suppress(TypeError):  # beyond isinstance too
            if not isinstance(value, self._plain_type):
                raise UsageError(self._mismatch(owner, value))
        return value

    def _mismatch(self, owner: str, value: Any) -> str:
        return f"{owner}: attribute {self.name!r} must be {self.type_name}, got {brief(value)}"

    def _parse(self, owner: str, text: str) -> Any:
        """The value that `text` stands for on a command line."""
        text = text.strip()
        parts = [part.strip() for part in text.strip("[]()").split(",") if part.strip()]
        readings: list[Any] = [None] if text.lower() in ("none", "null") else []
        if text[:1] in ('"', "'", "[", "{"):
            readings += _toml_value(text)
        for reading in [*readings, text, parts, *_toml_value(text)]:
            try:
                return msgspec.convert(reading, self.type, strict=False, dec_hook=_from_text)
            except (msgspec.ValidationError, TypeError):
                continue
        return self._check(owner, next(iter(_toml_value(text)), text))

    def _restore(self, owner: str, stored: Any) -> Any:
        """The value that a pipeline file or a node holds in a plainer type."""
        try:
            is_flag = isinstance(kinds.type_info(self.type), kinds.BoolType)
            return msgspec.convert(stored, self.type, strict=not is_flag, dec_hook=_from_text)
        except (msgspec.ValidationError, TypeError):
            return self._check(owner, stored)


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
