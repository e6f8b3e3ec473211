"""The operators that ONNX's reference implementation may fold, for want of a kernel of ours."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from passwright._folding.kernels import Declined
from passwright._ir.canonical_ops import CanonicalOp
from passwright._tensors.lazy import Array

MAX_ELEMENTS = 1 << 16  # much of it is Python loops

_ALWAYS = """
    Acos Acosh ArgMax ArgMin Asin Asinh Atan Atanh BitCast BitShift BlackmanWindow
    CausalConvWithState Celu CenterCropPad Col2Im Compress Cosh CumProd CumSum DepthToSpace Det
    Einsum Elu Expm1 EyeLike GatherElements GatherND GeGLU Gelu Gemm GlobalAveragePool GlobalMaxPool
    GroupedMatMul HannWindow HardSigmoid HardSwish InstanceNormalization IsInf LayerNormalization
    LeakyRelu Log1p LogCumSumExp MatMulInteger Mean Mish NegativeLogLikelihoodLoss PRelu
    RMSNormalization ReverseSequence RotaryEmbedding ScatterElements ScatterND Selu Sinh
    SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth SwiGLU Swish Tan TensorScatter
    ThresholdedRelu Tile Trilu
"""
# The first opset at which each is trusted: the reference gives the older forms the new meaning.
_SINCE = dict.fromkeys(_ALWAYS.split(), 0) | {
    "TopK": 11,
    "OneHot": 11,
    "Hardmax": 13,
    "BatchNormalization": 14,
}


def knows(form: CanonicalOp) -> bool:
    return form.opset >= _SINCE.get(form.op, form.opset + 1)


def run(form: CanonicalOp, arrays: Sequence[Array | None]) -> list[Array]:
    given = [array for array in arrays if array is not None]
    if any(array.size > MAX_ELEMENTS or array.size == 0 for array in given):
        raise Declined
    if any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in given):
        raise Declined
    if form.op == "TopK" and not form.attr("sorted"):
        raise Declined
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    node = onnx.NodeProto(
        op_type=form.op,
        input=["" if array is None else f"i{index}" for index, array in enumerate(arrays)],
        output=[f"o{index}" for index in range(len(form.node.outputs))],
        attribute=map(ir.serde.serialize_attribute, form.node.attributes.values()),
    )
    # Half precision would round at every step.
    feed = {
        name: array.astype(np.float32) if array.dtype.name.endswith("float16") else array.copy()
        for name, array in zip(node.input, arrays)
        if array is not None
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(node, opsets={"": form.opset}).run(None, feed)
            return [np.asarray(result) for result in results]
    except Exception as error:  # it raises anything for input that it does not expect
        raise Declined from error
