"""Inputs to compare on: seeded, valid for how the model uses them, and made to show faults."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._run.workspace import Workspace
from passwright._runtime.runtime import Feed
from passwright._runtime.session import typed
from passwright._tensors.lazy import Array
from passwright._verify.hints import Hints, hints_for
from passwright._verify.sizes import SizeChooser, Sizes
from passwright._verify.verification import CannotCheck

MAX_ELEMENTS = 1 << 27
_MAX_OVERRIDDEN = 4096  # elements of an input with a default; larger ones are weights
_WIDE_SCALE = 10
_EXACT_IN_DOUBLE = 2**53  # onnxruntime computes some integer operators in floating point


class Style(enum.Enum):
    ORDINARY = "signed numbers near 1"
    POSITIVE = "numbers between 0 and 1"
    WIDE = "large floats, and integers from all of their type's range"
    AROUND = "numbers on and around the thresholds in the graph"
    ABOVE = "numbers above all thresholds"
    BELOW = "numbers below all thresholds"


class FeedMaker:
    def __init__(self, workspace: Workspace, fixed: Mapping[str, int], seed: int) -> None:
        self._workspace = workspace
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

    def generated(self, sizes: Sizes, style: Style, turn: int) -> Feed:
        """`turn` counts the feeds, so that masks and switches go through their cases."""
        feed = self._fill({}, sizes, style, turn)
        if turn % 3 == 1:
            feed |= {v.name or "": self._varied(v) for v in self._inputs if self._is_overridable(v)}
        return feed

    def completed(self, feed: Feed) -> Feed:
        """A user's feed, with the inputs that it leaves out generated to match."""
        given = dict(feed)
        sizes: Sizes = {}
        for value in self._inputs:
            if (name := value.name or "") in feed:
                given[name] = data = typed(value, feed[name])
                shape = self._workspace.shapes[value].shape or ()
                sizes |= dict(zip(shape, getattr(data, "shape", ())))
        if all(value.name in given for value in self._hints):
            return given
        return self._fill(given, self.sizes.completed(sizes), Style.ORDINARY, 0)

    def _is_single(self, value: ir.Value) -> bool:
        shape = self._workspace.shapes[value].shape
        return shape is not None and all(size == 1 for size in shape)

    def _is_overridable(self, value: ir.Value) -> bool:
        tensor = value.const_value
        if tensor is None or self._workspace.editor.const(value):
            return False
        return tensor.dtype.is_floating_point() and tensor.size <= _MAX_OVERRIDDEN

    def _varied(self, value: ir.Value) -> Array:
        assert value.const_value is not None
        default = value.const_value.numpy()
        return np.asarray(default * 1.25 + 0.125).astype(default.dtype)

    def _fill(self, given: Feed, sizes: Sizes, style: Style, turn: int) -> dict[str, Any]:
        feed = dict(given)
        length = max((sizes[dim] for dim, axis in self.sizes.axes.items() if axis), default=1)
        for value, hints in self._hints.items():
            name, shape = value.name or "", self._workspace.shapes[value].shape
            if name in feed:
                continue
            if not isinstance(value.type, ir.TensorType) or shape is None:
                raise CannotCheck(f"cannot make up input {name!r}; give it with --feed FILE.npz")
            static = [dim if isinstance(dim, int) else sizes[dim] for dim in shape]
            if math.prod(static) > MAX_ELEMENTS:
                raise CannotCheck(f"input {name!r} would be too large; use --dim or --feed")
            dtype = value.type.dtype.numpy()
            if value in self._switches:
                data = np.full(static, self._setting(value, turn))
            else:
                data = self._data(dtype, hints, static, length, style, turn)
            with np.errstate(all="ignore"):
                feed[name] = np.asarray(data).astype(dtype)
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

    def _data(
        self,
        dtype: np.dtype[Any],
        hints: Hints,
        shape: list[int],
        length: int,
        style: Style,
        turn: int,
    ) -> Any:
        rng, is_text = self._rng, dtype.kind == "O"
        categories = [each for each in hints.categories if isinstance(each, str) == is_text]
        if is_text:
            unknown = ["a", "b", "cat", ""] if style is Style.WIDE or not categories else []
            return rng.choice([*categories, *unknown], shape)
        if categories and style is not Style.WIDE:
            return rng.choice(categories, shape)
        if hints.is_mask and shape:
            return _padded(shape, turn)
        if dtype.kind == "b":
            is_uniform = style in (Style.ABOVE, Style.BELOW)
            return np.full(shape, style is Style.ABOVE) if is_uniform else rng.integers(0, 2, shape)
        if dtype.kind in "iu":
            return self._integers(np.iinfo(dtype), hints, shape, length, style)
        return self._floats(
            hints,
            shape,
            Style.POSITIVE if hints.sets_sizes and style is not Style.ORDINARY else style,
        )

    def _floats(self, hints: Hints, shape: list[int], style: Style) -> Any:
        normal = self._rng.standard_normal(shape, np.float32)
        points = [*hints.thresholds, *hints.equals]
        reach = max(4 * hints.deeper_threshold, _WIDE_SCALE)
        match style:
            case Style.POSITIVE:
                return self._rng.uniform(0.1, 0.9, shape)
            case Style.WIDE:
                return normal * _WIDE_SCALE
            case Style.AROUND if points:
                centres = self._rng.choice(points, shape)
                spread = self._rng.choice([0, 0.1, 1], shape) * (np.abs(centres) + 1)
                return centres + spread * normal
            case Style.AROUND:
                return normal * reach
            case Style.ABOVE:
                return max(points, default=0) + (np.abs(normal) + 0.5) * reach
            case Style.BELOW:
                return min(points, default=0) - (np.abs(normal) + 0.5) * reach
        return normal

    def _integers(
        self, limits: np.iinfo[Any], hints: Hints, shape: list[int], length: int, style: Style
    ) -> Any:
        points = [round(each) for each in (*hints.thresholds, *hints.equals)]
        if hints.rows is not None:
            low, high = 0, hints.rows - 1
        elif hints.is_length:
            low, high = (length + 1) // 2, length
        elif hints.sets_sizes or style in (Style.ORDINARY, Style.POSITIVE):
            is_byte = limits.bits == 8 and not hints.sets_sizes
            low, high = (limits.min, limits.max) if is_byte else (-100, 100)
            low = 0 if style is Style.POSITIVE else low
        elif points and style is not Style.WIDE:
            low = max(points) + 1 if style is Style.ABOVE else min(points) - 100
            high = min(points) - 1 if style is Style.BELOW else max(points) + 100
        else:
            low, high = -_EXACT_IN_DOUBLE, _EXACT_IN_DOUBLE
        low, high = (min(max(end, limits.min), limits.max) for end in (low, high))
        data = self._rng.integers(low, max(low, high), shape, endpoint=True)
        if style is Style.WIDE and hints.rows is None and not hints.is_length:
            data = data >> self._rng.integers(0, 3, shape) * min(limits.bits, 54) // 3
        near = [n for point in points for n in (point - 1, point, point + 1) if low <= n <= high]
        if near and style is Style.AROUND:
            data = np.where(self._rng.random(shape) < 0.5, self._rng.choice(near, shape), data)
        return data


def _padded(shape: list[int], turn: int) -> Array:
    """A mask whose rows are in turn padded on the right, padded on the left, and full."""
    mask = np.ones(shape if len(shape) > 1 else [1, *shape], np.int64)
    mask[-turn % 3 :: 3, ..., (shape[-1] + 1) // 2 :] = 0
    mask[(1 - turn) % 3 :: 3, ..., : shape[-1] // 3] = 0
    return mask.reshape(shape)
