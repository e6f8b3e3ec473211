"""Every decomposition of the pack. Of those that fit a node, the first to end legal is kept."""

from passwright_standard.legalize import (
    activations,
    approximations,
    arithmetic,
    normalization,
    products,
    reductions,
    shapes,
)

DECOMPOSITIONS = [
    *normalization.DECOMPOSITIONS,
    *activations.DECOMPOSITIONS,
    *arithmetic.DECOMPOSITIONS,
    *products.DECOMPOSITIONS,
    *reductions.DECOMPOSITIONS,
    *shapes.DECOMPOSITIONS,
    *approximations.DECOMPOSITIONS,
]
