"""Pieces of patterns that come from the table of traits."""

from collections.abc import Collection

from passwright import Trait, operators_with


def any_with(trait: Trait, but: Collection[str] = ()) -> str:
    """A pattern's `(A | B)` for the standard operators that have `trait`."""
    return f"({' | '.join(name for name in operators_with(trait) if name not in but)})"
