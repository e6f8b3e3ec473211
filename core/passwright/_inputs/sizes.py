"""Sizes for a model's dynamic dimensions: unequal if they may be, and related if they must."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from passwright._analysis.state import state_of
from passwright._run.workspace import Workspace
from passwright._shapes import dims
from passwright._shapes.dims import Dim
from passwright._shapes.input_sizes import InputSizes
from passwright._shapes.meetings import meetings
from passwright._support.errors import UsageError, suggest

Sizes = dict[Dim, int]

# A size for batches, and one for lengths. Many models want lengths that are multiples of 32.
_PLANS = [(3, 17), (1, 32), (2, 5), (2, 64), (1, 1), (3, 3)]
_LARGE_PLANS = [(1, 256), (1, 224), (1, 512)]
_WIDTHS = (64, 128, 32, 80, 96, 256)  # usual sizes of a head
_MAX_SEARCHED = 1100  # sizes that are tried in order to solve one equation
_MAX_SYMBOLS_GUESSED = 4
_GROWTH = 32  # so that a multiple of 32 stays one


class SizeChooser:
    """Axes of one name get one size. It works on the first of them, which stands for all."""

    def __init__(
        self, workspace: Workspace, fixed: Mapping[str, int], masks: list[ir.Value]
    ) -> None:
        self._workspace = workspace
        self.axes: dict[Dim, int] = {}  # each symbol, with the first axis that has it
        self._first: dict[Dim, Dim] = {}  # for each symbol, the first of its name
        self._widths: dict[Dim, None] = {}  # those that are the last of three or more axes
        names: dict[str, list[Dim]] = {}
        by_key: dict[object, Dim] = {}
        for (value, axis), key in InputSizes.keys(workspace.model.graph.inputs).items():
            if axis < len(shape := self._shape(value)) and not isinstance(shape[axis], int):
                dim = self._first[shape[axis]] = by_key.setdefault(key, shape[axis])
                self.axes[dim] = min(axis, self.axes.get(dim, axis))
                self._widths |= {dim: None} if axis == len(shape) - 1 >= 2 else {}
                declared = (
                    None if value.shape is None else getattr(value.shape[axis], "value", None)
                )
                for name in {repr(dim), declared} - {None}:
                    names.setdefault(str(name), []).append(dim)
        for name in fixed.keys() - names.keys():
            hint = suggest(name, names) or f"; it has {', '.join(sorted(names)) or 'none'}"
            raise UsageError(f"the model has no dynamic dimension {name!r}{hint}")
        self._fixed = {dim: size for name, size in fixed.items() for dim in names[name]}
        found = [*self._needed_by_nodes(), *self._covering_caches(masks)] if self.axes else []
        self._equations = list(
            dict.fromkeys((a, b) for a, b in found if a != b and 1 not in (a, b))
        )

    def of_all(self, sizes: Sizes) -> Sizes:
        """With the other axes of each name."""
        return {dim: sizes[first] for dim, first in self._first.items() if first in sizes} | sizes

    def candidates(self) -> Iterator[Sizes]:
        """Ever less likely guesses, none of them twice."""
        seen, windows = [], list(self._pool_windows())
        for held in (windows, []):
            for guess in self._guesses():
                sizes = self.completed({}, self._holding(held, guess))
                if sizes not in seen:
                    seen.append(sizes)
                    yield sizes

    def neighbours(self, sizes: Sizes) -> Iterator[Sizes]:
        """These sizes with one of them larger, for a model that takes few."""
        for dim, axis in itertools.islice(self._free().items(), _MAX_SYMBOLS_GUESSED):
            yield self.completed({dim: 2 * sizes[dim] if axis else sizes[dim] + 1}, sizes)

    def shortest(self, sizes: Sizes) -> Iterator[Sizes]:
        """All sizes at their least, and then only each length."""
        least = {dim: max(1, dims.bounds(dim)[0]) for dim in self._free()}
        yield self.completed({}, sizes | least)
        for dim in [dim for dim in least if self.axes[dim]][:_MAX_SYMBOLS_GUESSED]:
            yield self.completed({dim: least[dim]}, sizes)

    def longer_than(self, window: int, sizes: Sizes) -> Iterator[Sizes]:
        """All lengths beyond a window at once, and then each by itself. Batches are 1."""
        free = self._free()
        lengths = [dim for dim in free if free[dim]] or list(free)
        small = sizes | {dim: max(1, dims.bounds(dim)[0]) for dim in free if dim not in lengths}
        is_round = all(sizes[dim] % _GROWTH == 0 for dim in lengths)
        length = window + (_GROWTH - window % _GROWTH if is_round else 3)
        alone = [[dim] for dim in lengths[:_MAX_SYMBOLS_GUESSED] if lengths[1:]]
        for group in filter(None, [lengths, *alone]):
            yield self.completed({}, small | dict.fromkeys(group, length))

    def unlike(self, sizes: Sizes) -> Iterator[Sizes]:
        """Other sizes for axes of one name that the graph never brings together."""
        twins = [
            dim for dim, first in self._first.items() if dim != first and first in self._free()
        ]
        if twins:
            yield sizes | {dim: sizes[self._first[dim]] + 2 for dim in twins}

    def _free(self) -> dict[Dim, int]:
        return {dim: axis for dim, axis in self.axes.items() if dim not in self._fixed}

    def _holding(self, windows: list[tuple[Dim, int]], guess: Sizes) -> Sizes:
        """The guess, with each size raised just so far that the pools' windows fit in it."""
        sizes = guess | self._fixed
        for size, width in windows:
            free = [dim for dim in self._symbols_in(size) if dim not in self._fixed]
            while free and (found := self._evaluate(size, sizes)) is not None and found < width:
                if any(
                    sizes[dim] + _GROWTH > min(dims.bounds(dim)[1], _MAX_SEARCHED) for dim in free
                ):
                    return guess
                sizes |= {dim: sizes[dim] + _GROWTH for dim in free}
        return sizes

    def completed(self, given: Sizes, guess: Sizes | None = None) -> Sizes:
        """Sizes for all symbols, with these given ones, which satisfy the model's equations."""
        locked = self._fixed | {self._first[d]: n for d, n in given.items() if d in self._first}
        sizes = (guess or next(self._guesses())) | locked
        for _ in range(3):  # solving one equation may unsettle an earlier one
            violated = [pair for pair in self._equations if not self._holds(pair, sizes)]
            for pair in violated:
                if not self._holds(pair, sizes):
                    sizes |= self._solution(pair, sizes, locked)
        return sizes

    def _guesses(self) -> Iterator[Sizes]:
        batches = {dim for dim, axis in self.axes.items() if axis == 0}
        for plan in _PLANS[:3]:
            yield self._guess(plan, batches, distinct=True)
        for plan in _PLANS:
            yield self._guess(plan, batches, distinct=False)
        # An operator that the analysis cannot see through may relate the sizes in any way.
        symbols = list(self.axes)[:_MAX_SYMBOLS_GUESSED]
        for dim, width in itertools.product(list(self._widths)[:2], _WIDTHS):
            yield self._guess((1, 5), batches, distinct=False) | {dim: width}
        for plan in _LARGE_PLANS:
            yield self._guess(plan, batches, distinct=False)
        for flipped, plan in itertools.product(symbols, [*_PLANS, *_LARGE_PLANS]):
            if plan[1] <= _GROWTH or flipped not in batches or len(symbols) == 1:
                yield self._guess(plan, batches ^ {flipped}, distinct=False)
        for total, first, second in itertools.permutations(symbols, 3):
            guess = self._guess(_PLANS[2], batches, distinct=True)
            yield guess | {total: guess[first] + guess[second]}

    def _guess(self, plan: tuple[int, int], batches: set[Dim], *, distinct: bool) -> Sizes:
        batch, length = plan
        step = 32 if length % 32 == 0 else 2
        next_batch = itertools.count(batch, 1 if distinct else 0)
        next_length = itertools.count(length, step if distinct else 0)
        sizes = {}
        for dim in self.axes:
            low, high = dims.bounds(dim)
            size = next(next_batch if dim in batches else next_length)
            sizes[dim] = min(size if size >= low else low + size, high)
        return sizes

    def _solution(self, pair: tuple[Dim, Dim], sizes: Sizes, locked: Sizes) -> Sizes:
        """A new size for one symbol. One that stands alone on its side is changed first."""
        involved = self._symbols_in(pair[0]) | self._symbols_in(pair[1])
        free = [dim for dim in reversed(self.axes) if dim in involved and dim not in locked]
        for symbol in sorted(free, key=lambda dim: dim not in map(self._first.get, pair)):
            low, high = dims.bounds(symbol)
            others = [size for side in pair if (size := self._evaluate(side, sizes)) is not None]
            nearby = sorted(range(1, _MAX_SEARCHED), key=lambda size: abs(size - sizes[symbol]))
            for size in (*others, *nearby):
                if low <= size <= high and self._holds(pair, sizes | {symbol: size}):
                    return {symbol: size}
        return {}

    def _shape(self, value: ir.Value | None) -> tuple[Dim, ...]:
        return () if value is None else self._workspace.shapes[value].shape or ()

    def _symbols_in(self, size: Dim) -> set[Dim]:
        return {self._first[dim] for dim in dims.symbols_in(size) if dim in self._first}

    def _evaluate(self, size: Dim, sizes: Sizes) -> int | None:
        return dims.evaluate(size, self.of_all(sizes))

    def _holds(self, pair: tuple[Dim, Dim], sizes: Sizes) -> bool:
        first, second = (self._evaluate(side, sizes) for side in pair)
        return first is None or second is None or first == second

    def _needed_by_nodes(self) -> Iterator[tuple[Dim, Dim]]:
        shapes = self._workspace.shapes
        for node in self._workspace.model.graph:
            form = self._workspace.forms.of(node)
            if form is None or len(form.inputs) < 2:
                continue
            first, second = map(self._shape, form.inputs[:2])
            with contextlib.suppress(LookupError, TypeError):  # a node that cannot run
                yield from meetings(form, [shapes[v] if v else None for v in form.inputs])
            if form.op == "Gather" and -len(first) <= form.attr("axis") < len(first):
                size, source = (
                    first[form.attr("axis")],
                    form.inputs[1] and form.inputs[1].producer(),
                )
                if size in self._first and source and source.op_type == "Range" and second:
                    yield size, second[0]

    def _pool_windows(self) -> Iterator[tuple[Dim, int]]:
        """Each pooled size, and the least that holds a window. Only onnxruntime takes less."""
        for node in self._workspace.model.graph if self.axes else ():
            form = self._workspace.forms.of(node) if node.op_type.endswith("Pool") else None
            if form is None or form.attr("auto_pad") not in ("NOTSET", "VALID"):
                continue
            kernel = form.attr("kernel_shape") or ()
            pads = form.attr("pads") or [0] * 2 * len(kernel)
            for index, (size, width) in enumerate(zip(self._shape(node.inputs[0])[2:], kernel)):
                if not isinstance(size, int):
                    yield size, width - sum(pads[index :: len(kernel)])

    def _covering_caches(self, masks: list[ir.Value]) -> Iterator[tuple[Dim, Dim]]:
        """A mask with a length of its own covers both a cache and what is appended to it."""
        graph = self._workspace.model.graph
        others = {dim for value in graph.inputs if value not in masks for dim in self._shape(value)}
        outputs = {value.name: self._shape(value) for value in graph.outputs}
        grown = [
            dim
            for state in state_of(self._workspace.model, lambda: self._workspace.shapes)
            for dim in outputs.get(state.output, ())[state.axis : state.axis + 1]
            if not isinstance(dim, int) and dims.symbols_in(dim) <= others
        ]
        for length in (shape[-1] for mask in masks if (shape := self._shape(mask))):
            if grown and length in self._first and length not in others:
                yield length, grown[0]
