"""The lengths beyond which a model may behave otherwise, such as a sliding window's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.traits import Trait
from passwright._run.workspace import Workspace
from passwright._shapes.facts import UNKNOWN, numbers

_SHORTEST, _LONGEST = 8, 1 << 16
_MOST_ELEMENTS = 8
_INTEGERS = (ir.DataType.INT64, ir.DataType.INT32)


def window_lengths(workspace: Workspace) -> set[int]:
    """The constants that a dynamic axis is cut at, or that positions along it are compared with."""
    counting: set[ir.Value] = set()  # sizes and positions, and what is computed from them
    found: set[int] = set()
    for node in walk.nodes_under(workspace.model.graph):
        if (form := workspace.forms.of(node)) is None:
            continue
        counts = not counting.isdisjoint(node.inputs)
        if form.op in ("Shape", "Size", "Range", "CumSum") or (
            counts and _keeps_counts(workspace, node)
        ):
            counting.update(node.outputs)
        found.update(abs(size) for name, size in form.given.items() if _names_window(name, size))
        if form.op in ("Trilu", "Clip") or Trait.ELEMENTWISE in workspace.traits(node):
            if counts or form.op == "Trilu":
                found.update(_constants(workspace, node.inputs))
        elif form.op == "Slice":
            found.update(_cuts_of_dynamic_axes(workspace, form))
    return {length for length in found if _SHORTEST <= length <= _LONGEST}


def _names_window(name: str, value: object) -> bool:
    return "window" in name and isinstance(value, int)


def _keeps_counts(workspace: Workspace, node: ir.Node) -> bool:
    is_simple = workspace.traits(node) & (Trait.MOVES_DATA | Trait.ELEMENTWISE | Trait.UNARY)
    is_integer = workspace.shapes[node.outputs[0]].dtype in _INTEGERS
    return node.op_type == "Cast" or (bool(is_simple) and is_integer)


def _constants(workspace: Workspace, values: Iterable[ir.Value | None]) -> Iterator[int]:
    for value in filter(None, values):
        const = workspace.editor.const(value)
        if const is not None and const.size <= _MOST_ELEMENTS and const.dtype.kind in "iuf":
            yield from (int(abs(n)) for n in const.numpy().ravel().tolist() if abs(n) <= _LONGEST)


def _cuts_of_dynamic_axes(workspace: Workspace, form: CanonicalOp) -> Iterator[int]:
    facts = [workspace.shapes[value] if value else UNKNOWN for value in form.inputs]
    data, starts, ends, axes, *_ = (*facts, UNKNOWN, UNKNOWN, UNKNOWN)
    shape = data.shape
    for bounds in (starts, ends):
        for axis, bound in zip(
            numbers(axes.content) or range(len(shape or ())), bounds.content or ()
        ):
            is_fixed = shape and -len(shape) <= axis < len(shape) and isinstance(shape[axis], int)
            if isinstance(bound, int) and not is_fixed:
                yield abs(bound)
