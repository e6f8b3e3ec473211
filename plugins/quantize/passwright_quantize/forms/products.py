"""A quantized product, with the steps before it and the node that takes its bias."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import onnx_ir as ir

from passwright import Builder
from passwright_quantize.forms import qdq, rounding
from passwright_quantize.forms.matrices import RoundedMatrix
from passwright_quantize.layers import Array, Product, operand
from passwright_quantize.operators import DOMAIN, DynamicQuantizeMatMul, MatMulNBits
from passwright_quantize.recipes import ROTATION_BLOCK

_INT8_ACTIVATIONS = 4  # the `accuracy_level` of MatMulNBits's fastest kernel
_LEAST_PEAK = np.float32(1e-20)  # of a row, which may be all zeros


class QuantizedProduct:
    def __init__(self, layer: Product, matrix: RoundedMatrix, signed: bool) -> None:
        self._layer, self._matrix, self._signed = layer, matrix, signed
        self._recipe, self._numbers = matrix.recipe, matrix.numbers

    def write(self, op: Builder, known: qdq.Dequantized) -> ir.Value:
        """All of the layer."""
        layer = self._layer
        bias = (
            self._matrix.correction if layer.bias is None else self._matrix.correction + layer.bias
        )
        x = self._input(op)
        if (addend := layer.addend) is not None:
            addend = addend if layer.beta == 1 else op.Mul(addend, layer.beta)
            return cast(ir.Value, op.Add(self._product(op, x, bias, known), addend))
        if layer.tail is None:
            return self._product(op, x, bias, known)
        kernel_takes_bias = not self._recipe.rows and self._recipe.kernel != "qdq"
        if kernel_takes_bias and layer.tail.op_type not in ("BiasGelu", "FastGelu"):
            return self._tail(op, layer.tail, self._product(op, x, bias, known), None)
        return self._tail(op, layer.tail, self._product(op, x, None, known), bias)

    def write_bare(self, op: Builder) -> ir.Value:
        """Only what stands for `x @ matrix`."""
        return self._product(op, self._balanced(op, self._layer.x), self._matrix.correction, {})

    def write_for_timing(self, op: Builder) -> ir.Value:
        """Only the work that the layer's neighbours do not take over."""
        x = self._layer.x
        return self._product(op, x if self._layer.head else self._balanced(op, x), None, {})

    def _input(self, op: Builder) -> Any:
        layer = self._layer
        if layer.head is None or layer.head_weights is None:
            return self._balanced(op, layer.x)
        if not self._recipe.balanced:
            return layer.x
        scale, shift = layer.head_weights
        shift = shift - self._numbers["mean"] if self._matrix.is_centred else shift
        factor = self._numbers["factor"]
        return op.remake(layer.head, layer.head.inputs[0], scale * factor, shift * factor)

    def _balanced(self, op: Builder, x: ir.Value) -> ir.Value:
        if self._matrix.is_centred:
            x = op.Sub(x, self._numbers["mean"])
        return op.Mul(x, self._numbers["factor"]) if self._recipe.balanced else x

    def _product(
        self, op: Builder, x: ir.Value, bias: Array | None, known: qdq.Dequantized
    ) -> ir.Value:
        if self._recipe.rotated:
            x = self._rotated(op, x)
        if self._recipe.block_bits:
            sizes = {
                "K": self._layer.depth,
                "N": self._matrix.width,
                "block_size": self._recipe.block,
            }
            operands = x, self._matrix.integers, self._matrix.scales, self._matrix.zeros, None, bias
            sizes |= {"bits": self._recipe.block_bits, "accuracy_level": _INT8_ACTIVATIONS}
            return cast(ir.Value, op.call(MatMulNBits, *operands, **sizes))
        if self._recipe.kernel == "qdq":
            x = qdq.through_bytes(op, x, self._numbers["ranges"], self._signed, known)
            y: ir.Value = op.MatMul(
                x, qdq.dequantized(op, self._matrix.integers, self._matrix.scales.numpy(), 1)
            )
        elif self._recipe.rows:
            peaks = op.Add(op.ReduceMax(op.Abs(x), [-1]), _LEAST_PEAK)
            y = op.Mul(self._dynamic(op, op.Div(x, peaks), None), peaks)
        else:
            return self._dynamic(op, x, bias)
        return y if bias is None else op.Add(y, bias)

    def _dynamic(self, op: Builder, x: ir.Value, bias: Array | None) -> ir.Value:
        is_unsigned = self._recipe.kernel == "uint8"
        zero = np.full(self._matrix.width, 128, np.uint8) if is_unsigned else None
        operands = x, self._matrix.integers, self._matrix.scales, zero, bias
        return cast(ir.Value, op.call(DynamicQuantizeMatMul, *operands))

    def _rotated(self, op: Builder, x: ir.Value) -> Any:
        depth, kept = self._layer.depth, [0] * ((self._layer.rank or 1) - 1)
        blocks = op.Reshape(x, [*kept, depth // ROTATION_BLOCK, ROTATION_BLOCK])
        return op.Reshape(op.MatMul(blocks, rounding.rotation()), [*kept, depth])

    def _tail(self, op: Builder, tail: ir.Node, y: ir.Value, bias: Array | None) -> ir.Value:
        layer = self._layer
        if tail is layer.node:  # what a fused Attention does after its projections
            attrs = {name: attr.value for name, attr in tail.attributes.items()}
            sizes = list(attrs.pop("qkv_hidden_sizes", None) or [layer.width // 3] * 3)
            operands = [*op.Split(y, sizes, axis=-1, outputs=3), bias, None, operand(tail, 5)]
            return cast(ir.Value, op.call(f"{DOMAIN}::MultiHeadAttention", *operands, **attrs))
        operands = [y, *([] if bias is None else [bias]), *layer.tail_operands]
        return op.remake(tail, *operands) if len(operands) > 1 else y
