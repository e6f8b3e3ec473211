"""The one measure of error, for `--verify` and for lossy passes."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._ir import walk
from passwright._rewrite.body_inference import open_workspace
from passwright._rewrite.builder import Builder
from passwright._rewrite.editing import Edit
from passwright._rewrite.watching import Watch
from passwright._runtime.runtime import Feed
from passwright._support.errors import Refusal
from passwright._tensors.lazy import Array
from passwright._verify.deviation import UNLIKE, Deviation, deviations
from passwright._verify.output_parts import Labeller
from passwright._verify.selections import Selection, find_selections

Outputs = Mapping[str, Any]
Part = tuple[str, str]  # an output, or a selection; and which part of it, or "" for all

_STEM = "error_measure"
_MOST_ELEMENTS = 16  # of a sequence, for each to be a part of its own


@dataclasses.dataclass(frozen=True)
class _Watched:
    selection: Selection
    label: str
    scores: dict[str, Watch]
    indices: Watch


class ErrorMeasure:
    """The error of other models against `original`, for each part of each output.

    Run `reference` in place of the original, and `candidate(other).model` in place of another.
    """

    def __init__(self, original: ir.Model, operators: Iterable[Operator] = ()) -> None:
        self._operators = list(operators)
        self._outputs = [value.name or "" for value in original.graph.outputs]
        workspace = open_workspace(original.clone(), self._operators)
        self.reference, edit = workspace.model, Edit(workspace)
        selections = find_selections(workspace)
        self._twins: dict[str, tuple[Watch, list[str]]] = {}
        for output in list(self.reference.graph.outputs):
            dtype = workspace.shapes[output].dtype
            if dtype is None or dtype.is_floating_point():
                with contextlib.suppress(Refusal):  # as in an opset without Expand
                    with edit.at_end() as op:
                        twin = (labeller := Labeller(workspace, op)).twin(output)
                    if twin is not None:
                        self._twins[output.name or ""] = edit.watch(twin, _STEM), labeller.names
        self._watched = [_watch(edit, each, walk.describe(each.node)) for each in selections]

    def candidate(self, model: ir.Model) -> Candidate:
        """`model` has the original's outputs. Its inner names may differ. It is not changed."""
        if not self._watched:
            return Candidate(model, self._outputs, self._twins, [])
        workspace = open_workspace(model.clone(), self._operators)
        edit, unpaired, pairs = Edit(workspace), find_selections(workspace), []
        for ours in self._watched:
            if theirs := next(filter(ours.selection.matches, unpaired), None):
                unpaired.remove(theirs)
                choice, indices = _impose(edit, theirs)
                pairs.append((ours, _watch(edit, theirs, ours.label, indices), choice))
        return Candidate(workspace.model, self._outputs, self._twins, pairs)


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A model that is made to select what the original did, so that its outputs stay comparable.

    What it would have selected is judged by the scores before each selection.
    """

    model: ir.Model
    _outputs: list[str]
    _twins: dict[str, tuple[Watch, list[str]]]
    _pairs: list[tuple[_Watched, _Watched, str]]  # each with the input that takes the indices

    def feed(self, feed: Feed, expected: Outputs) -> Feed:
        """The inputs for `model`, from those of the reference and its outputs on them."""
        choices = {}
        for ours, _, name in self._pairs:
            taken = _arrays(ours.indices.read(expected))
            choices[name] = taken[0] if taken else np.zeros(0, np.int64)
        return {**feed, **choices}

    def compare(self, expected: Outputs, actual: Outputs) -> dict[Part, Deviation]:
        """From the outputs of the reference and of `model` on one sample."""
        found: dict[Part, Deviation] = {}
        for name in self._outputs:
            own = _pooled(self._pieces(name, expected, actual[name]))
            whole = sum(each.total for part, each in own.items() if not part.endswith("masks"))
            found |= {(name, k): dataclasses.replace(v, whole=whole) for k, v in own.items()}
        for ours, theirs, _ in self._pairs:
            axis = ours.selection.axis
            own = _pooled(
                (role, a, b, axis)
                for role, watch in ours.scores.items()
                for a, b in zip(
                    _arrays(watch.read(expected)), _arrays(theirs.scores[role].read(actual))
                )
            )
            if axis is not None and "scores" in own:
                own["scores"] += _agreement(ours, theirs, expected, actual)
            found |= {(ours.label, part): each for part, each in own.items()}
        return found

    def _pieces(self, name: str, outputs: Outputs, actual: Any) -> Iterator[_Piece]:
        expected = outputs[name]
        if name in self._twins and np.shape(expected) == np.shape(actual):
            watch, names = self._twins[name]
            numbers = watch.read(outputs)
            for number, part in enumerate(names):
                if (chosen := numbers == number).any():
                    yield part, expected[chosen], actual[chosen], None
        else:
            yield from _contents(expected, actual, "")


_Piece = tuple[str, Array | None, Array | None, int | None]  # a part, both arrays, and an axis


def _contents(expected: Any, actual: Any, part: str) -> Iterator[_Piece]:
    """The tensors in an output that may be a sequence, a map or an empty optional."""
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        if expected.keys() != actual.keys():
            yield part, None, None, None
        else:
            yield part, np.array([*expected.values()]), np.array([*map(actual.get, expected)]), None
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, (a, b) in enumerate(zip(expected, actual)):
            is_own = len(expected) <= _MOST_ELEMENTS and not isinstance(a, Mapping)
            yield from _contents(a, b, f"element {index}" if is_own else part)
    elif any(each is None or isinstance(each, list | Mapping) for each in (expected, actual)):
        if expected is not None or actual is not None:
            yield part, None, None, None
    else:
        yield part, np.asarray(expected), np.asarray(actual), None


def _pooled(pieces: Iterable[_Piece]) -> dict[str, Deviation]:
    found: dict[str, Deviation] = {}
    for part, a, b, axis in pieces:
        own = {"": UNLIKE} if a is None or b is None else deviations(a, b, axis)
        for kind, deviation in own.items():
            key = f"{part} {kind}".strip()
            found[key] = found.get(key, Deviation()) + deviation
    return found


def _agreement(ours: _Watched, theirs: _Watched, expected: Outputs, actual: Outputs) -> Deviation:
    """How often the winner is the same."""
    found = Deviation()
    for a, b in zip(_arrays(ours.indices.read(expected)), _arrays(theirs.indices.read(actual))):
        if a.shape == b.shape and a.size:
            same = a == b
            if ours.selection.node.op_type == "TopK":
                same = same.take(0, ours.selection.axis)
            found += Deviation(agreed=int(np.count_nonzero(same)), predictions=same.size)
    return found


def _arrays(watched: Any) -> list[Array]:
    return watched if isinstance(watched, list) else [watched]


def _watch(edit: Edit, selection: Selection, label: str, indices: Watch | None = None) -> _Watched:
    scores = {role: edit.watch(value, _STEM) for role, value in selection.scores.items()}
    return _Watched(selection, label, scores, indices or edit.watch(selection.indices, _STEM))


def _impose(edit: Edit, selection: Selection) -> tuple[str, Watch]:
    """Have an input stand for the indices. Returns its name, and a watch on the model's own."""
    node, sizes = selection.node, selection.sizes
    is_fixed = sizes is not None and node.graph is edit.model.graph  # a branch may not run
    choice = edit.add_input(f"{_STEM}_choice", ir.DataType.INT64, sizes if is_fixed else None)
    with edit.after(node) as op:
        own = op.remake(node, *node.inputs)
    watch = edit.watch(own[-1] if isinstance(own, tuple) else own, _STEM)

    def values(op: Builder) -> Any:
        return op.GatherElements(node.inputs[0], choice, axis=selection.axis)

    if node.op_type == "TopK":
        edit.replace(node.outputs[0], values)
    if node.graph is not None:  # or else nothing read the indices
        edit.replace(selection.indices, lambda op: op.Identity(choice))
    return choice.name or "", watch
