"""Fixing dynamic dimensions."""

from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, UsageError, Value
from passwright_standard._common.messages import listed, nearest
from passwright_standard.interface.names import dim_name, values_of

_FREE = -1
_LARGEST = 2**63 - 1


class PinShapes(
    Pass,
    name="pin_shapes",
    stage="prepare",
    after=["cut_graph", "keep_values", "freeze_initializers"],
    changes_interface=True,
):
    """Fix dimensions of the inputs, and restate the shapes of the outputs.

    A named dimension is fixed in every input that has it.
    """

    shapes: Annotated[dict[str, list[int]], "Shapes by input; -1 leaves a dimension as it is"] = {}
    dims: Annotated[dict[str, int], "Sizes by the name of the dimension"] = {}

    def run(self, model: ir.Model, context: Context) -> int:
        if not self.shapes and not self.dims:
            raise UsageError("pin_shapes needs something to pin; give --input-shape or --pin")
        graph = model.graph
        inputs = {value.name or "": value for value in graph.inputs if not context.const(value)}
        for name, sizes in self.shapes.items():
            _check_shape(name, sizes, inputs)
        named = self._named_sizes(inputs)
        for value in inputs.values():
            _check_default(value, named)
        count = sum(_pin(v, self.shapes.get(name), named) for name, v in inputs.items())
        if not count:
            return 0
        # What a model states about an unknown operator is all that the analysis has.
        for inner in [graph, *graph.subgraphs()]:
            for value in values_of(inner).values():
                if not value.is_graph_input():
                    _pin(value, None, named)
        context.refresh()
        is_fixed = all(_is_static(value, context) for value in inputs.values())
        if is_fixed and not all(_is_static(value, context) for value in graph.outputs):
            context.simplify()  # sizes may hide behind branches, functions or float arithmetic
        for inner in [graph, *graph.subgraphs()]:
            for value in inner.outputs:
                _restate(value, context)
        return count

    def _named_sizes(self, inputs: dict[str, Value]) -> dict[str, int]:
        known = [n for value in inputs.values() for n in map(dim_name, value.shape or ()) if n]
        for name, size in self.dims.items():
            if name not in known:
                others = listed(sorted(set(known))) or "only unnamed ones, for --input-shape"
                hint = nearest(name, known) or f"; they have {others}"
                raise UsageError(f"no input has a dimension named {name!r}{hint}")
            if not 0 <= size <= _LARGEST:
                raise UsageError(f"cannot pin {name!r} to {size}: that is not a size")
        named = dict(self.dims)
        for name, sizes in self.shapes.items():
            pairs = {(dim_name(dim), n) for dim, n in zip(inputs[name].shape or (), sizes)}
            own = sorted((dim, size) for dim, size in pairs if dim and size != _FREE)
            for dim, size in own:
                # Some exporters call every unknown size by one name, such as "None".
                is_placeholder = [each for each, _ in own].count(dim) > 1 and dim not in self.dims
                if not is_placeholder and named.setdefault(dim, size) != size:
                    raise UsageError(
                        f"cannot pin {name!r} to {sizes}: "
                        f"its dimension {dim!r} is also pinned to {named[dim]}"
                    )
        return named


def _check_shape(name: str, sizes: list[int], inputs: dict[str, Value]) -> None:
    if name not in inputs:
        hint = nearest(name, inputs) or f"; it has {listed([repr(n) for n in inputs]) or 'none'}"
        raise UsageError(f"the model has no input {name!r}{hint}")
    value, cannot = inputs[name], f"cannot pin {name!r} to {sizes}"
    if not isinstance(value.type, ir.TensorType):
        raise UsageError(f"{cannot}: it is not a tensor")
    if not all(_FREE <= size <= _LARGEST for size in sizes):
        raise UsageError(f"{cannot}: a size is out of range")
    declared = value.shape if value.const_value is None else value.const_value.shape
    if declared is not None and len(declared) != len(sizes):
        raise UsageError(f"{cannot}: it has {len(declared)} dimensions, {declared}")
    for axis, (dim, size) in enumerate(zip(declared or (), sizes)):
        if isinstance(dim, int) and dim >= 0 and size not in (dim, _FREE):
            raise UsageError(f"{cannot}: its dimension {axis} is fixed at {dim}")


def _check_default(value: Value, named: dict[str, int]) -> None:
    default = () if value.const_value is None else value.const_value.shape
    for name, size in zip(map(dim_name, value.shape or ()), default):
        if name in named and named[name] != size:
            cause = f"it is {size} in the default of {value.name!r}"
            raise UsageError(f"cannot pin {name!r} to {named[name]}: {cause}")


def _pin(value: Value, sizes: list[int] | None, named: dict[str, int]) -> bool:
    if value.shape is None and sizes is None:
        return False
    before = [ir.SymbolicDim(None)] * len(sizes or ()) if value.shape is None else value.shape
    after = [
        size if size != _FREE else named.get(dim_name(dim) or "", dim)
        for dim, size in zip(before, sizes or [_FREE] * len(before))
    ]
    return _declare(value, after)


def _declare(value: Value, dims: list[int | ir.SymbolicDim]) -> bool:
    if value.shape is not None and list(value.shape) == dims:
        return False
    same_rank = value.shape is not None and len(value.shape) == len(dims)
    old = value.shape if same_rank else None
    denotations = None if old is None else [old.get_denotation(i) for i in range(len(dims))]
    value.shape = ir.Shape(dims, denotations=denotations)
    return True


def _is_static(value: Value, context: Context) -> bool:
    sizes = context.fact(value).shape
    return sizes is not None and all(isinstance(size, int) for size in sizes)


def _restate(value: Value, context: Context) -> None:
    sizes = context.fact(value).shape
    if sizes is not None and isinstance(value.type, ir.TensorType):
        same_rank = value.shape is not None and len(value.shape) == len(sizes)
        stated = value.shape if value.shape and same_rank else ir.Shape([None] * len(sizes))
        _declare(value, [n if isinstance(n, int) else dim for n, dim in zip(sizes, stated)])
