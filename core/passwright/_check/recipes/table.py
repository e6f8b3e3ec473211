"""The recipe for each operator."""

from __future__ import annotations

from passwright._analysis.custom_ops import definition_of
from passwright._check.generation import Draft, Want
from passwright._check.instance import Tensor
from passwright._check.recipes import arithmetic, containers, indexing, layers, layout, windows
from passwright._check.site import Site
from passwright._ir.traits import Trait, known_traits
from passwright._rewrite.patterns import Call

_BY_NAME = {
    name: recipe
    for module in (arithmetic, layout, indexing, windows, layers, containers)
    for names, recipe in module.RECIPES.items()
    for name in names.split()
}
_BY_TRAIT = {
    Trait.ELEMENTWISE: arithmetic.elementwise,
    Trait.REDUCES: arithmetic.reduction,
    Trait.ALONG_AXIS: arithmetic.along_axis,
}


def make_node(draft: Draft, call: Call, want: Want, outputs: int) -> list[Tensor]:
    """A pack's operator with a standard name, such as Attention, is taken to be of that kind."""
    site = Site(draft, call, want, outputs)
    traits = definition_of(site.declared).traits if site.declared else known_traits(site.operator)
    by_trait = (recipe for trait, recipe in _BY_TRAIT.items() if trait in traits)
    recipe = _BY_NAME.get(site.name) or next(by_trait, arithmetic.by_signature)
    recipe(site)
    return site.built()
