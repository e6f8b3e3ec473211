"""What a rule may ask about the values that it matched. Not knowing is a refusal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._ir.const import Const
from passwright._ir.traits import Trait, known_traits
from passwright._run.workspace import Workspace
from passwright._shapes.dims import Dim, at_least
from passwright._shapes.facts import Fact, Span
from passwright._support.errors import Refusal


def need(condition: object, reason: str) -> None:
    """Refuse this match unless `condition` holds. `reason` says what is wrong if it does not."""
    if not condition:
        raise Refusal(reason)


def assume(assumption: str) -> None:
    """State what the rewrite takes for granted. If it fires, the summary and the report say so."""
    Workspace.active().assumed.append(assumption)


def fact(value: ir.Value | Const) -> Fact:
    """All that is known about a value. This never refuses."""
    return Workspace.active().shapes[value]


def const(value: ir.Value | Const | None) -> Const | None:
    """The value as a constant, if it is one."""
    return Workspace.active().editor.const(value) if isinstance(value, ir.Value) else value


def shape(value: ir.Value | Const) -> tuple[Dim, ...]:
    """Each size as a number or an expression. Equal expressions are equal for every input."""
    found = fact(value).shape
    if found is None:
        raise Refusal("the rank of an input is not known")
    return found


def rank(value: ir.Value | Const) -> int:
    return len(shape(value))


def dtype(value: ir.Value | Const) -> np.dtype[Any]:
    found = fact(value).dtype
    if found is None:
        raise Refusal("the type of an input is not known")
    return found.numpy()


def axis(value: ir.Value | Const, index: int) -> int:
    """An axis of the value, counted from the front."""
    count = rank(value)
    need(-count <= index < count, f"a value of rank {count} has no axis {index}")
    return index % count


def static_size(value: ir.Value | Const, index: int) -> int:
    """The size of one axis, which must be a fixed number above 0."""
    size = shape(value)[axis(value, index)]
    if not isinstance(size, int) or size == 0:
        raise Refusal(f"the size of axis {index} is not a fixed number above 0")
    return size


def differing_axes(a: ir.Value | Const, b: ir.Value | Const) -> list[int]:
    """The axes along which one of two values of equal rank is known to be the larger."""
    pairs = enumerate(zip(fact(a).shape or (), fact(b).shape or ()))
    return [i for i, (m, n) in pairs if m != n and (at_least(m, n) or at_least(n, m))]


def bounds(value: ir.Value | Const) -> Span | None:
    """The least and greatest element, if they are known and none is NaN. It reads any constant."""
    if (span := fact(value).span) or not (known := const(value)) or not known.size:
        return span
    ends = np.array([[block.min(), block.max()] for block in known.blocks()], np.float64)
    return None if np.isnan(ends).any() else (float(ends.min()), float(ends.max()))


def rounding_matters(value: ir.Value) -> str | None:
    """Why a change in the last bit of a value could change the outputs much, if it could."""
    return Workspace.active().rounding.reason(value)


def is_scalar(constant: Const, beside: ir.Value | Const) -> bool:
    """Whether a constant has one element, and adds no axis to the value that it meets."""
    return constant.size == 1 and (constant.ndim == 0 or constant.ndim <= rank(beside))


def inputs(node: ir.Node) -> Sequence[ir.Value | None]:
    """A node's inputs in the newest form of its operator, as patterns see them."""
    form = Workspace.active().forms.of(node)
    return node.inputs if form is None else form.inputs


def attr(node: ir.Node, name: str) -> Any:
    """The value of an attribute, or else its default, or else None."""
    form = Workspace.active().forms.of(node)
    return None if form is None else form.attr(name)


def traits(operator: ir.Node | str) -> Trait:
    """The traits of a node's operator, or of a standard operator by its name."""
    if isinstance(operator, str):
        return known_traits(operator)
    return Workspace.active().traits(operator)


def group_of(node: ir.Node) -> Sequence[ir.Node]:
    """The nodes of the target's group that `node` is in, or none."""
    return Workspace.active().legality.group_of(node)
