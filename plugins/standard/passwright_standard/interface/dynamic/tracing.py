"""Following free sizes through a graph, to find the constants that depend on them.

A size of 1 leaves no trace in the constants, and nothing shows what the model would do with more.
So it is freed only if no node mixes elements along it: the result is then that of separate runs.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence

import onnx_ir as ir

from passwright import Axes, Context, Dim, Refusal, Trait, Value, axes_of, describe, need, traits
from passwright_standard.interface.dynamic.computed_sizes import ComputedSizes
from passwright_standard.interface.dynamic.free_sizes import (
    Factor,
    FreeAxes,
    FreeSize,
)
from passwright_standard.interface.dynamic.lookups import trace_lookup
from passwright_standard.interface.dynamic.node_view import Site
from passwright_standard.interface.dynamic.replacements import (
    Element,
    Mend,
    NewSizes,
    Stretching,
)
from passwright_standard.interface.dynamic.reshapes import trace_reshape
from passwright_standard.interface.dynamic.uniformity import is_uniform

_COMPUTES_SIZES = Trait.ELEMENTWISE | Trait.UNARY | Trait.MOVES_DATA | Trait.REDUCES
_OPEN_END = 2**31 - 1
_TAKES_SIZES = ("ConstantOfShape", "Expand", "Range", "Reshape", "Resize", "Slice", "Tile")


class Trace:
    """The free axes of each value, and the mends that its nodes need. It may raise `Refusal`."""

    def __init__(self, graph: ir.Graph, sizes: Iterable[FreeSize], context: Context) -> None:
        self._context = context
        self._free: dict[Value, FreeAxes] = {}
        self._computed = ComputedSizes(context)
        self._counts = ComputedSizes(context)  # those of them that follow a size of 1
        self.mends: dict[ir.Node, Mend] = {}
        # The nodes that work along a free axis, with the inputs and axes concerned.
        self.crossings: dict[ir.Node, list[tuple[int, int]]] = {}
        for size in sizes:
            self._free.setdefault(size.source, {})[size.axis] = (Factor(size),)
        for node in graph:
            try:
                self._visit(Site(node))
            except Refusal as refusal:
                reason = str(refusal).removeprefix(f"{node.op_type} ")
                raise Refusal(f"{describe(node)} {reason}") from None
        for value in graph.outputs:
            has_place = all(
                factor.size.old > 1 or factor.is_whole_axis or (axis == 0 and factor.outer == 1)
                for axis, factors in self._of(value).items()
                for factor in factors
            )
            need(has_place, f"the output {value.name!r} has no axis for the size")

    def free_axes(self) -> dict[Value, FreeAxes]:
        return self._free

    def shape(self, value: Value) -> tuple[Dim, ...]:
        return self._context.fact(value).shape or ()

    def long_axes(self, value: Value | None) -> list[int]:
        """The free axes of a value that hold a size above 1."""
        return [a for a, factors in self._of(value).items() if any(f.size.old > 1 for f in factors)]

    def computed_positions(self, site: Site) -> Callable[[int], list[int]]:
        """For each input of a node, the elements that the model computes from a free size."""
        return lambda index: self._computed.following(site.input(index))

    def _of(self, value: Value | None) -> FreeAxes:
        return {} if value is None else self._free.get(value, {})

    def _factors(self, value: Value | None) -> list[Factor]:
        return [factor for factors in self._of(value).values() for factor in factors]

    def _visit(self, site: Site) -> None:
        node = site.node
        for graph in self._context.subgraphs(node):
            read = (value for inner in self._context.nodes(graph) for value in inner.inputs)
            is_read = any(value in self._free or value in self._computed for value in read)
            need(not is_read, "reads the size in a subgraph")
        reads_free = any(value in self._free for value in site.inputs)
        reads_computed = any(value in self._computed for value in site.inputs)
        if not reads_free and not reads_computed:
            return
        op_type = site.name or ""
        if op_type in ("Shape", "Size"):
            axes = self._of(site.inputs[0])
            self._computed.add_shape(site, axes)
            self._counts.add_shape(site, [a for a in axes if any(f.size.old == 1 for f in axes[a])])
            return
        takes_sizes = op_type in _TAKES_SIZES
        self._refuse_arithmetic_with_size(site, takes_sizes, reads_free)
        if reads_computed and not takes_sizes:
            is_arithmetic = traits(node) & _COMPUTES_SIZES and op_type != "Split"
            need(is_arithmetic, "has a setting that is computed from the size")
        results = self._results(site, op_type, reads_free)
        for value, free in zip(node.outputs, results):
            if free and value.name:
                self._free[value] = free
                names = [f.size.name for f in self._factors(value) if f.size.old == 1]
                need(len(set(names)) == len(names) or None in names, "pairs the size with itself")
        if reads_computed and not any(results):
            self._computed.add_arithmetic(site)
            if any(value in self._counts for value in site.inputs):
                self._counts.add_arithmetic(site)

    def _refuse_arithmetic_with_size(self, site: Site, takes_sizes: bool, reads_free: bool) -> None:
        is_data = reads_free or site.node.op_type in ("Expand", "Tile")
        for value in site.inputs[:1] if takes_sizes else site.inputs:
            dtype = self._context.fact(value).dtype if value and value in self._counts else None
            is_number = dtype is not None and dtype.is_floating_point()
            need(
                not (is_data and is_number),
                "computes with the size, so samples would affect each other",
            )

    def _results(self, site: Site, op_type: str, reads_free: bool) -> list[FreeAxes]:
        if reads_free and (traced := self._rearranged(site, op_type)):
            free, mend = traced
            if mend is not None:
                self.mends[site.node] = mend
            return [free]
        derived = self._axes_sized_by_the_model(site, op_type)
        if op_type == "Expand":
            results = [self._expand(site)]
        elif reads_free:
            results = self._follow(site, _left_to_the_model(site, derived))
        else:
            results = [{}]
        if op_type == "Resize" and site.input(3):
            self._mend_resize(site, results[0])
        for axis in derived:
            if axis not in results[0]:
                results[0][axis] = self._derived(site.node.outputs[0], axis)
        return results

    def _rearranged(self, site: Site, op_type: str) -> tuple[FreeAxes, Mend | None] | None:
        first, last = site.inputs[0], site.inputs[-1]
        is_merged = any(f.size.old == 1 and not f.is_whole_axis for f in self._factors(first))
        if op_type in ("Reshape", "Flatten", "Squeeze") or (op_type == "Unsqueeze" and is_merged):
            need(first in self._free, "has a target whose length would vary")
            computed = self._computed.following(last) if op_type == "Reshape" else []
            return trace_reshape(site, self._of(first), computed)
        if op_type in ("Gather", "GatherND") and last not in self._computed:
            return trace_lookup(site, self._of(first), self._of(last))
        return None

    def _axes_sized_by_the_model(self, site: Site, op_type: str) -> list[int]:
        """The axes of the result for which the model itself computes a size from a free one."""
        if op_type not in _TAKES_SIZES:
            return []
        settings = site.inputs if op_type in ("ConstantOfShape", "Range") else site.inputs[1:]
        positions = sorted({i for value in settings for i in self._computed.following(value)})
        if not positions:
            return []
        rank = len(site.result_shape())
        if op_type == "Expand":
            return [rank - len(site.content(1) or ()) + position for position in positions]
        listed = site.numbers(3) if op_type == "Slice" else site.attr("axes")
        return [listed[position] % rank if listed else position for position in positions]

    def _derived(self, value: Value, axis: int) -> tuple[Factor]:
        old = self.shape(value)[axis]
        if not isinstance(old, int) or not old:
            raise Refusal("gives a size that is not known")
        return (Factor(FreeSize(value, axis, old)),)

    def _follow(self, site: Site, axes: Axes) -> list[FreeAxes]:
        """Carry the free axes of a node's inputs to its results, by their labels."""
        found = self._free_labels(site, axes)
        for label, factors in found.items():
            if not axes.is_independent(label):
                is_long = all(each.size.old > 1 for each in factors)
                need(is_long, "mixes the elements along the axis")
                self.crossings.setdefault(site.node, []).extend(axes.places(label))
            if label not in axes.resized:
                self._stretch_operands(site, axes, label, factors)
        return [
            {
                axis: self._derived(value, axis) if label in axes.resized else found[label]
                for axis, label in enumerate(labels)
                if label in found
                and not (label in axes.resized and self._gets_fixed_size(site, axis))
            }
            for value, labels in zip(site.node.outputs, axes.outputs)
        ]

    def _free_labels(self, site: Site, axes: Axes) -> dict[Hashable, tuple[Factor, ...]]:
        found: dict[Hashable, tuple[Factor, ...]] = {}
        for value, labels in zip(site.inputs, axes.inputs):
            for axis, factors in self._of(value).items():
                label = labels[axis]
                need(label is not None, "has weights or settings that fit only the present size")
                others = found.setdefault(label, factors)
                agree = len(others) == len(factors) and all(
                    map(Factor.agrees_with, others, factors)
                )
                need(agree or label in axes.resized, "joins axes that would differ in size")
        return found

    def _gets_fixed_size(self, site: Site, axis: int) -> bool:
        """Whether the settings of a node that resizes a free axis state its new size."""
        computed = self.computed_positions(site)
        if site.name == "Slice" and not computed(1) and not computed(2):
            position = list(axes_of(site.node).settings[0].axes).index(axis)
            start, end = (site.numbers(index)[position] for index in (1, 2))
            return (abs(end) < _OPEN_END and (start < 0) == (end < 0)) or start < 0 < end
        states_sizes = site.name == "Resize" and site.input(3) and not computed(3)
        return bool(states_sizes) or site.name == "TopK"

    def _stretch_operands(
        self, site: Site, axes: Axes, label: Hashable, factors: tuple[Factor, ...]
    ) -> None:
        """Have the operands that are fixed along a free axis fit it at any size."""
        places = [
            (index, value, axis, self.shape(value)[axis])
            for index, axis in axes.places(label)
            if (value := site.inputs[index]) is not None
        ]
        may_stretch = label in axes.outputs[0]
        free_sizes = {size for _, value, axis, size in places if axis in self._of(value)}
        need(len(free_sizes) == 1, "broadcasts along the axis")
        for index, value, axis, size in places:
            broadcasts = label in axes.broadcast.get(index, ())
            if axis in self._of(value) or (size == 1 and broadcasts):
                continue
            need(size in free_sizes, "broadcasts along the axis")
            is_given = value.is_graph_input() and not self._context.const(value)
            need(not is_given, f"also reads the input {value.name!r}, whose axis {axis} is fixed")
            mend = self.mends.setdefault(site.node, Stretching())
            assert isinstance(mend, Stretching)
            misfit = f"also reads {value.name!r}, which fits only the present size"
            need(may_stretch and isinstance(size, int), misfit)
            if is_uniform(value, axis - len(self.shape(value)), self._context):
                mend.expanded.setdefault(index, {})[axis] = 1 if broadcasts else factors
            else:
                [first, *others] = factors
                need(first.size.old == 1 and first.outer == 1 and not others, misfit)
                mend.tiled.setdefault(index, {})[axis] = factors

    def _expand(self, site: Site) -> FreeAxes:
        source, result = site.shape(), site.result_shape()
        added = len(result) - len(source)
        free = {axis + added: factors for axis, factors in self._of(site.inputs[0]).items()}
        need(all(source[axis - added] == result[axis] for axis in free), "repeats the axis")
        target = site.content(1)
        need(target is not None or not free, "has a shape that is not known")
        skipped = len(result) - len(target or ())
        elements: list[Element] = [1 if axis in free else None for axis in range(len(result))]
        if any(new == 1 and old != 1 for new, old in zip(elements[skipped:], target or ())):
            self.mends[site.node] = NewSizes(1, elements[skipped:], result[skipped:])
        return free

    def _mend_resize(self, site: Site, free: FreeAxes) -> None:
        result = site.result_shape()
        axes = [axis % len(result) for axis in site.attr("axes") or range(len(result))]
        following = self._computed.following(site.inputs[3])
        elements = [None if i in following else free.get(axis) for i, axis in enumerate(axes)]
        if any(elements):
            self.mends[site.node] = NewSizes(3, elements, [result[axis] for axis in axes])


def _left_to_the_model(site: Site, derived: Sequence[int]) -> Axes:
    """Where the model computes a setting from the size, only a change of size is a resizing."""
    axes = axes_of(site.node)
    kept = [axis for axis in derived if site.shape()[axis] == site.result_shape()[axis]]
    return dataclasses.replace(axes, resized=[each for each in axes.resized if each not in kept])
