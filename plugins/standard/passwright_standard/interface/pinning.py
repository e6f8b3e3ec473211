"""Fixing the sizes of the inputs."""

import collections
from collections.abc import Collection, Mapping
from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, Refusal, UsageError, Value, some_of
from passwright_standard.interface import declared_shapes
from passwright_standard.interface.dynamic.driver import free_axes
from passwright_standard.interface.names import (
    dim_name,
    find_input,
    inputs_of,
    shared_dim_names,
    suggestion,
)

_UNCHANGED = -1
_LARGEST = 2**63 - 1

Shapes = Mapping[Value, list[int]]


class PinShapes(
    Pass,
    name="pin_shapes",
    stage="prepare",
    after=["cut_graph", "keep_values", "freeze_initializers"],
    changes_interface=True,
):
    """Fix dimensions of the inputs, and restate the shapes of the outputs.

    A named dimension is fixed in every input that has it. A size that is fixed already is changed
    as `make_dynamic` would change it.
    """

    shapes: Annotated[
        dict[str, list[int]], 'Shapes by input, "" being the only one; -1 leaves a size as it is'
    ] = {}
    dims: Annotated[dict[str, int], "Sizes by the name of the dimension"] = {}
    allow_empty: Annotated[bool, "Accept a 0 in a shape also for an input that is no cache"] = False
    vouch: Annotated[list[str], "As for make_dynamic, when a fixed size is changed"] = []

    def run(self, model: ir.Model, context: Context) -> int:
        if not self.shapes and not self.dims:
            raise UsageError("pin_shapes needs something to pin; give --input-shape or --pin")
        graph = model.graph
        inputs = inputs_of(graph, context)
        shapes = self._shapes_by_input(inputs)
        _free_fixed_sizes(model, shapes, self.vouch, context)
        shared = set(shared_dim_names(graph, context).values())
        named = _with_tied_sizes(self._sizes_by_name(inputs.values(), context), shapes, shared)
        pinned = {value: _pinned(value, shapes.get(value), named) for value in inputs.values()}
        changed = {value: dims for value, dims in pinned.items() if dims is not None}
        if not changed:
            return 0
        declared_shapes.drop_doubtful_sizes(graph, context)
        for value, dims in changed.items():
            declared_shapes.declare(value, dims)
        # What a model declares behind an unknown operator is all that the analysis has there.
        for value in declared_shapes.declared_results(graph, context):
            declared_shapes.substitute(value, {n: named[n] for n in shared & named.keys()})
        context.refresh()
        _restate_outputs(graph, inputs.values(), context)
        return len(changed)

    def _shapes_by_input(self, inputs: Mapping[str, Value]) -> Shapes:
        shapes: dict[Value, list[int]] = {}
        for name, sizes in self.shapes.items():
            value = find_input(name, inputs)
            _check_shape(value, sizes)
            if not self.allow_empty:
                _refuse_emptying(value, sizes)
            if shapes.setdefault(value, sizes) != sizes:
                raise UsageError(f"cannot pin {value.name!r} to both {shapes[value]} and {sizes}")
        return shapes

    def _sizes_by_name(self, inputs: Collection[Value], context: Context) -> dict[str, int]:
        known = {name for value in inputs for name in map(dim_name, value.shape or ()) if name}
        for name, size in self.dims.items():
            if not 0 <= size <= _LARGEST:
                raise UsageError(f"cannot pin {name!r} to {size}: that is not a size")
            if name in known:
                continue
            missing, hint = f"no input has a dimension named {name!r}", suggestion(name, known)
            if hint or not any(_may_have_been_pinned(value, size) for value in inputs):
                others = some_of(sorted(known)) or "only unnamed ones, for --input-shape"
                raise UsageError(missing + (hint or f"; they have {others}"))
            context.warn(f"{missing}; it seems to be pinned to {size} already")
        return {name: size for name, size in self.dims.items() if name in known}


def _may_have_been_pinned(value: Value, size: int) -> bool:
    """Whether an input has this size. A 1 behind a dynamic axis is too common to count."""
    dims = list(value.shape or ())
    if size not in dims:
        return False
    return size != 1 or all(isinstance(dim, int) for dim in dims[: dims.index(1)])


def _check_shape(value: Value, sizes: list[int]) -> None:
    cannot = f"cannot pin {value.name!r} to {sizes}"
    if not isinstance(value.type, ir.TensorType):
        raise UsageError(f"{cannot}: it is not a tensor")
    if not all(_UNCHANGED <= size <= _LARGEST for size in sizes):
        raise UsageError(f"{cannot}: a size is out of range")
    declared = value.shape if value.const_value is None else value.const_value.shape
    if declared is not None and len(declared) != len(sizes):
        raise UsageError(f"{cannot}: it has {len(declared)} dimensions, {declared}")


def _refuse_emptying(value: Value, sizes: list[int]) -> None:
    """Other tools take 0 for a size that stays. Only a cache, which grows, is often meant so."""
    declared = value.shape or [None] * len(sizes)
    emptied = [axis for axis, size in enumerate(sizes) if size == 0 != declared[axis]]
    joined = {
        node.attributes.get_int("axis", 0) % len(sizes)
        for node in (value.consumers() if emptied else ())
        if node.op_type == "Concat"
    }
    if any(node.op_type.endswith("Attention") for node in value.consumers()):
        joined.add(len(sizes) - 2)
    if not joined.issuperset(emptied):
        raise UsageError(
            f"cannot pin {value.name!r} to {sizes}: a size of 0 would make it empty. Write -1 to "
            "leave a size as it is, or confirm with --set pin_shapes.allow_empty=true"
        )


def _free_fixed_sizes(
    model: ir.Model, shapes: Shapes, vouched: list[str], context: Context
) -> None:
    """Make dynamic the axes that are fixed at another size than the one that is asked for."""
    axes = {
        (value, axis): f"{dim}_becomes_{size}"
        for value, sizes in shapes.items()
        for axis, (dim, size) in enumerate(zip(value.shape or (), sizes))
        if isinstance(dim, int) and dim >= 0 and size not in (dim, _UNCHANGED)
    }
    if not axes:
        return
    changes = [
        f"dimension {axis} of {value.name!r} is fixed at {value.shape[axis]}"
        for value, axis in axes
        if value.shape is not None
    ]
    try:
        free_axes(model, axes, vouched, "pin_shapes.vouch", context)
    except Refusal as refusal:
        raise UsageError(f"{some_of(changes)}, and cannot be changed: {refusal}") from None


def _with_tied_sizes(named: dict[str, int], shapes: Shapes, shared: set[str]) -> dict[str, int]:
    """`named`, and the sizes that whole shapes give to the names of their dimensions."""
    result = dict(named)
    for value, sizes in shapes.items():
        given = collections.defaultdict(set)
        for name, size in zip(map(dim_name, value.shape or ()), sizes):
            if name and size != _UNCHANGED and (name in shared or name in named):
                given[name].add(size)
        for name, found in given.items():
            # Two sizes for one name in one shape show that the name is a placeholder after all.
            if len(found) > 1 and name not in named:
                continue
            if found != {result.setdefault(name, min(found))}:
                raise UsageError(
                    f"cannot pin {value.name!r} to {sizes}: "
                    f"its dimension {name!r} is also pinned to {result[name]}"
                )
    return result


def _pinned(
    value: Value, sizes: list[int] | None, named: Mapping[str, int]
) -> list[int | ir.SymbolicDim] | None:
    """The new shape of an input, or None if it stays as it is."""
    if value.shape is None and sizes is None:
        return None
    before = ir.Shape([None] * len(sizes or ())) if value.shape is None else value.shape
    after = [
        named.get(dim_name(dim) or "", dim) if size == _UNCHANGED else size
        for dim, size in zip(before, sizes or [_UNCHANGED] * len(before))
    ]
    default = () if value.const_value is None else value.const_value.shape
    for axis, (dim, size) in enumerate(zip(after, default)):
        if isinstance(dim, int) and dim >= 0 and dim != size:
            subject = repr(dim_name(before[axis]) or f"{value.name}:{axis}")
            raise UsageError(
                f"cannot pin {subject} to {dim}: it is {size} in the default of {value.name!r}"
            )
    return None if value.shape is not None and after == list(before) else after


def _restate_outputs(graph: ir.Graph, inputs: Collection[Value], context: Context) -> None:
    def are_static(values: Collection[Value]) -> bool:
        return all(declared_shapes.is_static(value, context) for value in values)

    if are_static(inputs) and not are_static(graph.outputs):
        context.simplify()  # sizes may hide behind branches, functions or float arithmetic
    for each in [graph, *graph.subgraphs()]:
        for value in each.outputs:
            declared_shapes.declare_static_sizes(value, context)
