"""Shapes, sizes and settings as people type them: forgiven wherever that is unambiguous."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TypeVar

from passwright._pipeline.selection import Text
from passwright._support.errors import UsageError

_T = TypeVar("_T")
_MAX_LENGTH = 10_000
_SIZE = r"(?:[0-9]{1,18}(?![0-9])|-1(?![0-9])|\?|None)"  # the last three leave a size as it is
_SIZES = rf"{_SIZE}(?:(?:\s*+[,xX\u00d7]\s*+|\s++){_SIZE})*"
_SHAPE = rf"(?:[\[(]\s*+(?:{_SIZES}\s*+,?\s*+)?[\])]|{_SIZES}|$)"
# A name may hold colons itself, as TensorFlow's do.
_NAMED_SHAPE = re.compile(
    rf"(?P<name>[^\s,;:=][^,;]*?)(?:[:=]\s*+|(?=[\[(]))(?P<shape>{_SHAPE})(?:[\s,;]++|$)"
)


def _size(text: str, whole: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise UsageError(f"{text.strip()!r} in {whole!r} is not a size")
    return int(text)


def parse_shapes(text: str) -> list[tuple[str, list[int]]]:
    """`x:1,3,8,8`, `x=1x3x8x8`, `x[1,3,8,8]`, several such, or sizes alone for the name ""."""
    if len(text) > _MAX_LENGTH:
        raise UsageError(f"shapes are limited to {_MAX_LENGTH} characters in one flag")
    rest = text.strip()
    found: list[tuple[str, list[int]]] = []
    if re.fullmatch(_SHAPE, rest) and rest:
        return [("", _sizes_in(rest))]
    while rest or not found:
        match = _NAMED_SHAPE.match(rest)
        if match is None:
            raise UsageError(f"expected NAME:1,3,224,224 with sizes from 0, or -1, got {text!r}")
        found.append((match["name"].strip(), _sizes_in(match["shape"])))
        rest = rest[match.end() :]
    return found


def is_named_shape(text: str) -> bool:
    return len(text) <= _MAX_LENGTH and bool(_NAMED_SHAPE.fullmatch(text))


def _sizes_in(shape: str) -> list[int]:
    return [int(size) if size.isdigit() else -1 for size in re.findall(_SIZE, shape)]


def parse_sizes(text: str) -> list[tuple[str, int]]:
    """`batch=1` or `batch=1, sequence=128`."""
    found = []
    for item in filter(str.strip, text.split(",")):
        name, equals, size = item.rpartition("=")
        if not equals or not name.strip():
            raise UsageError(f"expected NAME=SIZE, got {item.strip()!r}")
        found.append((name.strip(), _size(size, text)))
    return found


def parse_setting(text: str) -> tuple[str, Text]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"expected pass.attribute=value, got {text!r}")
    return key.strip().replace("-", "_"), Text(value)


def last(texts: list[str]) -> str:
    return texts[-1]


def whole_number(texts: list[str]) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", texts[-1].strip()):
        raise UsageError(f"expected a whole number, got {texts[-1]!r}")
    return int(texts[-1])


def number(texts: list[str]) -> float:
    try:
        return float(texts[-1])
    except ValueError:
        raise UsageError(f"expected a number, got {texts[-1]!r}") from None


def shapes(texts: list[str]) -> dict[str, list[int]]:
    return _once_each(pair for text in texts for pair in parse_shapes(text))


def sizes(texts: list[str]) -> dict[str, int]:
    return _once_each(pair for text in texts for pair in parse_sizes(text))


def settings(texts: list[str]) -> dict[str, Text]:
    return _once_each(map(parse_setting, texts))


def assignments(texts: list[str], example: str = "old=new") -> dict[str, str]:
    """`old=new`, or several with commas between them."""
    found = []
    for item in (item for text in texts for item in text.split(",") if item.strip()):
        left, _, right = (part.strip() for part in item.rpartition("="))
        if not left or not right:
            raise UsageError(
                f"expected two parts with = between them, as in {example}, got {item.strip()!r}"
            )
        found.append((left, right))
    return _once_each(found)


def key_values(texts: list[str]) -> dict[str, str]:
    """One `key=value` to a text, since the value may hold commas and further `=` signs."""
    pairs = [text.partition("=") for text in texts]
    for key, sign, value in pairs:
        if not (key.strip() and sign):
            raise UsageError(f"expected KEY=VALUE, got {key + sign + value!r}")
    return _once_each((key.strip(), value.strip()) for key, _, value in pairs)


def _once_each(pairs: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    found: dict[str, _T] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise UsageError(f"{name!r} is given twice, as {found[name]} and as {value}")
    return found
