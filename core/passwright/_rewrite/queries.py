"""What a rule may ask about the values that it matched. Not knowing is a refusal."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._analysis.workspace import Refusal, Workspace
from passwright._ir.const import Const
from passwright._shapes.dims import Dim
from passwright._shapes.facts import Fact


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
