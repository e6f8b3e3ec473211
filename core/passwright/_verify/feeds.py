"""Inputs to compare on: seeded, signed, of several sizes, and valid for how the model uses them."""

from __future__ import annotations

import dataclasses
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright._rewrite.body_inference import open_workspace
from passwright._shapes import dims
from passwright._shapes.dims import Dim
from passwright._support.errors import UsageError, cause_of, suggest
from passwright._tensors.lazy import Array
from passwright._verify.session import CannotCheck, Feed

MAX_ELEMENTS = 1 << 27
# A size for leading dimensions and one for the others, and whether those differ among themselves.
_PLANS = [(3, 17, True), (1, 32, True), (2, 5, True)]
_PLANS += [(2, 64, False), (1, 1, False), (3, 3, False), (1, 256, False), (1, 512, False)]
_PASSES_ON = frozenset(
    {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice"}
    | {"Expand", "Tile", "Concat", "Split"}
)
_TAKES_SIZES = frozenset({"Reshape", "Expand", "Tile", "Range", "ConstantOfShape", "TopK", "Loop"})


FeedSource = Feed | str | os.PathLike[str]


def read_feed(source: FeedSource) -> Feed:
    if isinstance(source, Mapping):
        return source
    try:
        with np.load(source, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        raise UsageError(f"{os.fspath(source)}: {cause_of(error)}") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        wanted = "an .npz file of plain arrays, as numpy.savez writes"
        raise UsageError(f"{os.fspath(source)}: not {wanted}") from None


@dataclasses.dataclass
class _Use:
    """How the model uses an integer input."""

    table: int | None = None  # the fewest rows of a table that it indexes
    positive: bool = False
    compared: list[int] = dataclasses.field(default_factory=list)


class FeedMaker:
    def __init__(self, model: ir.Model, sizes: Mapping[str, int], seed: int) -> None:
        self._workspace = open_workspace(model)
        self._inputs = list(model.graph.inputs)
        self._sizes = sizes
        self._rng = np.random.default_rng(seed)
        self._shapes = {value: self._workspace.shapes[value].shape for value in self._inputs}
        self._symbols: dict[Dim, int] = {
            dim: axis
            for shape in self._shapes.values()
            for axis, dim in reversed(list(enumerate(shape or ())))
            if not isinstance(dim, int)
        }
        known = [repr(dim) for dim in self._symbols]
        for name in sizes.keys() - set(known):
            hint = suggest(name, known) or f"; it has {', '.join(known) or 'none'}"
            raise UsageError(f"the model has no dynamic dimension {name!r}{hint}")

    @property
    def has_choices(self) -> bool:
        return bool(self._symbols)

    def generated(self) -> Iterator[Feed]:
        """Ever less likely guesses. The later ones have no negative floats."""
        for index, plan in enumerate([*_PLANS, *_PLANS[:3]]):
            sizes = self._choose_sizes(*plan)
            feed = self._fill({}, sizes, signed=index < len(_PLANS))
            if index == 1:  # the one feed that overrides inputs with defaults
                overridable = [v for v in self._inputs if self._is_overridable(v)]
                feed |= {value.name or "": self._varied(value) for value in overridable}
            yield feed

    def completed(self, feed: Feed) -> Feed:
        """A user's feed, with the inputs that it leaves out generated to match."""
        sizes = self._choose_sizes(*_PLANS[0])
        given = {}
        for value, shape in self._shapes.items():
            if (data := feed.get(value.name or "")) is not None:
                if isinstance(value.type, ir.TensorType):
                    data = np.asarray(data)
                    wanted = value.type.dtype.numpy()
                    data = (
                        data.astype(wanted)
                        if np.can_cast(data.dtype, wanted, "same_kind")
                        else data
                    )
                    sizes |= dict(zip(shape or (), data.shape))
                given[value.name or ""] = data
        return self._fill(given, sizes, signed=True)

    def _is_overridable(self, value: ir.Value) -> bool:
        tensor = value.const_value
        if tensor is None or self._workspace.editor.const(value):
            return False
        return tensor.dtype.is_floating_point() and tensor.size <= 4096

    def _varied(self, value: ir.Value) -> Array:
        assert value.const_value is not None
        default = value.const_value.numpy()
        return np.asarray(default * 1.25 + 0.125).astype(default.dtype)

    def _choose_sizes(self, leading: int, other: int, distinct: bool) -> dict[Dim, int]:
        sizes: dict[Dim, int] = {}
        others = 0
        for dim, axis in self._symbols.items():
            low, high = dims.bounds(dim)
            size = leading if axis == 0 else other + others * (32 if other % 32 == 0 else 2)
            others += distinct and axis > 0
            sizes[dim] = self._sizes.get(repr(dim), min(size if size >= low else low + size, high))
        return sizes

    def _fill(self, given: Feed, sizes: Mapping[Dim, int], signed: bool) -> dict[str, Any]:
        feed = dict(given)
        for value, shape in self._shapes.items():
            name = value.name or ""
            if name in feed or value.is_initializer():
                continue
            if not isinstance(value.type, ir.TensorType) or shape is None:
                raise CannotCheck(f"cannot make up input {name!r}; give it with --feed FILE.npz")
            static = [dim if isinstance(dim, int) else sizes[dim] for dim in shape]
            if math.prod(static) > MAX_ELEMENTS:
                raise CannotCheck(f"input {name!r} would be too large; use --dim or --feed")
            length = max((n for d, n in sizes.items() if self._symbols.get(d)), default=1)
            feed[name] = self._data(value, static, length, signed)
        return feed

    def _data(self, value: ir.Value, shape: list[int], length: int, signed: bool) -> Array:
        assert value.dtype is not None
        rng, dtype, name = self._rng, value.dtype.numpy(), (value.name or "").lower()
        if value.dtype == ir.DataType.STRING:
            return np.asarray(rng.choice(["a", "b", "cat", ""], shape)).astype(object)
        if "mask" in name and len(shape) >= 2:
            return _padded(shape).astype(dtype)
        if dtype.kind == "b":
            return np.asarray(rng.integers(0, 2, shape)).astype(dtype)
        if dtype.kind not in "iu":
            data = rng.standard_normal(shape) if signed else rng.uniform(0.1, 0.9, shape)
            return np.asarray(data).astype(dtype)
        use = self._use(value)
        if use.table is not None:
            low, high = 0, min(use.table, np.iinfo(dtype).max)
        elif use.positive or "len" in name:
            low, high = (length + 1) // 2, length + 1
        elif use.compared and math.prod(shape) == 1:
            return np.full(shape, rng.choice([*use.compared, *use.compared, 0])).astype(dtype)
        else:
            low, high = (-100 if signed and dtype.kind == "i" else 0), 100
        return np.asarray(rng.integers(low, max(high, low + 1), shape)).astype(dtype)

    def _use(self, start: ir.Value) -> _Use:
        shapes, use = self._workspace.shapes, _Use()
        pending, seen = [start], {start}
        while pending:
            for node, index in pending.pop().uses():
                op = node.op_type
                if op in ("Gather", "GatherElements") and index == 1 and node.inputs[0] is not None:
                    table = shapes[node.inputs[0]].shape
                    rows = table[node.attributes.get_int("axis", 0)] if table else 1
                    rows = rows if isinstance(rows, int) else 1
                    use.table = min(rows, use.table or rows)
                elif op in _PASSES_ON and (index == 0 or op == "Concat"):
                    pending += [value for value in node.outputs if value not in seen]
                    seen.update(node.outputs)
                elif op in _TAKES_SIZES or (op in ("Div", "Mod", "Pow") and index == 1):
                    use.positive = True
                elif op == "Equal" and (other := node.inputs[1 - index]) is not None:
                    use.compared += [n for n in shapes[other].content or () if isinstance(n, int)]
        return use


def _padded(shape: list[int]) -> Array:
    """A mask whose rows are in turn padded on the right, padded on the left, and full."""
    mask = np.ones(shape, np.int64)
    if shape[0] > 1:
        mask[0::3, ..., (shape[-1] + 1) // 2 :] = 0
        mask[1::3, ..., : shape[-1] // 3] = 0
    return mask
