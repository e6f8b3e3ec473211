"""Moving a model to another version of the standard operators."""

# These fill the table of conversions in `history`.
from passwright_standard.opset import arithmetic, expansions, layout, modes, sampling

__all__ = ["arithmetic", "expansions", "layout", "modes", "sampling"]
