"""Giving only the last position of an output."""

from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, UsageError, Value
from passwright_standard._common.messages import listed

_TO_THE_END = 2**63 - 1


class KeepLastPosition(
    Pass,
    name="keep_last_position",
    stage="prepare",
    after=["cut_graph", "pin_shapes", "make_dynamic"],
    before=["rename_values"],
    changes_interface=True,
):
    """Cut outputs down to their last position, as a decoder needs of its logits.

    The axis stays, with the size 1. `move_slices` then spares the work for the other positions.
    """

    outputs: Annotated[list[str], "The outputs to cut; by default the first"] = []
    axis: Annotated[int, "The axis of the positions"] = 1

    def run(self, model: ir.Model, context: Context) -> int:
        by_name = {value.name or "": value for value in model.graph.outputs}
        names = list(dict.fromkeys(self.outputs)) or list(by_name)[:1]
        for name in names:
            if name not in by_name:
                known = listed([repr(each) for each in by_name])
                raise UsageError(f"the model has no output {name!r}; it has {known}")
        axes = {by_name[name]: self._axis_of(by_name[name], context) for name in names}
        longer = [value for value in axes if not _is_cut(value, axes[value], context)]
        for value in longer:
            _cut(model.graph, value, axes[value], context)
        if longer:
            context.assume("the outputs that keep their last position have at least one")
        return len(longer)

    def _axis_of(self, value: Value, context: Context) -> int:
        cannot = f"cannot keep the last position of {value.name!r}"
        sizes = context.fact(value).shape
        if value.producer() is None:
            raise UsageError(f"{cannot}: no node computes it")
        if "" not in (value.graph.opset_imports if value.graph else ()):
            raise UsageError(f"{cannot}: the model does not import the standard operators")
        if sizes is None:
            raise UsageError(f"{cannot}: it is not a tensor whose rank is known")
        if not -len(sizes) <= self.axis < len(sizes):
            raise UsageError(f"{cannot}: it has {len(sizes)} axes, and so no axis {self.axis}")
        return self.axis % len(sizes)


def _is_cut(value: Value, axis: int, context: Context) -> bool:
    """Whether the axis has one position. Beside a free input size, a declared 1 is stale."""
    size = (context.fact(value).shape or ())[axis]
    if isinstance(size, int):
        return size == 1
    given = (context.fact(each).shape or () for each in context.graphs()[0].inputs)
    is_declared = list(value.shape or ())[axis : axis + 1] == [1]
    return is_declared and not any(size in sizes for sizes in given)


def _cut(graph: ir.Graph, whole: Value, axis: int, context: Context) -> None:
    """Put a Slice between `whole` and the output. Nodes that read it still get all of it."""
    bounds = {"starts": [-1], "ends": [_TO_THE_END], "axes": [axis]}
    if graph.opset_imports.get("", 0) < 10:
        cut = ir.node("Slice", [whole], bounds)
    else:
        constants = [_constant(graph, key, numbers, context) for key, numbers in bounds.items()]
        cut = ir.node("Slice", [whole, *constants])
    [output], name = cut.outputs, whole.name
    whole.name = context.fresh_name(f"{name}_all")
    output.name, output.type, output.doc_string = name, whole.type, whole.doc_string
    output.metadata_props.update(whole.metadata_props)
    if whole.shape is not None and len(whole.shape) > axis:
        output.shape = ir.Shape([1 if i == axis else dim for i, dim in enumerate(whole.shape)])
    graph.append(cut)
    graph.outputs[:] = [output if each is whole else each for each in graph.outputs]
    context.refresh()


def _constant(graph: ir.Graph, stem: str, numbers: list[int], context: Context) -> Value:
    node = ir.node("Constant", [], {"value": ir.tensor(numbers, ir.DataType.INT64)})
    node.outputs[0].name = context.fresh_name(stem)
    graph.append(node)
    return node.outputs[0]
