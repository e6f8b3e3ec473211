"""What a Slice with constant settings does on each axis."""

from typing import NamedTuple

import onnx_ir as ir

from passwright import Refusal, const, inputs, need


class Cut(NamedTuple):
    """`start:end:step` on one axis, as the node states them."""

    axis: int
    start: int
    end: int
    step: int


def slice_cuts(node: ir.Node) -> list[Cut]:
    """The cuts of a Slice, with its defaults filled in. It refuses if a setting is computed."""
    given: dict[str, list[int]] = {}
    for name, value in zip(("starts", "ends", "axes", "steps"), inputs(node)[1:]):
        if value is not None:
            if (setting := const(value)) is None:
                raise Refusal(f"Slice's {name} are not constant")
            given[name] = setting.numpy().reshape(-1).tolist()
    starts, ends = given.get("starts", []), given.get("ends", [])
    axes, steps = given.get("axes", range(len(starts))), given.get("steps", [1] * len(starts))
    need(len(starts) == len(ends) == len(axes) == len(steps), "Slice's settings differ in length")
    return list(map(Cut, axes, starts, ends, steps))
