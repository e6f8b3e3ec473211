"""What a shape rule is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.const import Const
from passwright._shapes.dims import Dim
from passwright._shapes.facts import Fact, numbers
from passwright._tensors.lazy import Array

_T = TypeVar("_T")


class Undetermined(Exception):
    """A rule lacks something that it needs, so ONNX's own inference gets a turn."""


class PartialFact(NamedTuple):
    """A fact in which None marks the sizes and elements that need a new symbol."""

    dtype: ir.DataType | None
    shape: Sequence[Dim | None] | None
    content: Sequence[Dim | None] | None = None


class RuleContext:
    """One node, with the facts about its inputs."""

    __slots__ = ("const", "facts", "form", "require")

    def __init__(
        self,
        form: CanonicalOp,
        facts: Sequence[Fact | None],
        const: Callable[[ir.Value], Const | None],
        require: Callable[[Dim, int], None],
    ) -> None:
        self.form = form
        self.facts = facts
        self.const = const
        self.require = require  # notes that the node fails unless a size is at least this large

    def attr(self, name: str) -> Any:
        return self.form.attr(name)

    def has(self, index: int) -> bool:
        return index < len(self.facts) and self.facts[index] is not None

    def fact(self, index: int = 0) -> Fact:
        found = self.facts[index]
        if found is None:
            raise Undetermined
        return found

    @property
    def dtype(self) -> ir.DataType | None:
        return self.fact().dtype

    def shape(self, index: int = 0) -> tuple[Dim, ...]:
        return _known(self.fact(index).shape)

    def content(self, index: int) -> tuple[Dim, ...]:
        return _known(self.fact(index).content)

    def ints(self, index: int) -> tuple[int, ...]:
        return _known(numbers(self.fact(index).content))

    def array(self, index: int = 0) -> Array | None:
        """The content of an input in its shape, if it is known."""
        fact = self.fact(index)
        if fact.content is None:
            return None
        return np.array(fact.content, object).reshape(numbers(fact.shape) or ())


def _known(found: _T | None) -> _T:
    if found is None:
        raise Undetermined
    return found


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Undetermined
    return axis % rank


def flat(array: Any) -> list[Dim] | None:
    return None if array is None else list(np.asarray(array, object).flat)


ShapeRule = Callable[[RuleContext], PartialFact | list[PartialFact]]


class RuleTable(dict[str, ShapeRule]):
    """Shape rules by operator."""

    def infers(self, operators: str) -> Callable[[ShapeRule], ShapeRule]:
        def enter(rule: ShapeRule) -> ShapeRule:
            self.update(dict.fromkeys(operators.split(), rule))
            return rule

        return enter
