"""The pass that makes fixed sizes of the inputs dynamic."""

from collections.abc import Mapping
from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, Refusal, UsageError, Value, shape, some_of
from passwright_standard.interface import declared_shapes
from passwright_standard.interface.dynamic.doubts import refuse_unless_vouched
from passwright_standard.interface.dynamic.driver import free_axes
from passwright_standard.interface.dynamic.held_sizes import held_size, swallowed_batches
from passwright_standard.interface.names import dim_name, find_input, inputs_of, shared_dim_names

_VOUCH = "make_dynamic.vouch"


class MakeDynamic(
    Pass,
    name="make_dynamic",
    stage="prepare",
    after=["cut_graph", "keep_values", "freeze_initializers", "pin_shapes"],
    changes_interface=True,
):
    """Make fixed sizes of the inputs dynamic, and replace the constants that depend on them.

    It refuses, naming the node, where it cannot be sure of the result.
    """

    axes: Annotated[dict[str, str], 'Names for the new dimensions, by "input:axis"']
    vouch: Annotated[
        list[str], "Nodes, by name or with *, whose constants you know to be right at any size"
    ] = []

    def run(self, model: ir.Model, context: Context) -> int:
        graph, inputs = model.graph, inputs_of(model.graph, context)
        axes = {_find_axis(key, name, inputs): name for key, name in self.axes.items()}
        try:
            for place, name in list(axes.items()):
                if not _is_fixed(*place):
                    axes |= dict.fromkeys(self._fix_if_held(graph, *place, context), name)
            fixed = {place: name for place, name in axes.items() if _is_fixed(*place)}
            count = sum(
                _name_dimension(graph, *place, name, context)
                for place, name in axes.items()
                if place not in fixed
            )
            if fixed:
                free_axes(model, fixed, self.vouch, _VOUCH, context)
            else:
                count += _restate_outputs(graph, context)
        except Refusal as refusal:
            places = some_of([f"{value.name}:{axis}" for value, axis in axes])
            raise UsageError(f"cannot make {places} dynamic: {refusal}") from None
        return count + len(fixed)

    def _fix_if_held(
        self, graph: ir.Graph, value: Value, axis: int, context: Context
    ) -> list[tuple[Value, int]]:
        """Declare the number that a dynamic axis must be, if any, wherever the inputs have it."""
        size = shape(value)[axis]
        old = size if isinstance(size, int) else held_size(graph, size)
        if old is None:
            doubts = swallowed_batches(graph, size) if axis == 0 else ()
            refuse_unless_vouched(doubts, self.vouch, _VOUCH)
            return []
        places = [
            (each, index)
            for each in graph.inputs
            for index, other in enumerate(context.fact(each).shape or ())
            if (each, index) == (value, axis) or (other == size and not isinstance(size, int))
        ]
        for each, index in places:
            assert each.shape is not None
            declared_shapes.declare(each, [*each.shape[:index], old, *each.shape[index + 1 :]])
        context.refresh()
        return places


def _find_axis(key: str, name: str, inputs: Mapping[str, Value]) -> tuple[Value, int]:
    input_name, _, number = key.rpartition(":")
    cannot = f"cannot make {key!r} dynamic"
    if not number.removeprefix("-").isdecimal():
        raise UsageError(f"{cannot}: give an input and the number of an axis, as in x:0")
    if not dim_name(ir.SymbolicDim(name)) or name.isdecimal():
        raise UsageError(f"{cannot}: {name!r} is not a name for a dimension")
    value, axis = find_input(input_name, inputs), int(number)
    if not isinstance(value.type, ir.TensorType) or value.shape is None:
        raise UsageError(f"{cannot}: {value.name!r} is not a tensor of known rank")
    if not -len(value.shape) <= axis < len(value.shape):
        raise UsageError(f"{cannot}: {value.name!r} has the shape {value.shape}")
    return value, axis % len(value.shape)


def _is_fixed(value: Value, axis: int) -> bool:
    assert value.shape is not None
    size = value.shape[axis]
    return isinstance(size, int) and size >= 0


def _name_dimension(graph: ir.Graph, value: Value, axis: int, name: str, context: Context) -> bool:
    """Name an axis that is dynamic already, and with it all that shared its old name."""
    assert value.shape is not None
    old = dim_name(value.shape[axis])
    if old == name:
        return False
    if old and old in shared_dim_names(graph, context).values():
        for each in [*graph.inputs, *declared_shapes.declared_results(graph, context)]:
            declared_shapes.substitute(each, {old: name})
    declared_shapes.declare(value, [*value.shape[:axis], name, *value.shape[axis + 1 :]])
    context.refresh()
    return True


def _restate_outputs(graph: ir.Graph, context: Context) -> int:
    """Whoever made an input dynamic may have left the old size in the outputs."""
    names, count = shared_dim_names(graph, context), 0
    for value in graph.outputs:
        declared, sizes = list(value.shape or ()), context.fact(value).shape or ()
        dims = [
            names.get(n, dim) if isinstance(dim, int) else dim for dim, n in zip(declared, sizes)
        ]
        if len(declared) == len(sizes) and dims != declared:
            declared_shapes.declare(value, dims)
            count += 1
    return count
