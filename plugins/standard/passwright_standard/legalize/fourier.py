"""Fourier transforms of a fixed length, as products with a constant matrix."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from passwright import Builder, Value, attr, axis, dtype, need, rank, rule, static_size
from passwright_standard._common.sizes import size_of
from passwright_standard.legalize.operands import integers, joined, transposed

_MAX_LENGTH = 4096  # whose matrix takes 64 MiB for a real signal and half the spectrum


def _matrix(length: int, parts: int, is_half: int, is_inverse: int = 0) -> NDArray[Any]:
    """Its axes are the input's places, its 1 or 2 `parts`, the result's places, and its parts."""
    need(0 < length <= _MAX_LENGTH, f"the transform's length is not 1 to {_MAX_LENGTH}")
    whole, half = np.arange(length), np.arange(length // 2 + 1)
    is_from_half = is_half and is_inverse
    sources, results = (half, whole) if is_from_half else (whole, half if is_half else whole)
    circle = np.exp((2j if is_inverse else -2j) * np.pi * whole / length).round(15)
    factors = circle[np.outer(sources, results) % length] / (length if is_inverse else 1)
    if is_from_half:  # each frequency but the first and the middle one also stands for its mirror
        factors *= np.where(2 * half % length, 2, 1)[:, None]
    factors = np.stack([factors, 1j * factors][:parts], axis=1)
    return np.stack([factors.real] if is_from_half else [factors.real, factors.imag], axis=-1)


@rule("node = DFT(x, length, given_axis, inverse=is_inverse, onesided=is_half, **_)")
def fourier_transform(
    op: Builder,
    node: ir.Node,
    x: Value,
    length: Value | None,
    given_axis: Value | None,
    is_inverse: int,
    is_half: int,
) -> Value:
    """DFT(x) → MatMul(x, a matrix of sines and cosines), for a fixed length"""
    stated = attr(node, "axis") if op.opset < 20 else -2
    along = axis(x, stated if given_axis is None else integers(given_axis, "DFT's axes").item())
    size, parts = static_size(x, along), static_size(x, -1)
    usual = 2 * (size - 1) if is_half and is_inverse else size
    count = usual if length is None else integers(length, "DFT's lengths").item()
    matrix = _matrix(count, parts, is_half, is_inverse)[:size]
    x = x if size == len(matrix) else op.Slice(x, [0], [len(matrix)], [along])
    others = [index for index in range(rank(x) - 1) if index != along]
    order = [*others, along, rank(x) - 1]
    rows = op.Reshape(transposed(op, x, order), [-1, len(matrix) * parts])
    product = op.MatMul(rows, op.constant(matrix.reshape(len(matrix) * parts, -1), dtype(x)))
    sizes = [*(size_of(op, x, index) for index in others), op.constant(matrix.shape[2:])]
    y = op.Reshape(product, joined(op, sizes, 0), allowzero=1)
    return transposed(op, y, np.argsort(order).tolist())


@rule("STFT(x, step, window, length, onesided=is_half)")
def short_time_transform(
    op: Builder, x: Value, step: Value, window: Value | None, length: Value | None, is_half: int
) -> Value:
    """STFT(x) → a strided Conv whose filters are sines and cosines times the window"""
    need(rank(x) == 3, "STFT's signal does not have three axes")
    if length is not None:
        count = integers(length, "STFT's frame lengths").item()
    else:
        count = static_size(x, 1) if window is None else static_size(window, 0)
    parts = static_size(x, 2)
    matrix = _matrix(count, parts, is_half)
    filters = op.constant(matrix.transpose(2, 3, 1, 0).reshape(-1, parts, count), dtype(x))
    filters = filters if window is None else op.Mul(filters, window)
    strides = [integers(step, "STFT's steps").item()]
    frames = op.Conv(op.Transpose(x, perm=[0, 2, 1]), filters, strides=strides)
    return op.Reshape(op.Transpose(frames, perm=[0, 2, 1]), [0, 0, *matrix.shape[2:]])


DECOMPOSITIONS = [fourier_transform, short_time_transform]
