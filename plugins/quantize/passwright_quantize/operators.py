"""ONNX Runtime's quantized products, each with what it computes."""

import numpy as np
import onnx_ir as ir

from passwright import Builder, Trait, Value, need, operator

DOMAIN = "com.microsoft"
_FLOAT = ir.DataType.FLOAT


@operator(DOMAIN, traits=Trait.QUANTIZED)
def DynamicQuantizeMatMul(
    op: Builder,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """A product with 8-bit weights, whose other operand is quantized as it arrives."""
    integers, scale, zero_point = op.DynamicQuantizeLinear(a)
    product = op.Cast(op.MatMulInteger(integers, b, zero_point, b_zero_point), to=_FLOAT)
    product = op.Mul(product, op.Mul(scale, b_scale))
    return product if bias is None else op.Add(product, bias)


@operator(DOMAIN, traits=Trait.QUANTIZED)
def MatMulNBits(
    op: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """A product with packed weights, which have a scale for each block of a column."""
    need(zero_points is None and g_idx is None, "MatMulNBits has zero points or group indices")
    need(bits in (4, 8), "MatMulNBits has neither 4 nor 8 bits")
    levels = op.Cast(op.Reshape(b, [N, -1, 1]), to=_FLOAT)
    if bits == 4:
        high = op.Floor(op.Div(levels, 16))
        levels = op.Concat(op.Sub(levels, op.Mul(high, 16)), high, axis=2)
    blocks = op.Sub(op.Reshape(levels, [N, -1, block_size]), np.float32(2 ** (bits - 1)))
    columns = op.Reshape(op.Mul(blocks, op.Reshape(scales, [N, -1, 1])), [N, -1])
    product = op.MatMul(a, op.Transpose(op.Slice(columns, [0], [K], [1])))
    return product if bias is None else op.Add(product, bias)


OPERATORS = [DynamicQuantizeMatMul, MatMulNBits]
