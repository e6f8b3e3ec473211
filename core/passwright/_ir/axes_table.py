"""The one table of what each operator does to its axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import onnx_ir as ir

from passwright._ir.axes import Axes, Labels, Setting, view_axes
from passwright._ir.canonical_ops import SOFTMAXES, CanonicalOp
from passwright._ir.traits import Trait
from passwright._support.errors import Refusal

_OPEN_END = 2**31 - 1  # no axis is longer


@dataclasses.dataclass
class NodeFacts:
    """What the table asks about a node. Not knowing is a refusal."""

    form: CanonicalOp
    traits: Trait
    shape_of: Callable[[ir.Value], tuple[Any, ...] | None]
    elements_of: Callable[[ir.Value], Sequence[Any] | None]

    def need(self, condition: object, reason: str) -> None:
        if not condition:
            raise Refusal(f"{self.form.node.op_type} {reason}")

    def has(self, index: int) -> bool:
        return index < len(self.form.inputs) and self.form.inputs[index] is not None

    def shape(self, index: int = 0) -> tuple[Any, ...]:
        return self._shape(self.form.inputs[index] if self.has(index) else None)

    def result_shape(self) -> tuple[Any, ...]:
        return self._shape(self.form.node.outputs[0])

    def _shape(self, value: ir.Value | None) -> tuple[Any, ...]:
        shape = () if value is None else self.shape_of(value)
        self.need(shape is not None, "reads or gives a value of unknown rank")
        return shape or ()

    def axes(self, index: int = 0) -> list[int]:
        """Labels for an input: the numbers of its axes."""
        return list(range(len(self.shape(index))))

    def elements(self, index: int) -> Sequence[Any] | None:
        value = self.form.inputs[index] if self.has(index) else None
        return None if value is None else self.elements_of(value)

    def from_front(self, axes: Sequence[Any] | None, rank: int | None = None) -> list[int]:
        count = len(self.shape()) if rank is None else rank
        is_known = axes is not None and all(isinstance(axis, int) for axis in axes)
        self.need(is_known, "works on axes that are not known")
        self.need(all(-count <= axis < count for axis in axes or ()), "names an axis that it lacks")
        return [axis % count for axis in axes or ()]

    def axis(self) -> Setting:
        return Setting("axis", "axis", self.from_front([self.form.attr("axis")]))

    def listed(self, index: int) -> list[int]:
        """The axes that an optional input lists."""
        return self.from_front(self.elements(index)) if self.has(index) else []


Entry = Callable[[NodeFacts], Axes]
BY_OPERATOR: dict[str, Entry] = {}
_BY_TRAIT: dict[Trait, Entry] = {}


def look_up(node: NodeFacts) -> Axes | None:
    """The node's axes, by its operator or else by its traits; None if the table has neither."""
    entry = BY_OPERATOR.get(node.form.op)
    if entry is None and not node.traits & (Trait.RANDOM | Trait.QUANTIZED):
        entry = next((each for trait, each in _BY_TRAIT.items() if trait & node.traits), None)
    if entry is None:
        return None
    axes = entry(node)
    inputs = _completed(node, axes.inputs, node.form.inputs)
    outputs = _completed(node, axes.outputs, node.form.node.outputs)
    return dataclasses.replace(axes, inputs=inputs, outputs=outputs)


def _completed(
    node: NodeFacts, stated: Sequence[Labels], values: Sequence[ir.Value | None]
) -> list[Labels]:
    """Labels for every value. The table leaves out those that have only None."""
    found: list[Labels] = []
    for index, value in enumerate(values):
        shape = None if value is None else node.shape_of(value)
        if value is None or index >= len(stated) or not stated[index]:
            found.append((None,) * len(shape or ()))
        else:
            node.need(shape is None or len(shape) == len(stated[index]), "has an unexpected rank")
            found.append(tuple(stated[index]))
    return found


def _entry(operators: str = "", trait: Trait | None = None) -> Callable[[Entry], Entry]:
    def enter(function: Entry) -> Entry:
        BY_OPERATOR.update(dict.fromkeys(operators.split(), function))
        if trait is not None:
            _BY_TRAIT[trait] = function
        return function

    return enter


def _without(labels: Labels, which: Collection[Hashable]) -> list[Hashable]:
    return [None if label in which else label for label in labels]


def _from_back(labels: Labels, rank: int) -> Labels:
    return labels[max(len(labels) - rank, 0) :]


def _alike(node: NodeFacts, *settings: Setting, operands: int = 1, **fields: Any) -> Axes:
    """The first inputs and all results have the same axes, in any order."""
    axes, count = node.axes(), len(node.form.node.outputs)
    fields.setdefault("movable", len(axes))
    return Axes([axes] * operands, [axes] * count, settings=settings, **fields)


@_entry(trait=Trait.QUANTIZES | Trait.DEQUANTIZES)
def _quantizing(node: NodeFacts) -> Axes:
    others = range(1, len(node.form.inputs))
    if all(size == 1 for index in others for size in node.shape(index)):
        return _alike(node)
    axes, axis = node.axes(), node.axis()
    if node.form.attr("block_size"):
        return Axes([axes, *[_without(axes, axis.axes)] * len(others)], [axes], mixed=axis.axes)
    return Axes([axes, *[axis.axes] * len(others)], [axes], movable=len(axes), settings=[axis])


@_entry("DynamicQuantizeLinear")
def _quantizing_by_range(node: NodeFacts) -> Axes:
    return Axes([node.axes()], [node.axes()], mixed=node.axes(), movable=len(node.axes()))


@_entry("GeGLU SwiGLU", Trait.ELEMENTWISE)
def _elementwise(node: NodeFacts) -> Axes:
    axes, indices = range(len(node.result_shape())), range(len(node.form.inputs))
    inputs = [_from_back(axes, len(node.shape(index))) for index in indices]
    broadcast = {index: axes for index in indices if index or node.form.op != "PRelu"}
    is_paired = node.form.op in ("GeGLU", "SwiGLU")
    outputs = [axes] * len(node.form.node.outputs)
    return Axes(inputs, outputs, broadcast={} if is_paired else broadcast, movable=len(axes))


@_entry("CastLike Dropout RegexFullMatch", Trait.UNARY)
def _unary(node: NodeFacts) -> Axes:
    node.need(node.form.op != "Dropout" or not node.has(2), "may be in training mode")
    return _alike(node)


@_entry(trait=Trait.RESHAPES)
def _view(node: NodeFacts) -> Axes:
    return view_axes(node.shape(), node.result_shape())


@_entry("Unsqueeze")
def _unsqueeze(node: NodeFacts) -> Axes:
    result: list[Hashable] = list(node.axes())
    for axis in sorted(node.from_front(node.elements(1), len(node.result_shape()))):
        result.insert(axis, None)
    return Axes([node.axes()], [result])


@_entry("ArgMax ArgMin", Trait.REDUCES)
def _reduction(node: NodeFacts) -> Axes:
    axes = node.axes()
    if Trait.REDUCES not in node.traits:
        setting = node.axis()
    elif (listed := node.listed(1)) or not node.form.attr("noop_with_empty_axes"):
        setting = Setting(1, "axes", listed or axes)
    else:
        return _alike(node)
    kept = [axis for axis in axes if axis not in setting.axes]
    result = _without(axes, setting.axes) if node.form.attr("keepdims") else kept
    return Axes([axes], [result], movable=len(axes), settings=[setting])


@_entry("TopK", Trait.ALONG_AXIS)
def _along_axis(node: NodeFacts) -> Axes:
    axes, axis, op = node.axes(), node.axis(), node.form.op
    [along] = axis.axes
    if op in SOFTMAXES and node.form.opset < 13:
        return _alike(node, axis, mixed=axes[along:], movable=along)
    inputs: list[Labels] = [axes]
    for index in range(1, 1 if op in ("Split", "TopK") else len(node.form.inputs)):
        sizes = node.shape(index)
        node.need(len(sizes) in (0, 1, len(axes)), "has inputs that differ in rank")
        is_along = sizes == (node.shape()[along],)
        inputs.append(axes if len(sizes) == len(axes) else [along] if is_along else [])
    resizes = op in ("Concat", "Split", "TopK") or node.shape() != node.result_shape()
    found = _alike(node, axis, resized=[along]) if resizes else _alike(node, axis, mixed=[along])
    may_be_one = dict.fromkeys(range(1, len(inputs)), axes) if node.form.node.domain else {}
    return dataclasses.replace(found, inputs=inputs, broadcast=may_be_one)


@_entry("CumSum CumProd")
def _cumulative(node: NodeFacts) -> Axes:
    return _alike(node, Setting(1, "axis", node.listed(1)), mixed=node.listed(1))


@_entry("Trilu")
def _triangle(node: NodeFacts) -> Axes:
    return _alike(node, mixed=node.axes()[-2:], movable=len(node.axes()) - 2)


@_entry("LayerNormalization RMSNormalization")
def _layer_normalization(node: NodeFacts) -> Axes:
    axes, axis = node.axes(), node.axis()
    [first], indices = axis.axes, range(len(node.form.inputs))
    inputs = [_from_back(axes, len(node.shape(index))) for index in indices]
    statistics = _without(axes, axes[first:])
    return Axes(
        inputs,
        [axes, statistics, statistics],
        mixed=axes[first:],
        broadcast=dict.fromkeys(indices[1:], axes[:first]),
        movable=first,
        settings=[axis],
    )


@_entry("BatchNormalization")
def _batch_normalization(node: NodeFacts) -> Axes:
    is_training = len(node.form.node.outputs) > 1 or node.form.attr("training_mode")
    node.need(not is_training, "is in training mode")
    channels = node.axes()[1:2] if len(node.shape(1)) == 1 else []
    return Axes(
        [node.axes(), *[channels] * 4], [node.axes()], mixed=[] if channels else node.axes()
    )


@_entry("InstanceNormalization GroupNormalization LRN")
def _image_normalization(node: NodeFacts) -> Axes:
    axes = _without(node.axes(), [1])
    return Axes([axes], [axes], mixed=[] if node.form.op == "LRN" else axes[2:])


@_entry("Conv ConvTranspose ConvInteger QLinearConv DepthToSpace SpaceToDepth")
def _convolution(node: NodeFacts) -> Axes:
    axes = _without(node.axes(), [1])
    if node.form.attr("output_shape"):
        axes = _without(axes, axes[2:])
    return Axes([axes], [axes], resized=axes[2:])


@_entry(trait=Trait.POOL)
def _pool(node: NodeFacts) -> Axes:
    node.need(len(node.form.node.outputs) == 1, "gives indices into the whole tensor")
    axes = node.axes()
    if node.form.op.startswith("Global"):
        return Axes([axes], [_without(axes, axes[2:])])
    return Axes([axes], [axes], resized=axes[2:])


@_entry("Resize Upsample")
def _resize(node: NodeFacts) -> Axes:
    """A scale such as 1.2 may leave the size of an axis as it is, and still move its elements."""
    form = node.form
    listed = node.from_front(form.attr("axes") or node.axes())
    states_sizes = node.has(3) and node.shape(3) != (0,)
    scales: Sequence[Any]
    if states_sizes:
        scales = [node.shape()[axis] == node.result_shape()[axis] for axis in listed]
    else:
        scales = form.attr("scales") or node.elements(len(form.inputs[:3]) - 1) or []
    crops = form.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    is_exact = not crops and form.attr("keep_aspect_ratio_policy") in (None, "stretch")
    kept = [axis for axis, scale in zip(listed, scales) if scale == 1 and is_exact]
    lists = [i for i in range(1, len(form.inputs)) if node.has(i) and node.shape(i) != (0,)]
    settings = [Setting(index, "entries") for index in lists] or [Setting("scales", "entries")]
    return _alike(
        node,
        *([Setting("axes", "axes", listed)] if form.attr("axes") else settings),
        resized=[axis for axis in listed if axis not in kept],
        states_sizes=states_sizes,
    )


@_entry("Pad")
def _pad(node: NodeFacts) -> Axes:
    listed, amounts = node.listed(3) or node.axes(), node.elements(1) or ()
    kept = [axis for axis, *pads in zip(listed, amounts, amounts[len(listed) :]) if pads == [0, 0]]
    setting = Setting(3, "axes", listed) if node.has(3) else Setting(1, "entries")
    return _alike(node, setting, resized=[axis for axis in listed if axis not in kept])


@_entry("Tile")
def _tile(node: NodeFacts) -> Axes:
    kept = [axis for axis, times in enumerate(node.elements(1) or ()) if times == 1]
    return _alike(node, Setting(1, "entries"), resized=[a for a in node.axes() if a not in kept])


@_entry("Expand")
def _expand(node: NodeFacts) -> Axes:
    axes = range(len(node.result_shape()))
    return Axes(
        [_from_back(axes, len(node.shape()))],
        [axes],
        broadcast={0: axes},
        movable=len(axes) if node.shape(1) == (len(axes),) else 0,
        settings=[Setting(1, "entries")],
        states_sizes=True,
    )


@_entry("Transpose")
def _transpose(node: NodeFacts) -> Axes:
    axes = node.axes()
    perm = node.from_front(node.form.attr("perm") or axes[::-1])
    return Axes([axes], [perm], movable=len(axes), settings=[Setting("perm", "axes", perm)])


@_entry("Slice")
def _slice(node: NodeFacts) -> Axes:
    is_counted = len(node.shape(1)) == 1 and isinstance(node.shape(1)[0], int)
    node.need(is_counted or node.has(3), "works on axes that are not known")
    listed = node.listed(3) or node.from_front(range(node.shape(1)[0]))
    steps = node.elements(4) if node.has(4) else [1] * len(listed)
    cuts = zip(listed, node.elements(1) or (), node.elements(2) or (), steps or ())
    kept = [
        axis
        for axis, start, end, step in cuts
        if (start, step) == (0, 1) and isinstance(end, int) and end >= _OPEN_END
    ]
    return _alike(node, Setting(3, "axes", listed), resized=[a for a in listed if a not in kept])


@_entry("Gather")
def _gather(node: NodeFacts) -> Axes:
    axes, axis = node.axes(), node.axis()
    [along], picked = axis.axes, [("index", each) for each in node.axes(1)]
    result = [*axes[:along], *picked, *axes[along + 1 :]]
    movable = len(axes) if len(picked) <= 1 else 0
    return Axes([axes, picked], [result], movable=movable, settings=[axis])


@_entry("GatherElements")
def _gather_elements(node: NodeFacts) -> Axes:
    axes, axis = node.axes(), node.axis()
    cropped = [a for a, data, indices in zip(axes, node.shape(), node.shape(1)) if data != indices]
    data = ["data" if a in axis.axes else None if a in cropped else a for a in axes]
    mixed = [a for a in cropped if a not in axis.axes]
    return Axes([data, axes], [axes], mixed=mixed, movable=len(axes), settings=[axis])


@_entry("MatMul MatMulInteger")
def _matmul(node: NodeFacts) -> Axes:
    left_rank, right_rank = len(node.shape(0)), len(node.shape(1))
    batch = list(range(max(left_rank, right_rank) - 2))
    rows = ["rows"] if left_rank > 1 else []
    columns = ["columns"] if right_rank > 1 else []
    left = _from_back([*batch, *rows, "inner"], left_rank)
    right = _from_back([*batch, "inner", *columns], right_rank)
    for index in 2, 3:
        is_shared = len(node.shape(index)) <= index - 2 or set(node.shape(index)) == {1}
        node.need(is_shared, "has a zero point for each row")
    has_points = node.has(3) and set(node.shape(3)) - {1}
    return Axes(
        [left, right, [], columns if has_points else []],
        [[*batch, *rows, *columns]],
        broadcast={0: batch, 1: batch},
        movable=len(batch) + (len(rows) if right_rank <= 2 else 0),
    )


@_entry("Gemm")
def _gemm(node: NodeFacts) -> Axes:
    """From opset 29 the first input may be a vector, or have a batch."""
    batch, rows = node.axes()[:-2], ["rows"] if len(node.shape()) > 1 else []
    matrix = ["inner", *rows] if node.form.attr("transA") else [*rows, "inner"]
    right = ["columns", "inner"] if node.form.attr("transB") else ["inner", "columns"]
    result = [*batch, *rows, "columns"]
    bias = _from_back(result, len(node.shape(2)))
    return Axes([[*batch, *matrix], right, bias], [result], broadcast={2: result})


@_entry("Einsum")
def _einsum(node: NodeFacts) -> Axes:
    operands, arrow, result = node.form.attr("equation").replace(" ", "").partition("->")
    node.need(arrow and "." not in operands, "has an equation that does not name every axis")
    return Axes([list(each) for each in operands.split(",")], [list(result)])


@_entry("LSTM GRU RNN")
def _recurrent(node: NodeFacts) -> Axes:
    x, y, state = ["time", "batch", None], ["time", None, "batch", None], [None, "batch", None]
    if node.form.attr("layout"):
        x, y, state = ["batch", "time", None], ["batch", "time", None, None], ["batch", None, None]
    return Axes([x, [], [], [], ["batch"], state, state], [y, state, state], mixed=["time"])


@_entry("Attention")
def _attention(node: NodeFacts) -> Axes:
    node.need(len(node.form.inputs) <= 4 and len(node.form.node.outputs) == 1, "has a cache")
    heads = [None] if len(node.shape()) == 4 else []
    query, key = ["batch", *heads, "queries", None], ["batch", *heads, "keys", None]
    mask = _from_back(["batch", None, "queries", "keys"], len(node.shape(3)))
    is_shorter = node.has(3) and node.shape(3)[-1:] not in ((1,), node.shape(1)[-2:-1])
    return Axes(
        [query, key, key, mask],
        [query],
        mixed=["queries", "keys"],
        resized=["keys"] if is_shorter else [],
        broadcast={3: ["batch"]},  # onnxruntime broadcasts no more than batch and heads
    )


@_entry("RotaryEmbedding")
def _rotary_embedding(node: NodeFacts) -> Axes:
    x = ["batch", *([None] if len(node.shape()) == 4 else []), "time", None]
    table = [] if node.has(3) else ["batch", "time", None]
    return Axes([x, table, table, ["batch", "time"]], [x])
