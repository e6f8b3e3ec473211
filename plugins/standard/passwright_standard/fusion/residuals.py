"""The residual sum in front of a layer normalization."""

import numpy as np

from passwright import Builder, Const, RulePass, Trait, Value, dtype, need, rank, rule, traits
from passwright_standard._common.recognized_forms import is_dequantized


class SumResiduals(RulePass, name="sum_residuals", stage="lower", kind="fuse", improves="compute"):
    """Add the bias and the residual in front of a layer normalization with one Sum.

    It keeps onnxruntime from fusing an Add there into SkipLayerNormalization as it loads the model,
    which on a CPU is slower than the two operators. It is not a default: MNN gets the Sum wrong.
    """

    # Behind other operators, such as a quantized product, onnxruntime has a use for the bias.
    @rule("total = Add(Add(product := MatMul(_, _), bias), skip) | Add(x, skip)", shared="product")
    def residual(
        self,
        op: Builder,
        total: Value,
        product: Value | None,
        bias: Const | None,
        x: Value | None,
        skip: Value,
    ) -> Value:
        """MatMul(x, w) + bias + skip → Sum(MatMul(x, w), bias, skip)"""
        readers = {node.op_type for node in total.consumers()}
        is_normalized = "LayerNormalization" in readers or {"ReduceMean", "Sub"} <= readers
        need(is_normalized, "no layer normalization reads the sum")
        need(
            dtype(total) == np.float32 and rank(total) == rank(skip) == 3,
            "Add's operands are not float32 tensors of three axes",
        )
        need(x is None or rank(x) == 3, "Add's operands are not float32 tensors of three axes")
        is_quantized = any(
            Trait.QUANTIZES in traits(node) and len(node.inputs) > 1 for node in total.consumers()
        )
        need(
            not is_quantized and not is_dequantized(x, skip),
            "backends expect a quantized Add as it is",
        )
        return op.Sum(x, skip) if bias is None else op.Sum(product, bias, skip)
