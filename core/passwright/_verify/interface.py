"""Whether two models take and give the same things."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Sequence

import onnx_ir as ir

from passwright._rewrite.body_inference import open_workspace
from passwright._shapes.dims import Dim, estimate


def interface_change(first: ir.Model, second: ir.Model, *, any_float: bool = False) -> str | None:
    def described(model: ir.Model, side: str) -> list[str]:
        found = []
        for value in _fed(model) if side == "inputs" else model.graph.outputs:
            is_float = (
                isinstance(value.type, ir.TensorType) and value.type.dtype.is_floating_point()
            )
            text = f"{value.name!r} {'float' if any_float and is_float else value.type}"
            if side == "inputs" and value.shape is not None:
                sizes = (str(d) if isinstance(d, int) and d >= 0 else "?" for d in value.shape)
                text += f"[{','.join(sizes)}]"
            found.append(text)
        return found

    for side in ("inputs", "outputs"):
        lists = described(first, side), described(second, side)
        for old, new in itertools.zip_longest(*lists, fillvalue="nothing"):
            if old != new:
                return f"among the {side}, {old} became {new}"
    return None


class InterfaceEdit(enum.Enum):
    NONE = enum.auto()
    FLOAT_TYPES = enum.auto()
    NARROWER_SHAPES = enum.auto()  # the first model takes whatever the second does
    WIDER_SHAPES = enum.auto()
    OTHER = enum.auto()


def interface_edit(first: ir.Model, second: ir.Model) -> InterfaceEdit:
    """What a pass that is meant to change the interface has done to it."""

    def typed_names(model: ir.Model) -> list[object]:
        return [(value.name, value.type) for value in (*_fed(model), *model.graph.outputs)]

    if interface_change(first, second) is None:
        return InterfaceEdit.OTHER if _has_cut_an_output(first, second) else InterfaceEdit.NONE
    if interface_change(first, second, any_float=True) is None:
        return InterfaceEdit.FLOAT_TYPES
    if typed_names(first) == typed_names(second):
        pairs = list(zip(_fed(first), _fed(second)))
        if all(_takes(old.shape, new.shape) for old, new in pairs):
            return InterfaceEdit.NARROWER_SHAPES
        if all(_takes(new.shape, old.shape) for old, new in pairs):
            return InterfaceEdit.WIDER_SHAPES
    return InterfaceEdit.OTHER


def _has_cut_an_output(first: ir.Model, second: ir.Model) -> bool:
    """By the declared shapes, or by the inferred ones, since the former may be absent or stale."""
    before, after = open_workspace(first).shapes, open_workspace(second).shapes
    return any(
        not _takes(new.shape, old.shape)
        or _is_shorter(after[new].shape or (), before[old].shape or ())
        for old, new in zip(first.graph.outputs, second.graph.outputs)
    )


def _is_shorter(new: Sequence[Dim], old: Sequence[Dim]) -> bool:
    is_freed = any(isinstance(a, int) and not isinstance(b, int) for a, b in zip(old, new))
    growth = [estimate(b) - estimate(a) for a, b in zip(old, new)]
    return not is_freed and any(growth) and max(growth) <= 0


def _fed(model: ir.Model) -> list[ir.Value]:
    """The inputs, without the weights that IR version 3 lists among them."""
    return [v for v in model.graph.inputs if model.ir_version >= 4 or not v.is_initializer()]


def _takes(wide: ir.Shape | None, narrow: ir.Shape | None) -> bool:
    if wide is None or narrow is None:
        return wide is None
    is_free = [not isinstance(size, int) or size < 0 for size in wide]
    return len(wide) == len(narrow) and all(f or a == b for f, a, b in zip(is_free, wide, narrow))
