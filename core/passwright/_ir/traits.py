"""The one table of what the standard operators are like."""

from __future__ import annotations

import enum

import onnx


class Trait(enum.Flag):
    """A property of an operator. A pack gives its own with `@operator(..., traits=...)`."""

    ELEMENTWISE = enum.auto()
    """Each element of the result depends on one element of each input, after broadcasting."""
    UNARY = enum.auto()
    """Each element depends on the same element of the first input. Other inputs are scalars."""
    COMMUTATIVE = enum.auto()
    """The order of the inputs does not matter."""
    RESHAPES = enum.auto()
    """The result has the first input's elements, in the same order."""
    MOVES_DATA = enum.auto()
    """Each element is a copy of one from the first input, or for Concat from any input."""
    REDUCES = enum.auto()
    """It reduces the axes that its second input lists, and has the attribute `keepdims`."""
    ALONG_AXIS = enum.auto()
    """It works along the attribute `axis`, treats the other axes alike, and keeps the rank."""
    QUANTIZES = enum.auto()
    """It rounds floats to quantized numbers."""
    DEQUANTIZES = enum.auto()
    """It turns quantized numbers into floats."""
    QUANTIZED = enum.auto()
    """It computes on quantized numbers."""
    RANDOM = enum.auto()
    """Its results differ from run to run."""
    DISCONTINUOUS = enum.auto()
    """A change in the last bit of a float input can change the result by a whole step."""
    FLOAT16 = enum.auto()
    """A pack's operator takes float16 wherever it takes float32."""
    LAYER = enum.auto()
    """It sums many products of its first input with its second, which mostly holds weights."""
    POOL = enum.auto()
    """It takes a maximum, a mean or a norm over windows of the axes after the first two."""
    BOUNDED = enum.auto()
    """Its results are of ordinary size, however large its first input is."""


NO_TRAITS = Trait(0)

_COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual"
_RESHAPES = "Identity Reshape Flatten Squeeze Unsqueeze"
_QUANTIZERS = """QuantizeLinear DynamicQuantizeLinear com.microsoft::QuantizeLinear
    com.microsoft::DynamicQuantizeMatMul com.microsoft::DynamicQuantizeLSTM"""

_OPERATORS = {
    Trait.ELEMENTWISE: f"""{_COMPARISONS} Add Sub Mul Div Pow Mod Min Max Sum Mean Where PRelu
        And Or Xor BitShift BitwiseAnd BitwiseOr BitwiseXor""",
    Trait.UNARY: """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh
        Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p
        Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
        Softsign Sqrt Swish Tan Tanh ThresholdedRelu""",
    Trait.COMMUTATIVE: "Add Mul Sum Mean Min Max Equal And Or Xor BitwiseAnd BitwiseOr BitwiseXor",
    Trait.RESHAPES: _RESHAPES,
    Trait.MOVES_DATA: f"""{_RESHAPES} Transpose Expand Tile Slice Split Concat Gather
        GatherElements GatherND DepthToSpace SpaceToDepth""",
    Trait.REDUCES: """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
        ReduceMin ReduceProd ReduceSum ReduceSumSquare""",
    Trait.ALONG_AXIS: "Concat Split Softmax LogSoftmax Hardmax LpNormalization LogCumSumExp",
    Trait.QUANTIZES: _QUANTIZERS,
    Trait.DEQUANTIZES: "DequantizeLinear com.microsoft::DequantizeLinear",
    Trait.QUANTIZED: """ConvInteger MatMulInteger QLinearConv QLinearMatMul com.microsoft::QGemm
        com.microsoft::QAttention com.microsoft::MatMulIntegerToFloat com.microsoft::QLinearAdd
        com.microsoft::QLinearMul com.microsoft::QLinearAveragePool com.microsoft::QLinearConcat
        com.microsoft::QLinearGlobalAveragePool com.microsoft::QLinearLeakyRelu
        com.microsoft::QLinearSigmoid com.microsoft::QLinearSoftmax
        com.microsoft::DynamicQuantizeMatMul com.microsoft::DynamicQuantizeLSTM""",
    Trait.RANDOM: """RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli
        Multinomial""",
    Trait.DISCONTINUOUS: f"""{_COMPARISONS} {_QUANTIZERS} Floor Ceil Round Mod Sign Range OneHot
        NonZero ArgMax ArgMin TopK Hardmax Unique NonMaxSuppression Shrink ThresholdedRelu
        BitCast ai.onnx.ml::Binarizer ai.onnx.ml::Imputer ai.onnx.ml::LabelEncoder
        ai.onnx.ml::OneHotEncoder ai.onnx.ml::TreeEnsemble ai.onnx.ml::TreeEnsembleClassifier
        ai.onnx.ml::TreeEnsembleRegressor""",
    Trait.LAYER: "Conv ConvTranspose Gemm MatMul LSTM GRU RNN",
    Trait.POOL: "AveragePool LpPool MaxPool GlobalAveragePool GlobalLpPool GlobalMaxPool",
    Trait.BOUNDED: """Softmax Hardmax Sigmoid HardSigmoid Tanh Erf Sin Cos Sign Softsign Log
        Attention LpNormalization LayerNormalization RMSNormalization InstanceNormalization
        GroupNormalization""",
}


def _by_operator() -> dict[str, Trait]:
    table: dict[str, Trait] = {}
    for trait, names in _OPERATORS.items():
        for name in names.split():
            table[name] = table.get(name, NO_TRAITS) | trait
    return table


_TRAITS = _by_operator()


def known_traits(operator: str) -> Trait:
    """The traits of `Name` or `domain::Name`, as far as this table has them."""
    return _TRAITS.get(operator, NO_TRAITS)


def operators_with(trait: Trait) -> tuple[str, ...]:
    """The standard operators that have `trait`, or any of several joined by `|`, by name."""
    known = (op for op in _TRAITS if onnx.defs.has(op))  # an older onnx lacks some
    return tuple(sorted(op for op in known if _TRAITS[op] & trait))
