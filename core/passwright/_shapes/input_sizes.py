"""Symbols for the dynamic dimensions of a model's inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from passwright._shapes import dims
from passwright._shapes.dims import Dim, Symbol

# Exporters give these names to every dynamic size, equal or not.
_PLACEHOLDERS = frozenset(
    {"", "?", "-1", "*", "_", "none", "null", "dynamic", "dyn", "unknown", "unk", "undefined"}
    | {"any", "dynamic_dim", "dynamicdimension", "dynamic_axes", "variable", "var"}
)


Axis = tuple[str | None, int]  # by the name of its input
Tie = frozenset[Axis]  # two axes of one name, which the graph has brought together


class InputSizes:
    """What is learnt of these symbols outlives edits, and each run of the analysis.

    Runtimes accept unequal sizes under one name, and exporters reuse names by mistake. So each axis
    starts with a symbol of its own, and two of one name share one only once they are tied.
    """

    def __init__(self, nonempty: frozenset[object] = frozenset()) -> None:
        self._nonempty = nonempty
        self._symbols: dict[Axis, Dim] = {}
        self._axes: dict[Dim, Axis] = {}  # the first that had each symbol
        self._keys: dict[Dim, object] = {}  # of the symbols that are still in use
        self.has_untied = False
        """Whether some axes share a name but no symbol."""

    @staticmethod
    def keys(values: Iterable[ir.Value]) -> dict[tuple[ir.Value, int], object]:
        """For each dynamic axis, its name, or else something that no other axis has."""
        return {
            (value, axis): _name(dim) or (value.name, axis)
            for value in values
            for axis, dim in enumerate(value.shape or ())
            if not isinstance(dim, int) or dim < 0
        }

    def meanings_of(self, stored: int | ir.SymbolicDim) -> list[Dim]:
        """What a stored size may stand for, if it is a number or the name of inputs' sizes."""
        if isinstance(stored, int):
            return [stored] if stored >= 0 else []
        return [symbol for symbol, key in self._keys.items() if key == stored.value]

    def has_learnt(self) -> bool:
        return any(dims.bounds(s) != self._first_bounds(key) for s, key in self._keys.items())

    def _first_bounds(self, key: object) -> tuple[int, int]:
        return (1 if key in self._nonempty else 0), dims.MAX_SIZE

    def shape(self, value: ir.Value) -> list[Dim]:
        sizes: list[Dim] = [dim if isinstance(dim, int) else 0 for dim in value.shape or ()]
        for (_, index), key in self.keys([value]).items():
            if (axis := (value.name, index)) not in self._symbols:
                name = key if isinstance(key, str) else f"{value.name}[{index}]"
                symbol = self._symbols[axis] = dims.of(Symbol(name, *self._first_bounds(key)))
                self.has_untied = self.has_untied or key in self._keys.values()
                self._axes[symbol], self._keys[symbol] = axis, key
            sizes[index] = self._symbols[axis]
        return sizes

    def ties_between(self, first: Dim, second: Dim) -> Iterator[Tie]:
        """What follows from two sizes that a node has brought together."""
        if isinstance(first, int) or isinstance(second, int) or first == second:
            return
        ours, theirs = dims.symbols_in(first), dims.symbols_in(second)
        if len({self._keys.get(symbol, symbol) for symbol in ours ^ theirs}) == len(ours ^ theirs):
            return
        pairs: Iterable[tuple[Dim, Dim]] = itertools.product(ours - theirs, theirs - ours)
        # Names may also explain the meeting from one side, as in `batch * n // batch` and `n`.
        numbers = {key: 1009 + 2 * index for index, key in enumerate(self._keys.values())}
        by_name = {symbol: numbers[key] for symbol, key in self._keys.items()}
        size = dims.evaluate(first, by_name)
        if size is not None and size == dims.evaluate(second, by_name):
            pairs = itertools.combinations(ours ^ theirs, 2)
        for one, other in pairs:
            if one in self._keys and self._keys[one] == self._keys.get(other):
                yield frozenset([self._axes[one], self._axes[other]])

    def tie(self, ties: Iterable[Tie]) -> None:
        order = {axis: place for place, axis in enumerate(self._symbols)}
        for tie in ties:
            symbols = {self._symbols[axis] for axis in tie}
            kept, *dropped = sorted(symbols, key=lambda symbol: order[self._axes[symbol]])
            for symbol in dropped:
                del self._keys[symbol]
                self._symbols.update({a: kept for a, old in self._symbols.items() if old == symbol})
        self.has_untied = len(set(self._keys.values())) < len(self._keys)


def _name(dim: int | ir.SymbolicDim) -> str | None:
    if isinstance(dim, int) or (dim.value or "").strip().lower() in _PLACEHOLDERS:
        return None
    return dim.value
