"""How a node computes some rows of its result from those rows of its inputs."""

import dataclasses
from collections.abc import Callable

import onnx_ir as ir

from passwright import Axes, Builder, Trait, Value, axes_of, const, need, rank, shape, traits
from passwright_standard._common.views import is_viewable, viewed
from passwright_standard.layout.axes import Operands, operand, restated, standard_name
from passwright_standard.layout.move_slices.selections import Selection

_QUANTIZATION = Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.QUANTIZED


@dataclasses.dataclass(frozen=True)
class RowWise:
    """How a node computes only the selected rows."""

    operands: dict[int, int]
    """The axis along which each of these inputs has the rows."""
    build: Callable[[Builder, Operands], Value]
    """Builds the new node, given all of its inputs."""
    repeated: dict[int, int] = dataclasses.field(default_factory=dict)
    """The axis of size 1 along which each of these inputs is broadcast to every row."""


def row_wise(node: ir.Node, along: int, selection: Selection) -> RowWise:
    """How a node gives the selected rows of its result's axis `along`. It refuses if it cannot."""
    name, axes = node.op_type, axes_of(node)
    label = axes.outputs[0][along]
    need(len(node.outputs) == 1, f"{name} has several results")
    need(axes.is_independent(label), f"{name} works across the rows")
    sources = axes.places(label)
    if Trait.RESHAPES in traits(node) and Trait.UNARY not in traits(node):
        return _view(node, sources[0][1], along, selection)
    _need_worthwhile(node, axes, along, selection)
    dropped = dict(sources).get(0) if selection.drops_axis else None
    left = [each for each in range(len(axes.inputs[0])) if each != dropped]
    places = {old: new for new, old in enumerate(left)}
    from_back = Trait.REDUCES in traits(node)
    way = RowWise(
        {}, lambda op, given: restated(op, node, axes, given, places, from_back=from_back)
    )
    for index, own in sources:
        size = shape(operand(node, index))[own]
        may_broadcast = label in axes.broadcast.get(index, ())
        is_full = size == shape(node.outputs[0])[along] or not may_broadcast
        need(is_full or size == 1, f"an input of {name} may or may not be broadcast to the rows")
        need(index not in way.operands, f"{name} takes a diagonal")
        (way.repeated if size == 1 and may_broadcast else way.operands)[index] = own
    return way


def _need_worthwhile(node: ir.Node, axes: Axes, along: int, selection: Selection) -> None:
    name, left = node.op_type, rank(node.outputs[0]) - selection.drops_axis
    need(not traits(node) & _QUANTIZATION, f"backends expect {name} as it is")
    need(left or standard_name(node) != "Transpose", "Transpose would have no axis left")
    has_lists = standard_name(node) in (
        "Slice",
        "Gather",
        "GatherElements",
        "Pad",
        "Tile",
        "Resize",
        "Upsample",
    )
    need(not has_lists and not axes.states_sizes, f"{name} has settings of its own for the rows")
    if standard_name(node) in ("MatMul", "Gemm"):
        # Products of two batches are left whole, since runtimes fuse those of attention.
        need(rank(operand(node, 1)) == 2, f"{name}'s second input is not one matrix")
        need(left >= 2, f"{name} would be left without a matrix")
        need(
            along < rank(node.outputs[0]) - 1 or const(operand(node, 1)),
            f"{name}'s weights are not constant",
        )
    need(not selection.drops_axis or along < axes.movable, f"{name} needs all of its axes")


def _view(node: ir.Node, source: int, along: int, selection: Selection) -> RowWise:
    x, sizes = operand(node), selection.shape_of(node.outputs[0], along)
    is_constant = is_viewable(selection.shape_of(x, source), sizes)
    need(is_constant, f"{node.op_type} would need sizes at run time")
    return RowWise({0: source}, lambda op, given: viewed(op, given[0] or x, sizes))
