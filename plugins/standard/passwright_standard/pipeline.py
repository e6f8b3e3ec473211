"""Every pass of the pack, the order of the default pipeline, and the targets."""

from collections.abc import Mapping

from passwright import Pass, Target
from passwright_standard import portability
from passwright_standard.cleanup import (
    ambiguous_sizes,
    common_subexpressions,
    control_flow,
    dead_code,
    inlining,
    noops,
    sequences,
    stored_shapes,
)
from passwright_standard.devices.compilation import CompilePartitions
from passwright_standard.devices.partition import Partition
from passwright_standard.devices.select_kernels import SelectKernels
from passwright_standard.embed_bodies import EmbedOperatorBodies
from passwright_standard.float16.conversion import ConvertToFloat16
from passwright_standard.float16.to_float32 import ConvertToFloat32
from passwright_standard.folding import (
    arithmetic,
    constants,
    layer_weights,
    normalization_weights,
    scales,
    shape_ops,
)
from passwright_standard.fusion import activations, matmul, normalization, pixel_shuffle, residuals
from passwright_standard.interface import cutting, freezing, keeping, pinning, renaming
from passwright_standard.interface.dynamic.make_dynamic import MakeDynamic
from passwright_standard.layout import broadcasting, padding, reshapes, slicing, transposes
from passwright_standard.layout.move_slices.last_position import KeepLastPosition
from passwright_standard.layout.move_slices.move_slices import MoveSlices
from passwright_standard.layout.move_transposes.move_transposes import MoveTransposes
from passwright_standard.legalize.legalization import CheckLegality, Legalize
from passwright_standard.opset.choice import ChooseOpset
from passwright_standard.opset.conversion import ConvertOpset
from passwright_standard.opset.ir_version import LowerIrVersion
from passwright_standard.skip_padding.passes import SkipPadding, SkipUnreadPadding
from passwright_standard.transformers import (
    attention,
    elementwise,
    expansion,
    nonempty,
    rotary,
    to_onnx,
)

# The default pipeline. It runs in this order, except where a pass has `after` or `before`.
DEFAULT: list[type[Pass]] = [
    # Stage "simplify"
    dead_code.ExtractConstantToInitializer,
    inlining.InlineFunctions,
    dead_code.EliminateDeadend,
    inlining.RemoveUnusedFunctions,
    ambiguous_sizes.DisambiguateSizes,
    noops.EliminateConsecutiveIdempotentOps,
    broadcasting.EliminateExpandBeforeBroadcast,
    dead_code.EliminateIdentity,
    control_flow.EliminateIfWithConstCond,
    noops.EliminateNopCast,
    noops.EliminateNopConcat,
    noops.EliminateNopDropout,
    noops.EliminateNopExpand,
    noops.EliminateNopFlatten,
    noops.EliminateNopPad,
    noops.EliminateNopReshape,
    noops.EliminateNopResize,
    noops.EliminateNopSlice,
    noops.EliminateNopSplit,
    noops.EliminateNopTranspose,
    noops.EliminateNopWithUnit,
    matmul.EliminateReshapeAroundGemm,
    sequences.EliminateSequences,
    shape_ops.EliminateShapeOp,
    constants.FoldConstants,
    layer_weights.FuseAddBiasIntoConv,
    layer_weights.FuseAffineBeforeConv,
    normalization_weights.FuseAffineIntoNormalization,
    layer_weights.FuseBnIntoConv,
    shape_ops.FuseConcatIntoReshape,
    activations.FuseConsecutiveClips,
    slicing.FuseConsecutiveConcats,
    reshapes.FuseConsecutiveReduceUnsqueeze,
    reshapes.FuseConsecutiveReshapes,
    slicing.FuseConsecutiveSlices,
    reshapes.FuseConsecutiveSqueezes,
    transposes.FuseConsecutiveTransposes,
    pixel_shuffle.FuseDepthToSpace,
    activations.FuseGelu,
    activations.FuseHardSigmoid,
    normalization.FuseLayerNormalization,
    layer_weights.FuseMulIntoConv,
    padding.FusePadIntoConv,
    padding.FusePadIntoPool,
    matmul.ReplaceEinsumWithMatmul,
    arithmetic.RewriteWhere,
    arithmetic.SimplifyArithmetic,
    control_flow.EliminateFailingBranch,
    shape_ops.ReuseSizes,
    common_subexpressions.EliminateDuplicateInitializer,
    common_subexpressions.EliminateCommonSubexpression,
    MoveTransposes,
    MoveSlices,
    # Stage "fuse"
    activations.FuseConsecutiveLogSoftmax,
    activations.FuseLeakyRelu,
    matmul.FuseMatmulAddBiasIntoGemm,
    activations.FuseSoftmax,
    matmul.FuseTransposeIntoGemm,
    scales.MoveScalesToWeights,
    slicing.FuseSlicesIntoSplit,
    # Stage "lower"
    expansion.RestoreIntermediates,
    # Stage "finish"
    dead_code.EliminateUnusedInitializer,
    dead_code.RemoveUnusedOpsets,
    freezing.SuggestFreezing,
    stored_shapes.InferShapes,
]

# What `--opset` turns on.
OPSET: list[type[Pass]] = [
    ConvertOpset,
    nonempty.AssumeNonempty,
    normalization.FuseRmsNormalization,
    attention.RecognizeAttention,
    rotary.RecognizeRotaryEmbedding,
    to_onnx.FuseAttention,
    to_onnx.FuseRotaryEmbedding,
    LowerIrVersion,
]

# What runs only when a flag, another pack's target or the user names it.
OPTIONAL: list[type[Pass]] = [
    cutting.CutGraph,
    keeping.KeepValues,
    freezing.FreezeInitializers,
    pinning.PinShapes,
    ChooseOpset,
    MakeDynamic,
    KeepLastPosition,
    renaming.RenameValues,
    ConvertToFloat32,
    noops.EliminateNopMonotoneArgmax,
    reshapes.FuseConsecutiveUnsqueezes,
    activations.FuseSwish,
    matmul.FuseQkv,
    elementwise.RecognizeGelu,
    elementwise.RecognizeLayerNormalization,
    elementwise.RecognizeRmsNormalization,
    SkipPadding,
    SkipUnreadPadding,
    residuals.SumResiduals,
    Legalize,
    ConvertToFloat16,
    SelectKernels,
    CheckLegality,
    Partition,
    CompilePartitions,
    EmbedOperatorBodies,
]

PASSES = [*DEFAULT, *OPSET, *OPTIONAL]


def targets(names: Mapping[type[Pass], str]) -> list[Target]:
    """The pack's targets, given the name under which each pass is registered."""
    return [
        Target(
            "default",
            "Every portable pass that pays",
            add=[names[each] for each in DEFAULT],
            settings={"inline_functions.may_grow": False},
            portability=portability.CONDITIONS,
        ),
        Target(
            "opset",
            "What --opset turns on: the conversion, and the fusions that a newer opset allows",
            add=[names[each] for each in OPSET],
        ),
    ]
