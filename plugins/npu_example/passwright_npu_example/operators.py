"""What the device computes in one step."""

from typing import Literal

from passwright import Builder, Value, operator

Activation = Literal["relu", "hard_swish"]


@operator("com.example.npu", version=1)
def ConvActivation(
    op: Builder,
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    activation: Activation,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """A convolution, and then an activation."""
    y = op.Conv(
        x, w, b, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    if activation == "relu":
        return op.Relu(y)
    return op.Mul(y, op.HardSigmoid(y, alpha=1 / 6, beta=0.5))
