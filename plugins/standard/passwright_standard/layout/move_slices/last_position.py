"""Giving only the last position of an output."""

from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, Trait, UsageError, Value, describe, some_of, traits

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
        if context.decoding is not None and "logits" not in by_name:
            return 0  # the encoder of a folder
        names = list(dict.fromkeys(self.outputs)) or list(by_name)[:1]
        for name in names:
            if name not in by_name:
                known = some_of([repr(each) for each in by_name])
                raise UsageError(f"the model has no output {name!r}; it has {known}")
        axes = {by_name[name]: self._axis_of(by_name[name], context) for name in names}
        longer = [value for value in axes if not _is_cut(value, axes[value], context)]
        for value in longer:
            _cut(value, axes[value], context)
        if longer:
            context.assume("the outputs that keep their last position have at least one")
        return len(longer)

    def _axis_of(self, value: Value, context: Context) -> int:
        cannot = f"cannot keep the last position of {value.name!r}"
        rank = _rank(value, context)
        if value.producer() is None:
            raise UsageError(f"{cannot}: no node computes it")
        if "" not in (value.graph.opset_imports if value.graph else ()):
            raise UsageError(f"{cannot}: the model does not import the standard operators")
        if rank is None:
            raise UsageError(f"{cannot}: it is not a tensor whose rank is known")
        if not -rank <= self.axis < rank:
            raise UsageError(f"{cannot}: it has {rank} axes, and so no axis {self.axis}")
        return self.axis % rank


def _rank(value: Value, context: Context) -> int | None:
    """Behind an operator that no pack declares, only the model can tell."""
    sizes = context.fact(value).shape
    known = value.shape if sizes is None else sizes
    return None if known is None else len(known)


def _is_cut(value: Value, axis: int, context: Context) -> bool:
    """Whether the axis has one position. Beside a free input size, a declared 1 is stale."""
    size = sizes[axis] if (sizes := context.fact(value).shape) else None
    if isinstance(size, int):
        return size == 1
    given = (context.fact(each).shape or () for each in context.graphs()[0].inputs)
    is_declared = list(value.shape or ())[axis : axis + 1] == [1]
    return is_declared and not any(size in each for each in given)


def _cut(whole: Value, axis: int, context: Context) -> None:
    """Cut an output of a graph or a branch. Nodes that read it still get all of it."""
    graph, declared = whole.graph, whole.shape
    assert graph is not None
    output = whole
    is_shared = whole.uses() or graph.outputs.count(whole) > 1
    is_row_axis = axis < (_rank(whole, context) or 0) - 1
    if is_shared or not _cut_earlier(whole, axis, is_row_axis, context):
        with context.edit().at_end(graph) as op:
            output = op.Slice(whole, [-1], [_TO_THE_END], [axis])
        if graph is context.graphs()[0]:
            whole.name, output.name = context.fresh_name(f"{whole.name}_all"), whole.name
        output.type, output.doc_string = whole.type, whole.doc_string
        output.metadata_props.update(whole.metadata_props)
        graph.outputs[:] = [output if each is whole else each for each in graph.outputs]
    if declared is not None and len(declared) > axis:
        output.shape = ir.Shape([1 if i == axis else dim for i, dim in enumerate(declared)])
    context.refresh()


def _cut_earlier(value: Value, axis: int, is_row_axis: bool, context: Context) -> bool:
    """Cut inside an If or before MatMulNBits, which `move_slices` would not pass."""
    node = value.producer()
    if node is None:
        return False
    source, *others = node.inputs or [None]
    if node.op_type == "If" and not node.domain:
        for branch in context.subgraphs(node):
            if branch.outputs.count(branch.outputs[value.index() or 0]) > 1:
                return False
        for branch in context.subgraphs(node):
            _cut(branch.outputs[value.index() or 0], axis, context)
    elif source is not None and node.op_type == "MatMulNBits" and is_row_axis:
        with context.edit().before(node) as op:
            last = op.Slice(source, [-1], [_TO_THE_END], [axis])
        node.replace_input_with(0, last)
    elif source is not None and traits(node) & (Trait.UNARY | Trait.ELEMENTWISE):
        has_only_rows = all((c := context.const(each)) and c.ndim <= 1 for each in others)
        is_own = len(source.uses()) == 1 and not context.is_exposed(source)
        is_own &= source.graph is node.graph
        if not (
            is_row_axis and has_only_rows and is_own and _cut_earlier(source, axis, True, context)
        ):
            return False
    else:
        if (node.domain and not context.is_declared(node)) or traits(node) & Trait.QUANTIZED:
            context.note(f"every position is still computed: the cut cannot pass {describe(node)}")
        return False
    value.shape = None
    return True
