"""What a graph says about the values that each of its inputs should take."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from passwright._ir import walk
from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.traits import Trait
from passwright._run.workspace import Workspace
from passwright._shapes import dims
from passwright._shapes.dims import Dim

_COMPARING = frozenset(
    {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Clip", "Min", "Max"}
)
_KEEP_THE_RANGE = frozenset(
    {"Cast", "ReduceMax", "ReduceMin", "ReduceMean", "MaxPool", "Relu", "Abs"}
)
_SIZE_INPUTS = {"Reshape": 1, "Expand": 1, "Tile": 1, "TopK": 1, "OneHot": 1, "Pad": 1, "Resize": 1}
_SIZE_INPUTS |= {"Range": 0, "ConstantOfShape": 0, "Loop": 0, "Upsample": 1}  # from this input on
_CATEGORIES = (
    "cats_strings",
    "cats_int64s",
    "keys_strings",
    "keys_int64s",
    "keys_floats",
    "classes_strings",
    "pool_strings",
    "pool_int64s",
)
_INDEX_INPUTS = {"RoiAlign": 2, "ai.onnx.ml::ArrayFeatureExtractor": 1}
_LENGTH_INPUTS = {"ReverseSequence": 1, "LSTM": 4, "GRU": 4, "RNN": 4}
_STEPS = Trait.DISCONTINUOUS | Trait.QUANTIZES
_MAX_THRESHOLD = 1e6  # larger bounds stand for "none", or fill a mask


class _Affine(NamedTuple):
    """A value is `scale * input + shift`."""

    scale: float = 1.0
    shift: float = 0.0


@dataclasses.dataclass
class Hints:
    is_mask: bool = False
    is_length: bool = False
    sets_sizes: bool = False  # large values would exhaust memory or time
    tables: list[tuple[Dim, _Affine]] = dataclasses.field(default_factory=list)
    """The rows of each table that it indexes, and how the index comes from the input."""
    scatters: bool = False  # so that repeated indices may give either result
    meets_steps: bool = False  # a node such as ArgMax or Round, which must decide ties
    may_be_nan: bool = False  # the graph tests it for that
    equals: list[float] = dataclasses.field(default_factory=list)
    thresholds: list[float] = dataclasses.field(default_factory=list)  # in the input's own units
    deeper_threshold: float = 0.0  # the largest one behind operators that change the range
    categories: list[Any] = dataclasses.field(default_factory=list)

    def index_range(self, sizes: Mapping[Dim, int]) -> tuple[int, int]:
        """The least and the greatest input that all its tables have a row for."""
        ranges = []
        for rows, (scale, shift) in self.tables:
            last = (dims.evaluate(rows, sizes) or 1) - 1
            ranges.append(sorted([-shift / scale, (last - shift) / scale]))
        low = math.ceil(max(low for low, _ in ranges))
        return low, max(low, math.floor(min(high for _, high in ranges)))

    def add_thresholds_of(self, other: Hints) -> None:
        self.equals += other.equals
        self.thresholds += other.thresholds
        self.deeper_threshold = max(self.deeper_threshold, other.deeper_threshold)
        self.meets_steps |= other.meets_steps
        self.may_be_nan |= other.may_be_nan


def hints_for(workspace: Workspace, start: ir.Value) -> Hints:
    words = re.split(r"[^a-z]+", re.sub(r"([a-z])([A-Z])", r"\1_\2", start.name or "").lower())
    hints = Hints(
        is_mask=any(word.endswith(("mask", "masks")) for word in words),
        is_length=any(re.fullmatch(r"(seq)?(len|length)s?", word) for word in words),
    )
    reached: dict[ir.Value, _Affine | None] = {start: _Affine()}
    pending = [start]
    while pending:
        value = pending.pop()
        for node, index in value.uses():
            form = workspace.forms.of(node)
            if form is None or form.op in ("Shape", "Size"):
                continue
            _note(workspace, hints, form, index, reached[value])
            if _table_rows(workspace, form, index) is not None:
                continue  # what a table holds is not the input any more
            through = _through(workspace, form, index, reached[value])
            for output in node.outputs:
                # Of several ways to a value, as to a Where, the most direct one tells the most.
                if output not in reached or _directness(through) > _directness(reached[output]):
                    reached[output] = through
                    pending.append(output)
    return hints


def _directness(known: _Affine | None) -> int:
    return (known is not None) + (known == _Affine())


def _table_rows(workspace: Workspace, form: CanonicalOp, index: int) -> Sequence[Dim] | None:
    """The sizes of the axes that this input of a node indexes, or None if it holds no indices."""
    op = form.op.rpartition("::")[2]
    is_lookup = op.startswith(("Gather", "Scatter")) or op.endswith("Loss")
    if index != _INDEX_INPUTS.get(form.op, 1 if is_lookup else None) or not form.inputs[0]:
        return None
    table = workspace.shapes[form.inputs[0]].shape or ()
    if op.endswith("ND"):
        *_, depth = (1, *(workspace.shapes[form.node.inputs[1]].shape or ()))  # type: ignore[index]
        start = form.given.get("batch_dims", 0)
        return table[start : start + depth] if isinstance(depth, int) else table
    axis = form.given.get("axis", form.given.get("gather_axis", 0))
    axis = 1 if op.endswith("Loss") else -1 if op == "ArrayFeatureExtractor" else axis
    return [table[axis]] if -len(table) <= axis < len(table) else [1]


def _number(workspace: Workspace, value: ir.Value | None) -> float | None:
    const = None if value is None else workspace.editor.const(value)
    if const is None or const.size != 1 or const.dtype.kind == "c":
        return None
    return float(const.item()) if math.isfinite(const.item()) else None


def _through(
    workspace: Workspace, form: CanonicalOp, index: int, known: _Affine | None
) -> _Affine | None:
    moves = Trait.MOVES_DATA in workspace.traits(form.node) or form.op in _KEEP_THE_RANGE
    if known is None or (moves and (index == 0 or form.op == "Concat")):
        return known
    if form.op == "Where" and index:
        return known
    number = _number(workspace, form.inputs[1 - index]) if len(form.inputs) == 2 else None
    match form.op, index:
        case "Neg", _:
            return _Affine(-known.scale, -known.shift)
        case _ if number is None:
            return None
        case "Add", _:
            return _Affine(known.scale, known.shift + number)
        case "Sub", 0:
            return _Affine(known.scale, known.shift - number)
        case "Sub", 1:
            return _Affine(-known.scale, number - known.shift)
        case "Mul", _ if number:
            return _Affine(known.scale * number, known.shift * number)
        case "Div", 0 if number:
            return _Affine(known.scale / number, known.shift / number)
    return None


def _note(
    workspace: Workspace, hints: Hints, form: CanonicalOp, index: int, known: _Affine | None
) -> None:
    op, is_direct = form.op, known == _Affine()
    if known is not None:
        hints.meets_steps |= bool(workspace.traits(form.node) & _STEPS == Trait.DISCONTINUOUS)
        is_self_test = op == "Equal" and form.inputs[0] is form.inputs[1]
        hints.may_be_nan |= op in ("IsNaN", "IsInf", "ai.onnx.ml::Imputer") or is_self_test
    if index >= _SIZE_INPUTS.get(op, math.inf) and not (op == "Loop" and index > 0):
        hints.sets_sizes = True
        hints.is_length |= is_direct
    elif (rows := _table_rows(workspace, form, index)) is not None:
        hints.tables += [(size, known) for size in rows if known and known.scale]
        hints.scatters |= op.startswith("Scatter") and form.given.get("reduction", "none") == "none"
    elif index == _LENGTH_INPUTS.get(op) or (op in ("Div", "Mod", "Pow") and index == 1):
        hints.is_length |= is_direct
    elif op in _COMPARING:
        numbers = [_number(workspace, each) for each in form.inputs]
        for number in (n for n in numbers if n is not None):
            if known is not None and known.scale:
                found = hints.equals if op == "Equal" else hints.thresholds
                found.append((number - known.shift) / known.scale)
            elif abs(number) < _MAX_THRESHOLD:
                hints.deeper_threshold = max(hints.deeper_threshold, abs(number))
        hints.thresholds[:] = [each for each in hints.thresholds if abs(each) < _MAX_THRESHOLD]
    elif is_direct and op == "Cast" and form.attr("to") == ir.DataType.BOOL:
        hints.is_mask |= len(workspace.shapes[form.node.outputs[0]].shape or ()) >= 2
    elif not walk.subgraphs(form.node):
        for name in _CATEGORIES:
            hints.categories += form.given.get(name, ())
