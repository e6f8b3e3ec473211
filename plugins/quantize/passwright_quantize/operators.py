"""ONNX Runtime's quantized products, each with what it computes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from passwright import Builder, Fact, Trait, Value, dtype, need, operator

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


def unpack(op: Builder, packed: Value, bits: int, shape: Sequence[int]) -> Any:
    """The numbers in these bytes, as floats in that shape."""
    levels = op.Cast(packed, to=_FLOAT)
    if bits == 4:
        levels = op.Unsqueeze(levels, [-1])
        high = op.Floor(op.Div(levels, 16))
        levels = op.Concat(op.Sub(levels, op.Mul(high, 16)), high, axis=-1)
    return op.Reshape(levels, list(shape))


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
    need(g_idx is None, "MatMulNBits has group indices")
    need(bits in (4, 8), "MatMulNBits has neither 4 nor 8 bits")
    count = -(K // -block_size)
    zeros: Any = np.float32(2 ** (bits - 1))
    if zero_points is not None:
        is_packed = dtype(zero_points) == ir.DataType.UINT8
        zeros = unpack(op, zero_points, bits if is_packed else 8, [N, -1, 1])
        zeros = op.Slice(zeros, [0], [count], [1])
    blocks = op.Sub(unpack(op, b, bits, [N, count, block_size]), zeros)
    columns = op.Reshape(op.Mul(blocks, op.Reshape(scales, [N, -1, 1])), [N, -1])
    product = op.MatMul(a, op.Transpose(op.Slice(columns, [0], [K], [1])))
    return product if bias is None else op.Add(product, bias)


@MatMulNBits.infer
def _result(a: Fact, *others: Fact | None, N: int, **attrs: int) -> Fact:
    """The body would unpack the weights for each analysis."""
    return Fact(a.dtype, a.shape and (*a.shape[:-1], N))


OPERATORS = [DynamicQuantizeMatMul, MatMulNBits]
