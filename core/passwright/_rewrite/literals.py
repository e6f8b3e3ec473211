"""Whether a constant or an attribute is what a pattern writes in its place."""

from __future__ import annotations

from typing import Any

import numpy as np

from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.const import Const
from passwright._ir.traits import Trait, operators_with
from passwright._run.workspace import Workspace

_BROADCASTING = frozenset({*operators_with(Trait.ELEMENTWISE), "Clip", "Pad"})


def holds(const: Const, literal: Any, tolerance: float) -> bool:
    """Whether a constant holds a number or a list, as nearly as its type can."""
    is_list = isinstance(literal, list | tuple)
    if const.shape != np.shape(literal) if is_list else const.size != 1:
        return False
    data, wanted = const.numpy(), np.asarray(literal)
    if const.dtype.kind in "biu":
        return bool((data == wanted).all())
    if (data == wanted.astype(const.dtype)).all():
        return True
    return bool(tolerance and (abs(data.astype(float) - wanted) <= tolerance * abs(wanted)).all())


def acts_as_number(const: Const, reader: CanonicalOp | None, workspace: Workspace) -> bool:
    """One element in several dimensions acts as a number only if it raises no rank."""
    if const.ndim == 0 or reader is None or reader.op not in _BROADCASTING:
        return const.ndim == 0
    others = [value for value in reader.inputs if value is not None and value is not const.value]
    return any(len(workspace.shapes[value].shape or ()) >= const.ndim for value in others)


def are_alike(first: Const | None, second: Const | None) -> bool:
    """Whether two values are small constants that one name can stand for."""
    if first is None or second is None or first.size > 64:
        return False
    same_type = (first.dtype, first.shape) == (second.dtype, second.shape)
    return same_type and first.numpy().tobytes() == second.numpy().tobytes()


def attribute_is(form: CanonicalOp, name: str, literal: Any, tolerance: float) -> bool:
    found = form.attr(name)
    if found is None:
        return literal is None or (name != "kernel_shape" and is_default(form, name, literal))
    if isinstance(found, float) and isinstance(literal, int | float):
        is_close = abs(found - literal) <= tolerance * abs(literal)
        return is_close or bool(np.float32(found) == np.float32(literal))
    return bool(found == (list(literal) if isinstance(literal, tuple) else literal))


def is_default(form: CanonicalOp, name: str, value: Any) -> bool:
    """The schemas give some defaults only in words."""
    if name in form.defaults or form.node.domain:
        return bool(value == form.defaults.get(name))
    if name in ("strides", "dilations", "pads", "output_padding"):
        return set(value) <= {int(name in ("strides", "dilations"))}
    return name == "kernel_shape" and form.op.startswith("Conv")
