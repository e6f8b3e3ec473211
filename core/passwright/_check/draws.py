"""The choices from which one model is generated. Changing one leaves the others as they are."""

from __future__ import annotations

import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

_T = TypeVar("_T")
_RANGE = 1 << 20


class Draws:
    """Each choice has a key. Its first option is the simplest, and without `rng` it is taken."""

    def __init__(
        self, rng: random.Random | None, numbers: Mapping[Hashable, int] = {}, plainness: float = 0
    ) -> None:
        """`plainness` is the share of the choices that are left at their simplest."""
        self._rng, self._numbers, self._plainness = rng, dict(numbers), plainness
        self._used: dict[Hashable, int] = {}  # each key, with the option that was taken

    def number(self, key: Hashable, count: int = _RANGE) -> int:
        if key not in self._numbers:
            self._numbers[key] = 0
            if self._rng and self._rng.random() >= self._plainness:
                self._numbers[key] = self._rng.randrange(_RANGE)
        self._used[key] = self._numbers[key] % count
        return self._used[key]

    def pick(self, key: Hashable, options: Sequence[_T]) -> _T:
        return options[self.number(key, len(options))] if options[1:] else options[0]

    @property
    def taken(self) -> tuple[tuple[Hashable, int], ...]:
        """Equal for draws that give the same model."""
        return tuple(self._used.items())

    def mutated(self, rng: random.Random) -> Draws:
        """The same, but for a few choices that are made anew."""
        count = min(len(self._used), rng.choice([1, 1, 2, 3, 5]))
        changed = rng.sample(list(self._used), count)
        return Draws(rng, {k: n for k, n in self._numbers.items() if k not in changed})

    def simpler(self) -> Iterator[Hashable]:
        """The keys of the choices that are not at their simplest."""
        return (key for key, option in list(self._used.items()) if option)

    def with_option(self, key: Hashable, option: int) -> Draws:
        return Draws(None, {**self._numbers, key: option})

    def only(self, key: Hashable) -> Draws:
        """With all other choices at their simplest."""
        return Draws(None, {key: self._numbers[key]})
