"""A chip that wants fixed shapes, and images with their channels last."""

# mypy: disable-error-code="return, empty-body"

from passwright import NHWC, Attrs, Const, Target, Value, dtype, kernel, need, rank, shape

CONV = "y = Conv(x, w, b, kernel_shape=_, **conv)"
HARD_SWISH = f"HardSwish(y) | Mul(y, HardSigmoid(y, alpha={1 / 6}, beta=0.5))"


@kernel(f"{CONV}; {HARD_SWISH}", act="hard_swish")
@kernel(f"{CONV}; Clip(y, 0, 6)", act="relu6")
@kernel(f"{CONV}; Relu(y)", act="relu")
@kernel(CONV, act="none")
def ConvBiasAct(x: NHWC, w: Const, b: Const | None, conv: Attrs) -> NHWC:
    """A convolution with its bias and activation."""
    need(max(w.shape[2:]) <= 7, "the convolution's kernel is more than 7 wide")


@kernel("AveragePool(x, **pool)", mode="average")
@kernel("MaxPool(x, **pool)", mode="max")
def Pool(x: NHWC, pool: Attrs) -> NHWC:
    """The mean or the maximum of each window."""
    need(max(pool["kernel_shape"]) <= 7, "the pool's window is more than 7 wide")


EXCITE = """
mean = GlobalAveragePool(x) | ReduceMean(x, [2, 3] | [-1, -2], keepdims=1)
hidden = Relu(Conv(mean, w1, b1, kernel_shape=_, **squeeze))
y = Conv(hidden, w2, b2, kernel_shape=_, **excite)
"""


@kernel(f"{EXCITE}Mul(x, Sigmoid(y))", act="sigmoid")
@kernel(f"{EXCITE}Mul(x, HardSigmoid(y, **gate))", act="hard_sigmoid")
@kernel(f"{EXCITE}Mul(x, Mul(Clip(y, 0, 6), {1 / 6}))", act="relu6")
def SqueezeExcite(
    x: NHWC,
    w1: Const,
    b1: Const | None,
    w2: Const,
    b2: Const | None,
    squeeze: Attrs,
    excite: Attrs,
    gate: Attrs,
) -> NHWC:
    """Each channel, scaled by a gate that two small layers compute from all channels' means."""
    need(w1.shape[2:] == w2.shape[2:] == (1, 1), "the gate's convolutions are not 1x1")


@kernel("passwright.Attention(q, k, v, mask, **attention)")
def Attention(q: Value, k: Value, v: Value, mask: Value | None, attention: Attrs) -> Value:
    """Scaled dot-product attention, on `[batch, heads, sequence, features]`."""


def fits(x: Value) -> None:
    need(dtype(x).name in ("float32", "int8", "uint8"), f"the chip has no {dtype(x)}")
    need(rank(x) <= 4, "a tensor has more than 4 axes")
    need(all(isinstance(size, int) for size in shape(x)), "a tensor's shape is dynamic")


NPU_NHWC = Target(
    "npu-nhwc",
    "An imaginary NPU for fixed shapes, whose kernels take the channels last",
    add=["recognize_attention"],
    runs=[
        *(ConvBiasAct, Pool, SqueezeExcite, Attention),
        "Add | Sub | Mul | Div | Neg | Sqrt | Exp | Max | Min",
        "Relu | LeakyRelu | Sigmoid | Tanh | HardSigmoid | HardSwish | Clip",
        "ReduceMean | ReduceSum | ReduceMax | MatMul | Softmax",
        "Reshape | Transpose | Concat | Slice | Split | Expand",
        "QuantizeLinear | DequantizeLinear",
    ],
    tensors=fits,
    quantized=["int8", "uint8"],
)
