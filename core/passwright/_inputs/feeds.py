"""Inputs to compare on: seeded, valid for how the model uses them, and made to show faults."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._inputs.arrays import ArrayMaker, Style
from passwright._inputs.hints import hints_for
from passwright._inputs.sizes import SizeChooser, Sizes
from passwright._run.workspace import Workspace
from passwright._runtime.runtime import Feed
from passwright._runtime.session import typed
from passwright._support.errors import CannotCheck
from passwright._tensors.lazy import Array

MAX_ELEMENTS = 1 << 27
_MAX_OVERRIDDEN = 4096  # elements of an input with a default; larger ones are weights
_MAX_OVERRIDES = 8


class FeedMaker:
    def __init__(self, workspace: Workspace, fixed: Mapping[str, int], seed: int) -> None:
        self.workspace = workspace
        self._rng = np.random.default_rng(seed)
        self._inputs = list(workspace.model.graph.inputs)
        self._hints = {v: hints_for(workspace, v) for v in self._inputs if not v.is_initializer()}
        masks = [value for value, hints in self._hints.items() if hints.is_mask]
        self.sizes = SizeChooser(workspace, fixed, masks)
        self._switches = [
            value
            for value, hints in self._hints.items()
            if (value.dtype == ir.DataType.BOOL or hints.equals) and self._is_single(value)
        ]

    @property
    def switch_turns(self) -> int:
        """How many turns show every setting of the inputs that are single flags or codes."""
        return math.prod(len(self._settings(value)) for value in self._switches)

    @property
    def has_thresholds(self) -> bool:
        return any(h.thresholds or h.equals or h.deeper_threshold for h in self._hints.values())

    @property
    def has_single_threshold(self) -> bool:
        """Whether an input of one number is compared, which one feed shows from one side only."""
        return any(h.thresholds and self._is_single(value) for value, h in self._hints.items())

    @property
    def has_ties(self) -> bool:
        return any(hints.meets_steps for hints in self._hints.values())

    @property
    def tests_for_nan(self) -> bool:
        return any(hints.may_be_nan for hints in self._hints.values())

    def add_thresholds_of(self, other: Workspace) -> None:
        """A model under test may have thresholds that the first one lacks."""
        own = {value.name: hints for value, hints in self._hints.items()}
        for value in other.model.graph.inputs:
            if value.name in own:
                own[value.name].add_thresholds_of(hints_for(other, value))

    def generated(self, sizes: Sizes, style: Style, turn: int) -> Feed:
        """`turn` counts the feeds, so that masks and switches go through their cases."""
        feed = self._fill({}, sizes, style, turn)
        if turn % 3 == 1:
            floats = (v for v in self._overridable() if v.dtype and v.dtype.is_floating_point())
            feed |= {v.name or "": _varied(_default_of(v)) for v in floats}
        return feed

    def overrides(self) -> Iterator[Feed]:
        """Other values for the flags and the integers that have defaults, one input at a time."""
        defaults = {v: _default_of(v) for v in self._overridable()}
        exact = [value for value, default in defaults.items() if default.dtype.kind in "biu"]
        for value in sorted(exact, key=lambda each: defaults[each].size)[:_MAX_OVERRIDES]:
            default = defaults[value]
            if default.dtype.kind == "b":
                others = [~default]
            else:
                codes = hints_for(self.workspace, value).equals[:2]
                others = [default + 1, default - 1, *(np.full_like(default, n) for n in codes)]
            yield from ({value.name or "": np.asarray(other)} for other in others)

    def missing_in(self, feed: Feed) -> list[str]:
        return [value.name or "" for value in self._hints if value.name not in feed]

    def completed(self, feed: Feed) -> Feed:
        """A user's feed, with the inputs that it leaves out generated to match."""
        inputs = {value.name or "": value for value in self._inputs}
        given = {n: typed(inputs[n], data) if n in inputs else data for n, data in feed.items()}
        if not self.missing_in(given):
            return given
        return self._fill(given, self.sizes_in(given), Style.ORDINARY, 0)

    def sizes_in(self, feed: Feed) -> Sizes:
        """Those of the feed's arrays, and fitting ones for the other symbols."""
        sizes: Sizes = {}
        for value in self._inputs:
            data = feed.get(value.name or "")
            sizes |= dict(zip(self.workspace.shapes[value].shape or (), getattr(data, "shape", ())))
        return self.sizes.completed(sizes)

    def _is_single(self, value: ir.Value) -> bool:
        shape = self.workspace.shapes[value].shape
        return shape is not None and all(size == 1 for size in shape)

    def _overridable(self) -> list[ir.Value]:
        return [
            value
            for value in self._inputs
            if value.const_value is not None and not self.workspace.editor.const(value)
            if value.const_value.size <= _MAX_OVERRIDDEN
        ]

    def _fill(self, given: Feed, sizes: Sizes, style: Style, turn: int) -> dict[str, Any]:
        feed, sizes = dict(given), self.sizes.of_all(sizes)
        length = max((sizes[dim] for dim, axis in self.sizes.axes.items() if axis), default=1)
        arrays = ArrayMaker(self._rng, style, turn, sizes, length)
        for value, hints in self._hints.items():
            name, shape = value.name or "", self.workspace.shapes[value].shape
            if name in feed:
                continue
            if not isinstance(value.type, ir.TensorType) or shape is None:
                raise CannotCheck(f"cannot make up input {name!r}; give it with --samples")
            static = [dim if isinstance(dim, int) else sizes[dim] for dim in shape]
            if math.prod(static) > MAX_ELEMENTS:
                raise CannotCheck(f"input {name!r} would be too large; use --dim or --samples")
            dtype = value.type.dtype.numpy()
            if value in self._switches:
                feed[name] = np.full(static, self._setting(value, turn)).astype(dtype)
            else:
                feed[name] = arrays.array(dtype, hints, static)
        return feed

    def _settings(self, switch: ir.Value) -> list[float]:
        if switch.dtype == ir.DataType.BOOL:
            return [1, 0]
        codes = list(dict.fromkeys(self._hints[switch].equals))
        return [*codes, 0 if 0 not in codes else max(codes) + 1]

    def _setting(self, switch: ir.Value, turn: int) -> float:
        """The switches count through their settings like the digits of a number."""
        for earlier in self._switches[: self._switches.index(switch)]:
            turn = turn // len(self._settings(earlier)) + turn
        settings = self._settings(switch)
        return settings[turn % len(settings)]


def _default_of(value: ir.Value) -> Array:
    assert value.const_value is not None
    return value.const_value.numpy()


def _varied(default: Array) -> Array:
    return np.asarray(default * 1.25 + 0.125).astype(default.dtype)
