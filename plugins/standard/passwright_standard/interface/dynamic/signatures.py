"""How each operator relates the axes of its inputs to those of its results, as Einsum would."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence

from passwright import Refusal, Trait, need, traits
from passwright_standard.interface.dynamic.free_sizes import Label
from passwright_standard.interface.dynamic.node_view import Site

Labels = Sequence[Label]


@dataclasses.dataclass
class Signature:
    """A label that no result has is reduced. The axes of inputs that are left out stay fixed."""

    inputs: Sequence[Labels]
    outputs: Sequence[Labels]
    mixed: Collection[Label] = ()  # along which elements affect each other
    resized: Collection[Label] = ()  # likewise, and the results have another size there
    broadcast: Collection[Label] = ()  # along which an input may have a size of 1
    broadcast_input: int | None = None  # which may have a size of 1 along any axis


def signature_of(site: Site) -> Signature:
    if not site.node.domain and site.node.op_type in _BY_OPERATOR:
        return _BY_OPERATOR[site.node.op_type](site)
    for trait, signature in _BY_TRAIT.items():
        if trait in traits(site.node):
            return signature(site)
    raise Refusal("reads the size, and its effect on that operator is not known")


def _fixed(labels: Labels, which: Collection[Label]) -> list[Label]:
    return [None if label in which else label for label in labels]


def _right_aligned(labels: Labels, rank: int) -> Labels:
    return labels[len(labels) - rank :]


def _elementwise(site: Site) -> Signature:
    axes = range(len(site.result_shape()))
    inputs = [_right_aligned(axes, len(site.shape(i))) for i in range(len(site.inputs))]
    return Signature(inputs, [axes], broadcast=axes)


def _unary(site: Site) -> Signature:
    return Signature([site.axes()], [site.axes()] * len(site.node.outputs))


def _quantizing(site: Site) -> Signature:
    has_scale_for_each = math.prod(site.shape(1)) != 1
    axes = _fixed(site.axes(), [site.axis()] if has_scale_for_each else [])
    need(len(site.shape(1)) <= 1, "has a scale for each block")
    return Signature([axes], [axes])


def _along_axis(site: Site) -> Signature:
    axes, axis = site.axes(), site.axis()
    flattens = site.node.op_type != "LpNormalization" and site.is_before_opset(13)
    return Signature([axes], [axes], mixed=axes[axis:] if flattens else [axis])


def _cumulative(site: Site) -> Signature:
    axes = site.axes()
    return Signature([axes], [axes], mixed=site.listed_axes(1, len(axes)))


def _triangle(site: Site) -> Signature:
    axes = site.axes()
    return Signature([axes], [axes], mixed=axes[-2:])


def _top_k(site: Site) -> Signature:
    axes = site.axes()
    return Signature([axes], [_fixed(axes, [site.axis()])] * 2)


def _reduction(site: Site) -> Signature:
    axes = site.axes()
    reduced: Labels = site.listed_axes(1, len(axes))
    if site.node.op_type in ("ArgMax", "ArgMin"):
        reduced = [site.axis()]
    elif not reduced and not site.attr("noop_with_empty_axes"):
        reduced = axes
    kept = [axis for axis in axes if axis not in reduced]
    return Signature([axes], [_fixed(axes, reduced) if site.attr("keepdims") else kept])


def _layer_normalization(site: Site) -> Signature:
    axes = _fixed(site.axes(), site.axes()[site.axis() :])
    inputs = [_right_aligned(axes, len(site.shape(i))) for i in range(len(site.inputs))]
    return Signature(inputs, [axes] * len(site.node.outputs), broadcast=axes)


def _batch_normalization(site: Site) -> Signature:
    need(len(site.node.outputs) == 1 and not site.attr("training_mode"), "is in training mode")
    axes = _fixed(site.axes(), [1])
    return Signature([axes], [axes])


def _image_normalization(site: Site) -> Signature:
    axes = _fixed(site.axes(), [1])
    return Signature([axes], [axes], mixed=axes[2:])


def _windowed(site: Site) -> Signature:
    """Convolutions and pools. A window that spans an axis may stand for a global one."""
    need(len(site.node.outputs) == 1, "gives indices into the whole tensor")
    axes, result = _fixed(site.axes(), [1]), site.result_shape()
    spanned = [axis for axis in range(2, len(result)) if result[axis] == 1]
    axes = _fixed(axes, site.axes()[2:] if site.attr("output_shape") else spanned)
    return Signature([axes], [axes], resized=axes[2:])


def _global_pool(site: Site) -> Signature:
    axes = site.axes()
    return Signature([axes], [_fixed(axes, axes[2:])])


def _resize(site: Site) -> Signature:
    axes = site.axes()
    pairs = zip(axes, site.shape(), site.result_shape())
    resized = [axis for axis, old, new in pairs if old != new]
    if site.has(3):  # sizes, which would pin the resized axes
        axes = _fixed(axes, resized)
    return Signature([axes], [axes], resized=resized)


def _pad(site: Site) -> Signature:
    axes, amounts = site.axes(), site.numbers(1)
    listed = site.listed_axes(3, len(axes)) or axes
    ends = zip(listed, amounts, amounts[len(listed) :])
    return Signature([axes], [axes], resized=[axis for axis, *pads in ends if any(pads)])


def _tile(site: Site) -> Signature:
    repeated = [axis for axis, times in enumerate(site.numbers(1)) if times != 1]
    return Signature([site.axes()], [site.axes()], resized=repeated)


def _transpose(site: Site) -> Signature:
    return Signature([site.axes()], [site.attr("perm") or site.axes()[::-1]])


def _unsqueeze(site: Site) -> Signature:
    result = site.axes()
    for axis in sorted(site.listed_axes(1, len(site.result_shape()))):
        result.insert(axis, None)
    return Signature([site.axes()], [result])


def _concat(site: Site) -> Signature:
    axes = site.axes()
    return Signature([axes] * len(site.inputs), [axes], resized=[site.axis()])


def _split(site: Site) -> Signature:
    axes = _fixed(site.axes(), [site.axis()])
    return Signature([axes], [axes] * len(site.node.outputs))


def _slice(site: Site) -> Signature:
    """Bounds that reach past an axis, or count from its end, hold for any size."""
    axes, shape = site.axes(), site.shape()
    starts, ends = site.content(1) or (), site.content(2) or ()
    listed = site.listed_axes(3, len(axes)) or range(len(starts))
    need(listed and len(starts) == len(ends) == len(listed), "has bounds that vary")
    steps = site.numbers(4) if site.has(4) else [1] * len(listed)
    resized, fixed, reduced = [], [], []
    for axis, start, end, step in zip(listed, starts, ends, steps):
        is_open = isinstance(end, int) and (end < 0 or end >= 2**31 - 1)
        if not isinstance(start, int) or not isinstance(shape[axis], int) or step < 0:
            fixed.append(axis)
        elif (start, end) == (0, 1) or (start < 0 and is_open):
            reduced.append(axis)  # the first element, or the last few
        elif start < 0 or not is_open:
            fixed.append(axis)
        elif start or step > 1 or not isinstance(end, int) or end < 0:
            resized.append(axis)
    return Signature([_fixed(axes, fixed)], [_fixed(axes, fixed + reduced)], resized=resized)


def _gather(site: Site) -> Signature:
    """A constant index above 0 may have been computed from the size, as that of the last token."""
    axes, axis = site.axes(), site.axis()
    picked = [("index", each) for each in site.axes(1)]
    indices = site.content(1)
    is_from_an_end = indices is not None and all(isinstance(i, int) and i <= 0 for i in indices)
    data = axes if is_from_an_end else _fixed(axes, [axis])
    return Signature([data, picked], [[*axes[:axis], *picked, *axes[axis + 1 :]]])


def _gather_elements(site: Site) -> Signature:
    axes = site.axes()
    pairs = zip(axes, site.shape(0), site.shape(1))
    cropped = [axis for axis, data, indices in pairs if data != indices]
    return Signature([_fixed(axes, [site.axis(), *cropped]), axes], [axes])


def _matmul(site: Site) -> Signature:
    left_rank, right_rank = len(site.shape(0)), len(site.shape(1))
    batch = list(range(max(left_rank, right_rank) - 2))
    rows = ["rows"] if left_rank > 1 else []
    columns = ["columns"] if right_rank > 1 else []
    left = _right_aligned([*batch, *rows, "inner"], left_rank)
    right = _right_aligned([*batch, "inner", *columns], right_rank)
    return Signature([left, right], [[*batch, *rows, *columns]], broadcast=batch)


def _gemm(site: Site) -> Signature:
    left = ["inner", "rows"] if site.attr("transA") else ["rows", "inner"]
    right = ["columns", "inner"] if site.attr("transB") else ["inner", "columns"]
    result = ["rows", "columns"]
    bias = _right_aligned(result, len(site.shape(2)))
    return Signature([left, right, bias], [result], broadcast_input=2)


def _einsum(site: Site) -> Signature:
    operands, arrow, result = site.attr("equation").replace(" ", "").partition("->")
    need(arrow and "." not in operands, "has an equation that does not name every axis")
    return Signature([list(each) for each in operands.split(",")], [list(result)])


def _recurrent(site: Site) -> Signature:
    need(not site.attr("layout"), "has its batch first")
    state = [None, "batch", None]
    inputs: list[Labels] = [["time", "batch", None], [], [], [], ["batch"], state, state]
    outputs: list[Labels] = [["time", None, "batch", None], state, state]
    return Signature(inputs, outputs, mixed=["time"])


def _attention(site: Site) -> Signature:
    need(len(site.inputs) <= 4 and len(site.node.outputs) == 1, "has a cache")
    heads = [None] if len(site.shape()) == 4 else []
    query, key = ["batch", *heads, "queries", None], ["batch", *heads, "keys", None]
    mask = _right_aligned(["batch", None, "queries", "keys"], len(site.shape(3)))
    return Signature([query, key, key, mask], [query], mixed=["queries", "keys"], broadcast_input=3)


def _rotary_embedding(site: Site) -> Signature:
    x = ["batch", *([None] if len(site.shape()) == 4 else []), "time", None]
    table = [] if site.has(3) else ["batch", "time", None]
    return Signature([x, table, table, ["batch", "time"]], [x])


_BY_TRAIT: dict[Trait, Callable[[Site], Signature]] = {
    Trait.ELEMENTWISE: _elementwise,
    Trait.UNARY: _unary,
    Trait.REDUCES: _reduction,
}
_BY_OPERATOR: dict[str, Callable[[Site], Signature]] = {
    **dict.fromkeys(["Identity", "Cast", "CastLike", "Dropout"], _unary),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], _quantizing),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax", "LpNormalization"], _along_axis),
    **dict.fromkeys(["ArgMax", "ArgMin"], _reduction),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _layer_normalization),
    **dict.fromkeys(["InstanceNormalization", "GroupNormalization", "LRN"], _image_normalization),
    **dict.fromkeys(["Conv", "ConvTranspose", "ConvInteger", "QLinearConv"], _windowed),
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], _windowed),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], _windowed),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"], _global_pool),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], _recurrent),
    "Attention": _attention,
    "BatchNormalization": _batch_normalization,
    "Concat": _concat,
    "CumSum": _cumulative,
    "Einsum": _einsum,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "PRelu": _elementwise,
    "Pad": _pad,
    "RotaryEmbedding": _rotary_embedding,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "TopK": _top_k,
    "Transpose": _transpose,
    "Trilu": _triangle,
    "Unsqueeze": _unsqueeze,
}
