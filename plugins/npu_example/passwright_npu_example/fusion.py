"""Finding work for the device's operator."""

from typing import Annotated, Any

import numpy as np

from passwright import Builder, Const, RulePass, Value, need, rule
from passwright_npu_example.operators import Activation, ConvActivation

# The weights give the kernel's shape, so the pattern takes any and passes none on.
CONV = "y = Conv(x, w, b, kernel_shape=_, **conv)"
Attrs = dict[str, Any]


class FuseConvActivation(RulePass, name="npu.fuse_conv_activation", kind="fuse", improves="both"):
    """Fuse a 2-D convolution with the activation after it, if its weights fit on the chip."""

    sram_kb: Annotated[int, "On-chip memory for one convolution's weights, in KiB"]
    activations: Annotated[list[Activation], "The activations to fuse"] = ["relu", "hard_swish"]

    @rule(f"{CONV}; Relu(y)")
    def relu(self, op: Builder, x: Value, w: Const, b: Const | None, conv: Attrs) -> Value:
        """Relu(Conv(x, w, b)) → ConvActivation(x, w, b)"""
        self.need_support("relu", w)
        return op.call(ConvActivation, x, w, b, activation="relu", **conv)

    @rule(f"{CONV}; HardSwish(y) | Mul(y, HardSigmoid(y, alpha={1 / 6}, beta=0.5))")
    def hard_swish(self, op: Builder, x: Value, w: Const, b: Const | None, conv: Attrs) -> Value:
        """HardSwish(Conv(x, w, b)) → ConvActivation(x, w, b)"""
        self.need_support("hard_swish", w)
        return op.call(ConvActivation, x, w, b, activation="hard_swish", **conv)

    def need_support(self, activation: Activation, w: Const) -> None:
        need(activation in self.activations, f"{activation} is not among the activations")
        need(w.ndim == 4, "the convolution is not 2-D")
        need(w.dtype in (np.float32, np.float16), "the device has only float32 and float16")
        need(w.nbytes <= self.sram_kb * 1024, "the weights do not fit in on-chip memory")
