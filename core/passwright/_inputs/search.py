"""Finding generated inputs that a model accepts, without running out of memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from passwright._inputs.arrays import USUAL, Style
from passwright._inputs.feeds import FeedMaker
from passwright._inputs.sizes import Sizes
from passwright._runtime.runtime import Feed, RuntimeFailure
from passwright._shapes import dims
from passwright._shapes.dims import Dim
from passwright._shapes.facts import Fact
from passwright._support.errors import CannotCheck

HELP = "give inputs that suit the model with --samples, or sizes with --dim NAME=N"
_FREE_BYTES = 64 << 20  # a run whose largest tensor or whose outputs take less is always tried
_TIMES_ORDINARY = 4  # how much more than the first run a later one may take
_LIKELY = 3  # the first candidates, which most models take


class Run(NamedTuple):
    feed: Feed
    outputs: Mapping[str, Any]
    sizes: Sizes


class InputSearch:
    """`run` gives the model's outputs, or raises `RuntimeFailure`."""

    def __init__(self, maker: FeedMaker, run: Callable[[Feed], Mapping[str, Any]]) -> None:
        self.maker, self._run = maker, run
        self.failure = ""  # the first
        self._first: Run | None = None
        workspace, graph = maker.workspace, maker.workspace.model.graph
        values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
        self._tensors = {_bytes_of(workspace.shapes[value]) for value in values}
        # The analysis may not see through an operator, where the exporter did.
        symbols = {repr(dim): dim for dim in maker.sizes.axes}
        self._outputs = [_declared_bytes(value, symbols) for value in graph.outputs]
        self._ordinary_bytes = self._estimate(next(maker.sizes.candidates()))

    def attempt(
        self, sizes: Sizes, style: Style, turn: int, given: Feed | None = None
    ) -> Run | None:
        """None if the model rejects these inputs, or if they would take too much memory."""
        if not self._is_affordable(sizes):
            return None
        feed = {**self.maker.generated(sizes, style, turn), **(given or {})}
        try:
            found = Run(feed, self._run(feed), sizes)
        except RuntimeFailure as error:
            self.failure = self.failure or str(error)[:250]
            return None
        self._first = self._first or found
        return found

    def ordinary(self, count: int) -> list[Run]:
        """Runs of different sizes. If signed numbers fail or give NaN, positive ones follow."""
        runs: list[Run] = []
        for style in USUAL:
            if style is Style.SMALL and runs:
                break
            runs += self._in_style(style, len(runs), count)
            if runs and not any(_has_nan(run.outputs) for run in runs):
                break
        if not runs:
            raise CannotCheck(f"the first model rejects the inputs ({self.failure}); {HELP}")
        return runs

    def _in_style(self, style: Style, first_turn: int, count: int) -> list[Run]:
        runs: list[Run] = []

        def add(sizes: Sizes) -> None:
            start = first_turn + len(runs)
            turns = range(start, start + min(self.maker.switch_turns, 3))
            attempts = (self.attempt(sizes, style, turn) for turn in turns)
            runs.extend(itertools.islice(filter(None, attempts), 1))

        for sizes in self._candidates(runs):
            add(sizes)
            if len(runs) == count:
                return runs
        for run in (runs * count)[: count - len(runs)]:
            add(run.sizes)
        return runs

    def _candidates(self, accepted: list[Run]) -> Iterator[Sizes]:
        """Where sizes were hard to find, further ones lie near the first that were accepted."""
        for index, sizes in enumerate(self.maker.sizes.candidates()):
            if accepted and index >= _LIKELY:
                near = self.maker.sizes.neighbours(accepted[0].sizes)
                yield from (each for each in near if all(each != run.sizes for run in accepted))
                return
            yield sizes

    def _is_affordable(self, sizes: Sizes) -> bool:
        estimate, ordinary = self._estimate(sizes), self._ordinary_bytes
        if self._first is not None:
            seen = size_in_bytes(list(self._first.outputs.values()))
            ordinary = max(ordinary, seen, known := self._estimate(self._first.sizes))
            if seen > known:  # nothing tells how the outputs grow, so they may with every size
                growth = (
                    max(1, size / max(1, self._first.sizes.get(dim, size)))
                    for dim, size in sizes.items()
                )
                estimate = max(estimate, round(seen * math.prod(growth)))
        # A model that takes only large images gets a chance to run at all.
        floor = _FREE_BYTES if self._first else _TIMES_ORDINARY * _FREE_BYTES
        return estimate <= max(floor, _TIMES_ORDINARY * ordinary)

    def _estimate(self, sizes: Sizes) -> int:
        """The bytes of the largest tensor, or of all outputs, as far as their shapes are known."""
        sizes = self.maker.sizes.of_all(sizes)
        outputs = sum(dims.evaluate(size, sizes) or 0 for size in self._outputs)
        return max(outputs, *(dims.evaluate(size, sizes) or 0 for size in self._tensors), 0)


def size_in_bytes(data: Any) -> int:
    if isinstance(data, list | tuple):
        return sum(map(size_in_bytes, data))
    return int(getattr(data, "nbytes", 0))


def _bytes_of(fact: Fact) -> Dim:
    return dims.product(fact.shape or ()) * _item_size(fact.dtype)


def _declared_bytes(value: ir.Value, symbols: Mapping[str, Dim]) -> Dim:
    sizes = [n if isinstance(n, int) else symbols.get(n.value or "", 1) for n in value.shape or ()]
    return dims.product(size for size in sizes if size != -1) * _item_size(value.dtype)


def _item_size(dtype: ir.DataType | None) -> int:
    if dtype is None or dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED):
        return 4
    return math.ceil(dtype.itemsize)


def _has_nan(outputs: Mapping[str, Any]) -> bool:
    arrays = (each for each in outputs.values() if isinstance(each, np.ndarray))
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)
