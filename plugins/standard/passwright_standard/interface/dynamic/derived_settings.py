"""Settings along a free axis that an exporter may have computed from its size.

PyTorch writes `x[:, -1:]` of 16 tokens with the bound -1, but `x[:, n - 1:]` with the bound 15. So
a node is trusted only with settings that would hardly come from a size: the ends of the axis, a
neighbour of an end, or the window of a trained layer.
"""

from collections.abc import Callable, Collection

from passwright import Trait, axes_of, const, traits
from passwright_standard.interface.dynamic.node_view import Site
from passwright_standard.layout.axes import operand, standard_name

_OPEN_END = 2**31 - 1


def derived_setting(
    site: Site, axis: int, computed: Callable[[int], Collection[int]]
) -> str | None:
    """What a node that works along `axis` of its first input may have derived from the size.

    `computed(i)` has the positions in input `i` that the model computes from the size as it runs.
    """
    if site.name is None:
        return "has settings"
    if site.name == "Slice":
        return _bounds(site, axis, computed)
    if site.name in ("Resize", "Upsample", "Tile") and any(map(computed, (1, 2, 3))):
        return None
    check = _pool if Trait.POOL in traits(site.node) else _BY_OPERATOR.get(site.name)
    return None if check is None else check(site, axis)


def _is_at_an_end(site: Site, axis: int, index: object) -> bool:
    size = site.shape()[axis]
    is_long = not isinstance(size, int) or size > 3  # or else 1 is also the middle or the last
    return isinstance(index, int) and (
        index in (0, -1) or abs(index) >= _OPEN_END or (index == 1 and is_long)
    )


def _bounds(site: Site, axis: int, computed: Callable[[int], Collection[int]]) -> str | None:
    position = list(axes_of(site.node).settings[0].axes).index(axis)
    for index in 1, 2:
        content = site.content(index)
        if position not in computed(index):
            bound = content[position] if content else "a bound"
            if not _is_at_an_end(site, axis, bound):
                return f"has a bound, {bound}," if content else "has a bound"
    step = (site.numbers(4) or [1] * (position + 1))[position]
    return None if abs(step) == 1 else f"has a step, {step},"


def _indices(site: Site, axis: int) -> str | None:
    indices = site.content(1)
    if indices is not None and all(_is_at_an_end(site, axis, each) for each in indices):
        return None
    value = operand(site.node, 1)
    is_found = standard_name(value.producer()) in ("ArgMax", "ArgMin", "TopK")
    return None if is_found or (value.is_graph_input() and not const(value)) else "has indices"


def _top_k(site: Site, axis: int) -> str | None:
    return None if site.content(1) == (1,) else "keeps a number of elements"


def _triangle(site: Site, axis: int) -> str | None:
    return None if site.numbers(1) in ([], [-1], [0], [1]) else "has a diagonal"


def _recurrent(site: Site, axis: int) -> str | None:
    lengths = site.input(4)
    return "has sequence lengths" if lengths and (const(lengths) or site.content(4)) else None


def _concat(site: Site, axis: int) -> str | None:
    """One more element is a token, but several may fill the axis up to some length."""
    lengths = [site.shape(i)[axis] for i, value in enumerate(site.inputs) if const(value)]
    return "adds a constant of a length" if any(each != 1 for each in lengths) else None


def _pad(site: Site, axis: int) -> str | None:
    """Padding may fill up to some length, unless it only makes up for a convolution's window."""
    listed = [each % len(site.shape()) for each in site.numbers(3)] or range(len(site.shape()))
    amount = sum(site.numbers(1)[listed.index(axis) :: len(listed)])
    users = [Site(node) for node in site.node.outputs[0].consumers()]
    keeps_size = (
        user.name == "Conv" and axis > 1 and _window(user, axis)[:2] == (amount + 1, 1)
        for user in users
    )
    return None if users and all(keeps_size) else "pads by an amount"


def _window(site: Site, axis: int) -> tuple[object, int, int, int]:
    """Along one axis: the reach of the window, the stride, and the padding on either side."""
    count, place = len(site.shape()) - 2, axis - 2
    kernel = site.attr("kernel_shape") or site.shape(3 if site.name == "QLinearConv" else 1)[2:]
    strides, dilations = (site.attr(name) or [1] * count for name in ("strides", "dilations"))
    before, after = (site.attr("pads") or [0] * 2 * count)[place::count]
    return dilations[place] * (kernel[place] - 1) + 1, strides[place], before, after


def _convolution(site: Site, axis: int) -> str | None:
    """Converters write TensorFlow's padding SAME as numbers, which depend on the size."""
    reach, stride, before, after = _window(site, axis)
    size = site.shape()[axis]
    if site.result_shape()[axis] == 1:
        return "has a window that spans the axis,"
    if (
        stride == 1
        or not (before or after)
        or not isinstance(size, int)
        or not isinstance(reach, int)
    ):
        return None
    total = max(reach - (size % stride or stride), 0)
    return "has padding" if (before, after) == (total // 2, total - total // 2) else None


def _pool(site: Site, axis: int) -> str | None:
    """An adaptive pool is exported with a window that gives the wanted size."""
    if (site.name or "").startswith("Global"):
        return None
    reach, stride, before, after = _window(site, axis)
    size, count = site.shape()[axis], site.result_shape()[axis]
    is_even = isinstance(size, int) and isinstance(count, int) and count and stride == size // count
    if is_even and not (before or after) and reach == size - (count - 1) * stride:
        return "has a window, like that of an adaptive pool,"
    return _convolution(site, axis)


def _resize(site: Site, axis: int) -> str | None:
    """Before opset 11 a Resize takes no sizes, so exporters turn them into scales."""
    scales = const(site.input(2))
    listed = [each % len(site.shape()) for each in site.attr("axes") or range(len(site.shape()))]
    if not (scales and scales.size):
        return "has a size or a scale"
    scale = scales.tolist()[listed.index(axis)]
    return None if scale.is_integer() or (1 / scale).is_integer() else f"has a scale, {scale:g},"


_BY_OPERATOR: dict[str, Callable[[Site, int], str | None]] = {
    **dict.fromkeys(["Conv", "ConvInteger", "QLinearConv"], _convolution),
    **dict.fromkeys(["Gather", "GatherElements"], _indices),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], _recurrent),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    "Concat": _concat,
    "Pad": _pad,
    "Split": lambda site, axis: "has a number or sizes of parts",
    "Tile": lambda site, axis: "has a number of repeats",
    "TopK": _top_k,
    "Trilu": _triangle,
}
