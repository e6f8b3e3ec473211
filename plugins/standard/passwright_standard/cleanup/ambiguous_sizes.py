"""Nodes for which ONNX's shape inference gives another size than onnxruntime computes.

The conflict is hidden while sizes are dynamic. Once they are static, onnxruntime believes the
inference as it loads the model, and then rejects a user of the result or folds a wrong Shape.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Context,
    Dim,
    RulePass,
    Value,
    attr,
    axis,
    need,
    rank,
    rule,
    shape,
)
from passwright_standard._common.slices import slice_cuts

_AGREED = "ONNX's inference and onnxruntime agree on the size"
# onnxruntime takes these ends of a Slice to mean "all the way", whatever the direction.
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)
# In these modes the place that Resize samples depends on the scale, and not on the sizes.
_BY_SCALE_ALONE = ("asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")


class DisambiguateSizes(RulePass, name="disambiguate_sizes", stage="simplify", kind="replace"):
    """Restate a pool, Resize or Slice whose static size ONNX infers otherwise than runtimes do.

    An output that declares a size or a rank which it cannot have gets the true one.
    """

    @rule("pool = (MaxPool | AveragePool | LpPool)(x, ceil_mode=1, auto_pad=auto, **_)")
    def dropped_window(self, op: Builder, pool: ir.Node, x: Value, auto: str) -> Value:
        """A pool whose last window by ceil_mode starts past the input → one without it"""
        need(op.opset < 22, _AGREED)
        windows = _windows(pool, x)
        if auto.startswith("SAME"):
            need(any(each.skips_the_end() for each in windows), _AGREED)
            need(all(each.dilation == 1 for each in windows), "the pool has dilations and auto_pad")
            return op.remake(pool, x, ceil_mode=None)
        need(any(each.dropped_overhang() for each in windows), _AGREED)
        if all(each.may_round_down() for each in windows):
            return op.remake(pool, x, ceil_mode=None)
        # Another axis needs ceil_mode. So these end where their last window does.
        ends = [each.after - each.dropped_overhang() for each in windows]
        if unread := {index: end for index, end in enumerate(ends, 2) if end < 0}:
            need(len(pool.outputs) == 1, "MaxPool's indices would change")
            x = op.Slice(x, [0] * len(unread), list(unread.values()), list(unread))
        pads = [each.before for each in windows] + [max(end, 0) for end in ends]
        return op.remake(pool, x, pads=pads, auto_pad=None)

    @rule("node = (Resize | Upsample)(x, *settings, **_)")
    def rounded_scale(
        self, op: Builder, node: ir.Node, x: Value, settings: list[Const | None]
    ) -> Value:
        """Resize(x, scales such as 5/3) → Resize(x, sizes), or the Resize of a longer x, cut"""
        scales = _scales(node, x, settings)
        disputed = {
            index: size
            for index, size in enumerate(shape(x))
            if isinstance(size, int) and _is_disputed(size, scales[index])
        }
        need(disputed, _AGREED)
        if op.opset >= 11 and _sizes_say_the_same(node, shape(x), scales):
            return _by_sizes(op, node, x, settings[0], scales)
        return _by_longer_input(op, node, x, settings, scales, disputed)

    @rule("node = Slice(x, _, _, _, steps)")
    def open_end(self, op: Builder, node: ir.Node, x: Value, steps: Const) -> Value:
        """Slice(x, start, INT64_MAX, step=-1) → Slice(x, start, INT64_MIN, step=-1)"""
        cuts = slice_cuts(node)
        disputed = [
            cut
            for cut in cuts
            if cut.step < 0 and cut.end in _OPEN_ENDS
            if isinstance(shape(x)[axis(x, cut.axis)], int)
        ]
        need(disputed, _AGREED)
        ends = [np.iinfo(steps.dtype).min if cut in disputed else cut.end for cut in cuts]
        return op.Slice(x, node.inputs[1], np.array(ends, steps.dtype), node.inputs[3], steps)

    def finalize(self, model: ir.Model, context: Context) -> int:
        outputs = [value for graph in context.graphs() for value in graph.outputs]
        return sum(_correct_declared_sizes(context, value) for value in outputs)


def _correct_declared_sizes(context: Context, output: Value) -> bool:
    """An exporter may have declared what ONNX inferred, which the inference would now reject.

    Behind an If whose branches differ in rank, it may have declared any rank.
    """
    declared, sizes = output.shape, context.fact(output).shape
    if declared is None or sizes is None:
        return False
    true: list[Any]
    if len(declared) == len(sizes):
        true = [size if _is_false(dim, size) else dim for dim, size in zip(declared, sizes)]
    else:
        true = [size if isinstance(size, int) else ir.SymbolicDim(None) for size in sizes]
    if true == list(declared):
        return False
    output.shape = ir.Shape(true)
    context.note(f"{output.name!r} is declared as {declared}, but is {output.shape}")
    return True


def _is_false(stated: int | ir.SymbolicDim, size: Dim) -> bool:
    return isinstance(stated, int) and isinstance(size, int) and 0 <= stated != size


class _Window(NamedTuple):
    """How a pool goes along one axis."""

    size: Dim
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    def room(self) -> int | None:
        """How far the window can move, if that is a fixed number."""
        reach = self.dilation * (self.kernel - 1) + 1
        return self.size + self.before + self.after - reach if isinstance(self.size, int) else None

    def dropped_overhang(self) -> int:
        """What is left past the last whole window, if the next would start past the input."""
        room = self.room()
        if room is None or room < 0:
            return 0
        left = room % self.stride
        return left if room - left + self.stride >= self.size + self.before else 0

    def may_round_down(self) -> bool:
        """Whether the axis has the same windows without ceil_mode."""
        room = self.room()
        is_exact = room is not None and room % self.stride == 0
        return self.stride == 1 or is_exact or bool(self.dropped_overhang())

    def skips_the_end(self) -> bool:
        """Whether the windows that auto_pad=SAME gives stop short of the input's end."""
        return isinstance(self.size, int) and (self.size - 1) % self.stride >= self.kernel


def _windows(pool: ir.Node, x: Value) -> list[_Window]:
    kernel = attr(pool, "kernel_shape") or []
    count = len(kernel)
    strides, dilations = (attr(pool, name) or [1] * count for name in ("strides", "dilations"))
    pads = attr(pool, "pads") or [0] * 2 * count
    need(rank(x) == count + 2 and min(strides, default=0) > 0, "the pool does not fit its input")
    return list(map(_Window, shape(x)[2:], kernel, strides, dilations, pads, pads[count:]))


def _scales(node: ir.Node, x: Value, settings: list[Const | None]) -> list[float]:
    """The scale of each axis. It is an attribute, the second input or the third, by the opset."""
    given = settings[-1] if 0 < len(settings) <= 2 else None
    listed = (attr(node, "scales") or []) if given is None else given.numpy().ravel().tolist()
    axes = [axis(x, each) for each in attr(node, "axes") or range(rank(x))]
    need(len(listed) == len(axes), f"{node.op_type} has not one scale for each axis")
    need(all(0 < scale < 2**31 for scale in listed), f"{node.op_type} has a scale out of range")
    by_axis = dict(zip(axes, listed))
    return [by_axis.get(index, 1.0) for index in range(rank(x))]


def _scaled(size: int, scale: float) -> int:
    """onnxruntime multiplies in single precision."""
    return int(np.float32(size) * np.float32(scale))


def _is_disputed(size: int, scale: float) -> bool:
    """ONNX's inference multiplies in double precision."""
    return _scaled(size, scale) != int(size * scale)


def _sizes_say_the_same(node: ir.Node, sizes: Sequence[Dim], scales: list[float]) -> bool:
    """Given sizes, onnxruntime takes their ratio for the scale."""
    mode = attr(node, "coordinate_transformation_mode")
    ignores_scale = mode in ("align_corners", "tf_crop_and_resize") and not attr(node, "antialias")
    return all(
        isinstance(size, int)
        and size > 0
        and (ignores_scale or np.float32(_scaled(size, scale) / size) == scale)
        for size, scale in zip(sizes, scales)
        if scale != 1
    )


def _by_sizes(
    op: Builder, node: ir.Node, x: Value, roi: Const | None, scales: list[float]
) -> Value:
    has_region = roi is not None and roi.size
    need(not (has_region and attr(node, "axes")), "Resize has both a region and axes")
    growth = [
        0 if scale == 1 else _scaled(int(size), scale) - int(size)
        for size, scale in zip(shape(x), scales)
    ]
    is_static = all(isinstance(size, int) for size in shape(x))
    sizes = op.Add(op.constant(shape(x)) if is_static else op.Shape(x), growth)
    no_scales = np.zeros(0, np.float32) if op.opset < 13 else None
    return op.remake(node, x, roi, no_scales, sizes, axes=None, keep_aspect_ratio_policy=None)


def _by_longer_input(
    op: Builder,
    node: ir.Node,
    x: Value,
    settings: list[Const | None],
    scales: list[float],
    disputed: dict[int, int],
) -> Value:
    """Resize repeats the last element past the end, so the input may do so too."""
    mode = attr(node, "coordinate_transformation_mode") if op.opset >= 11 else "asymmetric"
    need(mode in _BY_SCALE_ALONE, f"Resize's mode {mode} depends on the input's size")
    need(
        not attr(node, "antialias") and not attr(node, "exclude_outside"),
        "Resize gives no weight to what lies past the end",
    )
    ends, added = [], [0] * rank(x)
    for index, size in disputed.items():
        end = _scaled(size, scales[index])
        need(end > 1 or mode != "pytorch_half_pixel", "Resize treats a size of 1 apart")
        longer = (n for n in range(size + 1, 2 * size + 2) if not _is_disputed(n, scales[index]))
        added[index] = next(longer, size) - size
        need(added[index], "every longer input is in dispute too")
        ends.append(end)
    padded = op.Pad(x, [0] * rank(x) + added, mode="edge")
    return op.Slice(op.remake(node, padded, *settings), [0] * len(ends), ends, list(disputed))
