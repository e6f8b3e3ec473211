"""The numbers and words in a rule's code, which are likely to matter in its models."""

from __future__ import annotations

import contextlib
import dataclasses
import types
from collections.abc import Callable, Iterator
from typing import Any

import onnx

_DEPTH = 3  # of helpers that are looked into
_LONGEST = 8


@dataclasses.dataclass
class Vocabulary:
    numbers: list[float]
    orders: list[list[int]]  # permutations
    operators: list[str]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Vocabulary:
        found = list(_constants(function, _package_of(function), _DEPTH, set()))
        singles = [each for item in found for each in _elements(item)]
        numbers = {n for n in singles if type(n) in (int, float) and n == n}
        lists = [list(each) for each in found if isinstance(each, list | tuple) and each[1:]]
        orders = [each for each in lists if all(type(n) is int for n in each)]
        return cls(
            sorted(numbers),
            [each for each in orders if sorted(each) == list(range(len(each)))],
            sorted({each for each in singles if isinstance(each, str) and onnx.defs.has(each)}),
        )


def _package_of(function: Any) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _elements(item: Any) -> list[Any]:
    is_short = isinstance(item, list | tuple | set | frozenset) and len(item) <= _LONGEST
    return list(item) if is_short else [item]


def _constants(function: Any, package: str, depth: int, seen: set[Any]) -> Iterator[Any]:
    if not isinstance(function, types.FunctionType) or function in seen:
        return
    seen.add(function)
    codes, reached = [function.__code__], []
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        yield from code.co_consts
        reached += [function.__globals__.get(name) for name in code.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            reached.append(cell.cell_contents)
    for each in reached:
        yield each
        if depth and _package_of(each) == package:
            yield from _constants(each, package, depth - 1, seen)
