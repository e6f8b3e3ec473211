"""Shape rules for the operators of `ai.onnx.ml` that ONNX's own inference leaves out."""

from __future__ import annotations

import onnx_ir as ir

from passwright._shapes import dims
from passwright._shapes.dims import Dim
from passwright._shapes.rule_context import PartialFact, RuleContext, RuleTable, Undetermined

FLOAT = ir.DataType.FLOAT
RULES = RuleTable()


def _rows(context: RuleContext) -> Dim:
    """Runtimes take a vector for one row, or for many, so only a matrix is certain."""
    if len(context.shape()) != 2:
        raise Undetermined
    return context.shape()[0]


@RULES.infers("ai.onnx.ml::Scaler ai.onnx.ml::Normalizer")
def _rescaled(context: RuleContext) -> PartialFact:
    return PartialFact(FLOAT, context.fact().shape)


@RULES.infers("ai.onnx.ml::Imputer ai.onnx.ml::Binarizer")
def _same(context: RuleContext) -> PartialFact:
    return PartialFact(context.dtype, context.fact().shape)


@RULES.infers("ai.onnx.ml::LinearRegressor")
def _linear_regressor(context: RuleContext) -> PartialFact:
    return PartialFact(FLOAT, [_rows(context), context.attr("targets")])


@RULES.infers("ai.onnx.ml::SVMRegressor")
def _svm_regressor(context: RuleContext) -> PartialFact:
    return PartialFact(FLOAT, [_rows(context), 1])


@RULES.infers("ai.onnx.ml::FeatureVectorizer")
def _feature_vectorizer(context: RuleContext) -> PartialFact:
    widths = context.attr("inputdimensions")
    return PartialFact(FLOAT, [_rows(context), sum(widths) if widths else None])


@RULES.infers("ai.onnx.ml::ArrayFeatureExtractor")
def _array_feature_extractor(context: RuleContext) -> PartialFact:
    # onnxruntime gives a vector's features as one row, where ONNX's inference says a vector.
    shape, count = context.shape(), dims.product(context.shape(1))
    return PartialFact(context.dtype, [*shape[:-1], count] if len(shape) > 1 else None)
