"""Symbols for the dynamic dimensions of a model's inputs."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from passwright._shapes import dims
from passwright._shapes.dims import Dim, Symbol

# Exporters give these names to every dynamic size, equal or not.
_PLACEHOLDERS = frozenset(
    {"", "?", "-1", "*", "_", "none", "null", "dynamic", "dyn", "unknown", "unk", "undefined"}
    | {"any", "dynamic_dim", "dynamicdimension", "dynamic_axes", "variable", "var"}
)


class InputSizes:
    """What is learnt of these symbols outlives edits, and each run of the analysis."""

    def __init__(self, nonempty: frozenset[object] = frozenset()) -> None:
        self.symbols: dict[object, Symbol] = {}
        self._nonempty = nonempty

    @staticmethod
    def keys(values: Iterable[ir.Value]) -> dict[tuple[ir.Value, int], object]:
        """For each dynamic axis, what it shares with the others that have the same size."""
        return {
            (value, axis): _name(dim) or (value.name, axis)
            for value in values
            for axis, dim in enumerate(value.shape or ())
            if not isinstance(dim, int) or dim < 0
        }

    def meaning_of(self, stored: int | ir.SymbolicDim) -> Dim | None:
        """What a stored size stands for, if it is a number or the name of an input's size."""
        if isinstance(stored, int):
            return stored if stored >= 0 else None
        symbol = self.symbols.get(stored.value)
        return None if symbol is None else dims.of(symbol)

    def has_learnt(self) -> bool:
        return any(s.bounds() != self._first_bounds(key) for key, s in self.symbols.items())

    def _first_bounds(self, key: object) -> tuple[int, int]:
        return (1 if key in self._nonempty else 0), dims.MAX_SIZE

    def shape(self, value: ir.Value) -> list[Dim]:
        sizes: list[Dim] = [dim if isinstance(dim, int) else 0 for dim in value.shape or ()]
        for (_, axis), key in self.keys([value]).items():
            name = key if isinstance(key, str) else f"{value.name}[{axis}]"
            symbol = self.symbols.setdefault(key, Symbol(name, *self._first_bounds(key)))
            sizes[axis] = dims.of(symbol)
        return sizes


def _name(dim: int | ir.SymbolicDim) -> str | None:
    if isinstance(dim, int) or (dim.value or "").strip().lower() in _PLACEHOLDERS:
        return None
    return dim.value
