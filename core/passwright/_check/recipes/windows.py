"""Convolutions, pools and other operators on images and signals."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passwright._check.instance import Shape
from passwright._check.recipes.arithmetic import operand_type
from passwright._check.site import Site

_WIDTHS = (1, 3, 2, 3, 1, 4, 9, 8, 6)
_COORDINATES = ("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")


def _image(site: Site, least: Sequence[int] = ()) -> list[int]:
    batch, channels, *sizes = site.of_rank(3, 5)
    sizes = [
        max(size, width) + site.pick((axis, "more"), (0, 1, 2, 3))
        for axis, (size, width) in enumerate(zip(sizes, least or sizes))
    ]
    return [min(batch, 3), channels, *sizes]


def _kernel(site: Site, count: int) -> list[int]:
    is_square = site.pick("square", (True, True, False))
    return [site.pick(("width", 0 if is_square else axis), _WIDTHS) for axis in range(count)]


def _window(site: Site, kernel: Sequence[int]) -> None:
    """Strides, dilations and padding."""
    count = len(kernel)
    uneven = [
        site.pick(("pad", index), (0, 1, 2)) % width for index, width in enumerate([*kernel] * 2)
    ]
    site.attr(
        "strides",
        [None, [2] * count, [1] * count, list(kernel), [2, *[1] * (count - 1)], [3] * count],
    )
    dilated = site.attr("dilations", [None] * 4 + [[2] * count])
    padding = site.attr(
        "auto_pad", [None] * 5 + ["VALID"] + ["SAME_UPPER", "SAME_LOWER"] * (not dilated)
    )
    if padding in (None, "NOTSET"):
        site.attr("pads", [None, [width // 2 for width in kernel] * 2, uneven, [0] * 2 * count])


def convolution_operands(site: Site, types: Sequence[object], place: int) -> tuple[int, Shape]:
    """The image, and the weights at `place`. Returns the filters' count and the weights' shape."""
    shape = _image(site, kernel := _kernel(site, len(site.of_rank(3, 5)) - 2))
    filters, shape[1] = shape[1], site.pick("channels", (shape[1], 2, 1, 4))
    x = site.operand(0, shape, types[0])
    kernel = (kernel * 3)[: len(x.shape) - 2]
    channels = x.shape[1]
    group = site.attr("group", [None, None, *(n for n in (channels, 2) if channels % n == 0)]) or 1
    filters = filters if filters % group == 0 else filters * group
    sizes = (
        (channels, filters // group)
        if site.name == "ConvTranspose"
        else (filters, channels // group)
    )
    w = site.operand(place, (*sizes, *kernel), types[1] or x.dtype, is_weight=True)
    site.attr("kernel_shape", [None, list(w.shape[2:])])
    _window(site, w.shape[2:])
    return filters, w.shape


def _convolution(site: Site) -> None:
    filters, shape = convolution_operands(site, (operand_type(site), None), 1)
    site.optional(2, (filters,), site.operands[0] and site.operands[0].dtype, is_weight=True)
    if site.name == "ConvTranspose" and min(site.attrs["strides"] or [1]) > 1:
        site.attr("output_padding", [None, [1] * (len(shape) - 2)])


def _pool(site: Site) -> None:
    kernel = _kernel(site, len(site.of_rank(3, 5)) - 2)
    x = site.operand(0, _image(site, kernel), operand_type(site))
    kernel = site.attr("kernel_shape", [(kernel * 3)[: len(x.shape) - 2]] * 5 + [list(x.shape[2:])])
    _window(site, kernel)
    site.attr("ceil_mode", (None, None, 1))
    if site.name != "MaxPool":
        site.attr(
            *(("p", (None, 1, 3)) if site.name == "LpPool" else ("count_include_pad", (None, 1)))
        )


def _whole_image(site: Site) -> None:
    site.operand(0, _image(site), operand_type(site))
    if site.name == "LRN":
        site.attr("size", (3, 1, 5))
        for name in ("alpha", "beta", "bias"):
            site.attr(name, (None, 0.5, 2.0))


def _mean_variance(site: Site) -> None:
    site.operand(0, site.of_rank(4, 4), operand_type(site))
    site.attr("axes", (None, [2, 3], [1], [-1]))


def _resize(site: Site) -> None:
    x = site.operand(0, site.of_rank(3, 4))
    rank = len(x.shape)
    factors = [
        site.pick(("factor", axis * site.flag("uneven")), (2, 1, 3, 0.5, 1.5, 0.6))
        for axis in range(2, rank)
    ]
    axes = site.attr("axes", [None] * 3 + [list(range(2, rank))])
    scales, sizes = [1, 1, *factors][2 if axes else 0 :], x.shape[2 if axes else 0 :]
    site.attr("mode", [None, "nearest", "linear", "linear"] + ["cubic"] * (site.op.opset > 10))
    if site.name == "Upsample" or site.op.opset == 10:
        site.setting(1, scales, np.float32)
        return
    if site.op.opset < 13:
        site.setting(1, [], np.float32)
    if site.flag("by sizes") and site.op.opset >= 13:
        site.setting(3, [max(int(size * scale), 1) for size, scale in zip(sizes, scales)])
    else:
        site.setting(2, scales, np.float32)
    site.attr("coordinate_transformation_mode", [None, *_COORDINATES])
    site.attr("nearest_mode", (None, "floor", "floor", "ceil", "round_prefer_ceil"))


def _grid_sample(site: Site) -> None:
    x = site.operand(0, site.of_rank(4, 4), np.float32)
    site.operand(
        1, (x.shape[0], *site.new_shape("grid", 2), 2), np.float32, is_weight=site.flag("fixed")
    )
    site.attr("mode", (None, None, "nearest"))
    site.attr("padding_mode", (None, "zeros", "border", "reflection"))
    site.attr("align_corners", (None, 0, 1))


def _fourier(site: Site) -> None:
    length, parts = site.pick("length", (8, 4, 6, 5)), site.pick("parts", (1, 1, 2))
    site.operand(
        0, (site.size("batch"), length * (2 if site.name == "STFT" else 1), parts), np.float32
    )
    site.attr("onesided", (None, 0, 1) if parts == 1 else [0])
    if site.name == "STFT":
        site.setting(1, site.pick("step", (2, 1, 4)))
        site.optional(2, (length,), np.float32, is_weight=True)
        site.setting(3, length, optional=site.operands[2] is not None)
    else:
        site.setting(1, length + site.pick("longer", (0, 2, -1)), optional=True)
        site.attr("inverse", (None, None, 1) if not site.attrs["onesided"] else [None])


RECIPES = {
    "Conv ConvTranspose": _convolution,
    "MaxPool AveragePool LpPool": _pool,
    "GlobalAveragePool GlobalMaxPool GlobalLpPool LRN": _whole_image,
    "MeanVarianceNormalization": _mean_variance,
    "Resize Upsample": _resize,
    "GridSample": _grid_sample,
    "DFT STFT": _fourier,
}
