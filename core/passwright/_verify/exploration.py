"""The generated inputs of a verification: ordinary ones first, and then the edges."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator

from passwright._inputs.arrays import Style
from passwright._inputs.search import InputSearch, Run, size_in_bytes
from passwright._inputs.sizes import Sizes
from passwright._runtime.runtime import Feed
from passwright._verify.coverage import Coverage

_ORDINARY_FEEDS = 3
_LARGE_FEED = 400_000  # bytes of inputs and outputs, from which the smallest sizes are preferred
_MAX_TURNS = 8  # through the settings of switches
_MAX_WINDOWS = 3  # that are tried, the longest first


class Exploration:
    """`search` reports each run to `coverage`."""

    def __init__(self, search: InputSearch, coverage: Coverage) -> None:
        self._search, self._maker, self._coverage = search, search.maker, coverage
        self.usual = search.ordinary(_ORDINARY_FEEDS)
        self._turns = itertools.count(len(self.usual))
        # Further feeds have the first one's sizes, or the smallest if that one is slow to run.
        first, self._smallest = self.usual[0], min(self.usual, key=_bytes_of)
        self._sizes = (self._smallest if _bytes_of(first) > _LARGE_FEED else first).sizes
        for _ in range(min(self._maker.switch_turns, _MAX_TURNS) - 1):
            self.usual += self._attempt(Style.ORDINARY)

    def edges(self, windows: Collection[int]) -> Iterator[Run]:
        """Values and sizes that the model accepts, but may never have been meant for."""
        maker, coverage = self._maker, self._coverage
        wanted = {
            Style.WIDE: True,
            Style.AROUND: maker.has_thresholds,
            Style.TIES: maker.has_ties,
            Style.NOT_FINITE: maker.tests_for_nan,
            Style.ZERO_ROWS: True,
        }
        for style in filter(wanted.__getitem__, wanted):
            yield from self._attempt(style)
        yield from self._attempt(Style.ZEROS, self._smallest.sizes)
        for style in (Style.ABOVE, Style.BELOW):
            if coverage.gaps() or maker.has_single_threshold:
                yield from self._attempt(style)
        for given in maker.overrides():
            yield from self._attempt(Style.ORDINARY, self._smallest.sizes, given)
        if maker.sizes.axes:
            yield from self._of_other_sizes(windows)

    def of_other_branches(self) -> Iterator[Run]:
        """Ordinary inputs of sizes that take a branch which no earlier ones did."""
        for sizes in itertools.islice(self._maker.sizes.candidates(), 12):
            for _ in range(min(self._maker.switch_turns, 3)):
                if (before := self._coverage.untaken_branches) == 0:
                    return
                runs = self._attempt(Style.ORDINARY, sizes)
                yield from runs if self._coverage.untaken_branches < before else ()

    def _of_other_sizes(self, windows: Collection[int]) -> Iterator[Run]:
        chooser, sizes = self._maker.sizes, self._smallest.sizes
        yield from self._first_accepted(chooser.shortest(sizes))
        yield from self._first_accepted(chooser.unlike(sizes))
        lengths = [dim for dim, axis in chooser.axes.items() if axis]
        reached = min((max(run.sizes[dim] for run in self.usual) for dim in lengths), default=0)
        longer = sorted((each for each in windows if each >= reached), reverse=True)
        tried = [*longer[: _MAX_WINDOWS - 1], *longer[_MAX_WINDOWS - 1 :][-1:]]
        yield from self._first_accepted(
            each for n in tried for each in chooser.longer_than(n, sizes)
        )

    def _first_accepted(self, candidates: Iterable[Sizes]) -> list[Run]:
        new = (each for each in candidates if all(each != run.sizes for run in self.usual))
        return next(filter(None, (self._attempt(Style.ORDINARY, each) for each in new)), [])

    def _attempt(
        self, style: Style, sizes: Sizes | None = None, given: Feed | None = None
    ) -> list[Run]:
        run = self._search.attempt(sizes or self._sizes, style, next(self._turns), given)
        return [] if run is None else [run]


def _bytes_of(run: Run) -> int:
    return size_in_bytes([*run.feed.values(), *run.outputs.values()])
