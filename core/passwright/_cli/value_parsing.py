"""Shapes, sizes and settings as people type them: forgiven wherever that is unambiguous."""

from __future__ import annotations

import re

from passwright._pipeline.selection import Text
from passwright._support.errors import UsageError


def parse_size(text: str, whole: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise UsageError(f"{text.strip()!r} in {whole!r} is not a size")
    return int(text)


def parse_shape(text: str) -> tuple[str, list[int]]:
    """`x:1,3,224,224` or `x:1x3x224x224`. The name may hold colons itself."""
    name, colon, sizes = text.rpartition(":")
    if not colon or not name.strip():
        raise UsageError(f"expected NAME:1,3,224,224 for a shape, got {text!r}")
    sizes = sizes.strip().strip("[]()").strip().removesuffix(",")
    parts = re.split(r"\s*[,xX\u00d7]\s*|\s+", sizes) if sizes else []
    return name.strip(), [parse_size(part, text) for part in parts]


def parse_sizes(text: str) -> list[tuple[str, int]]:
    """`batch=1` or `batch=1, sequence=128`."""
    found = []
    for item in filter(str.strip, text.split(",")):
        name, equals, size = item.rpartition("=")
        if not equals or not name.strip():
            raise UsageError(f"expected NAME=SIZE, got {item.strip()!r}")
        found.append((name.strip(), parse_size(size, text)))
    return found


def parse_setting(text: str) -> tuple[str, Text]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"expected pass.attribute=value, got {text!r}")
    return key.strip().replace("-", "_"), Text(value)
