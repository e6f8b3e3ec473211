"""Layers that read one weight, as in the two branches of an If. They get one recipe."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Sequence

from passwright_quantize.layers import Layer, Product, Table


@dataclasses.dataclass(eq=False)
class Family:
    layers: list[Layer]
    table: Family | None = None  # the lookups that could read the weights of these products
    frees_weight: bool = True  # whether the floats go once these layers and the table are quantized

    @property
    def first(self) -> Layer:
        return self.layers[0]


def way_of(layer: Layer) -> Hashable:
    """Equal for layers that can share their rounded weights."""
    how = (layer.is_transposed, layer.alpha) if isinstance(layer, Product) else ()
    return type(layer).__name__, layer.weight.value, how


def can_tie(table: Layer, product: Layer) -> bool:
    """Whether the rows of the table are the columns of the product."""
    if not isinstance(table, Table) or not isinstance(product, Product):
        return False
    is_same = table.weight.value is product.weight.value and product.is_transposed
    return is_same and table.rank is not None and product.alpha != 0


def find_families(free: Sequence[Layer], layers: Sequence[Layer]) -> list[Family]:
    """Of the layers that are `free` to be quantized, among all `layers`."""
    members = collections.defaultdict(list)
    for layer in free:
        members[way_of(layer)].append(layer)
    families = [Family(each) for each in members.values()]
    readers = collections.Counter(layer.weight.value for layer in layers)
    for table in (each for each in families if isinstance(each.first, Table)):
        for family in families:
            if all(can_tie(layer, family.first) for layer in table.layers):
                family.table = table
                break
    for family in families:
        count = len(family.layers) + len(family.table.layers if family.table else ())
        family.frees_weight = count == readers[family.first.weight.value]
    return families
