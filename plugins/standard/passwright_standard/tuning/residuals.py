"""The residual sum in front of a layer normalization."""

import numpy as np

from passwright import Builder, Const, RulePass, Value, dtype, need, rank, rule


class SumResiduals(RulePass, name="sum_residuals", stage="lower", kind="fuse", improves="compute"):
    """Add the bias and the residual in front of a layer normalization with one Sum.

    It also keeps onnxruntime from fusing an Add there into SkipLayerNormalization as it loads the
    model, which on a CPU is several times slower than the two operators.
    """

    # Behind other operators, such as a quantized product, onnxruntime has a use for the bias.
    @rule("total = Add(Add(product := MatMul(_, _), bias), skip) | Add(x, skip)", shared="product")
    def residual(
        self, op: Builder, total: Value, product: Value | None, bias: Const | None,
        x: Value | None, skip: Value,
    ) -> Value:  # fmt: skip
        readers = {node.op_type for node in total.consumers()}
        is_normalized = "LayerNormalization" in readers or {"ReduceMean", "Sub"} <= readers
        need(is_normalized, "no layer normalization reads the sum")
        need(dtype(total) == np.float32 and rank(total) == rank(skip) == 3, "it is not a residual")
        need(x is None or rank(x) == 3, "it is not a residual")
        sources = {node.op_type for each in (x, skip) if each and (node := each.producer())}
        need(
            "DequantizeLinear" not in sources and "QuantizeLinear" not in readers,
            "backends expect a quantized Add as it is",
        )
        return op.Sum(x, skip) if bias is None else op.Sum(product, bias, skip)
