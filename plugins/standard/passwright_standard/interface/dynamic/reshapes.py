"""Where free sizes go in a Reshape, a Flatten or a Squeeze, and the target that keeps them."""

import math
from collections.abc import Collection, Sequence

from passwright import Dim, need
from passwright_standard.interface.dynamic.free_sizes import Factor, FreeAxes
from passwright_standard.interface.dynamic.node_view import Site
from passwright_standard.interface.dynamic.replacements import Element, Mend, Moving, Reshaping


def trace_reshape(
    site: Site, before: FreeAxes, computed: Collection[int]
) -> tuple[FreeAxes, Mend | None]:
    """`computed` has the axes whose size the model itself computes from a free one."""
    source, target = site.shape(), site.result_shape()
    after: FreeAxes = {}
    for axis, factors in before.items():
        for factor in factors:
            places = _places(factor, axis, source, target)
            need(places, "splits the axis in a way that fits only the present size")
            chosen = _likeliest(site, axis, places, computed)
            need(chosen in places, "flattens sizes that are not known")
            after[chosen] = (*after.get(chosen, ()), places[chosen])
    if computed:
        _check_against_model(site, after, computed)
    if site.node.op_type == "Flatten":
        return after, None
    if not computed and (moved := _as_transpose(site, before, after)):
        return moved
    return after, Reshaping(_elements(site, after), target)


def _check_against_model(site: Site, after: FreeAxes, computed: Collection[int]) -> None:
    """A model that computes its target says where sizes go, and equal sizes may have misled us."""
    written = _written_target(site)
    is_constant = any(
        factor.size.old > 1 and axis not in computed and written[axis:][:1] not in ((0,), (-1,))
        for axis, factors in after.items()
        for factor in factors
    )
    agrees = set(computed) <= set(after) and not is_constant
    need(agrees, "regroups the elements in a way that depends on the size")


def _places(
    factor: Factor, axis: int, source: Sequence[Dim], target: Sequence[Dim]
) -> dict[int, Factor]:
    """The axes of `target` that could hold a factor whole. A size of 1 often fits several."""
    before, after = [*source[:axis], factor.outer], [*reversed(source[axis + 1 :]), factor.inner]
    places = {}
    for index in range(len(target)):
        outer = _quotient(before, math.prod(target[:index]))
        inner = _quotient(after, math.prod(target[index + 1 :]))
        if outer is not None and inner is not None:
            places[index] = Factor(factor.size, outer, inner)
    return places


def _quotient(sizes: Sequence[Dim], divisor: Dim) -> Dim | None:
    """The product of `sizes` over `divisor`, if that is whole for every input."""
    product = math.prod(sizes)
    if isinstance(product, int) and isinstance(divisor, int):
        return product // divisor if divisor and product % divisor == 0 else None
    tails = (math.prod(sizes[start:]) for start in range(len(sizes) + 1))
    return next((tail for tail in tails if tail * divisor == product), None)


def _written_target(site: Site) -> tuple[Dim, ...]:
    return (site.content(1) if site.node.op_type == "Reshape" else None) or ()


def _likeliest(site: Site, axis: int, places: dict[int, Factor], computed: Collection[int]) -> int:
    """Where a size of 1 goes. Any place is right, but a bad one is refused further on."""
    written, last = _written_target(site), len(site.result_shape()) - 1

    if site.node.op_type == "Flatten":
        return 0 if axis in range(len(site.shape()))[: site.attr("axis")] else 1

    def objections(index: int) -> tuple[bool, ...]:
        factor, stated = places[index], written[index] if written else None
        is_copied = stated == 0 and index == axis
        return (
            index not in computed,
            not factor.is_whole_axis,
            not is_copied,
            factor.is_whole_axis and stated != -1,
            factor.is_whole_axis and index != axis,
            index == last,  # which mostly has the features, for a layer to reduce
            stated != -1,
            factor.outer != 1,
        )

    return min(places, key=objections)


def _as_transpose(site: Site, before: FreeAxes, after: FreeAxes) -> tuple[FreeAxes, Mend] | None:
    """Optimizers write a Transpose that only moves an axis of size 1 as a Reshape."""
    if [len(factors) for factors in before.values()] != [1]:
        return None
    [(axis, [old])], [(chosen, [new])] = before.items(), after.items()
    source, target = site.shape(), site.result_shape()
    if old.size.old != 1 or new.is_whole_axis or _written_target(site)[chosen:][:1] == (-1,):
        return None
    added_ones = target.count(1) - source.count(1)
    has_own_axis = added_ones >= 0 if old.is_whole_axis else added_ones > 0 and new.outer != 1
    sizes = [size for size in target if isinstance(size, int) and size]
    if not has_own_axis or len(sizes) < len(target):
        return None
    outer = math.prod(source[:axis]) * old.outer
    if not isinstance(outer, int):
        return None
    return {sizes.index(1): (Factor(old.size),)}, Moving(outer, sizes.index(1), sizes)


def _elements(site: Site, free: FreeAxes) -> list[Element]:
    """The new target. One size may be left to -1, which needs no node to compute it."""
    written = _written_target(site)
    elements: list[Element] = []
    for axis, size in enumerate(site.result_shape()):
        if isinstance(size, int):
            need(size, "gives an empty tensor")
            elements.append(free.get(axis, size))
        elif axis in free or not written or written[axis] in (0, -1):
            elements.append(-1)
        else:
            elements.append(None)
    need(elements.count(-1) <= 1, "has several sizes that are not known")
    if -1 not in elements:
        elements[min(free)] = -1
    return elements
