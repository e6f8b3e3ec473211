"""Passwright: a plugin-based pass framework for ONNX models, and the optimizer built on it.

This module, `passwright.testing` and `passwright.compat` are the whole public surface.
"""

from onnx_ir import Value

from passwright._analysis.custom_ops import Operator, operator
from passwright._analysis.state import State
from passwright._api.building import build_pipeline
from passwright._api.commands import explain, optimize_file, verify
from passwright._api.inspection import bench, diff, inspect
from passwright._api.onnxscript_compat import (
    basic_constant_propagation,
    fold_constants,
    fold_constants_ir,
    inline,
    remove_unused_functions,
    remove_unused_nodes,
)
from passwright._api.optimizer import optimize, optimize_ir
from passwright._api.verification_error import VerificationError
from passwright._debug.bisection import Blame
from passwright._debug.explanation import Finding
from passwright._device_ops.declaration import kernel
from passwright._device_ops.groups import QDQ, group
from passwright._device_ops.layouts import NHWC, Blocked
from passwright._device_ops.signature import Attrs
from passwright._folding.evaluation import FOLDED_FROM_KEY
from passwright._io.loading import load
from passwright._io.saving import save
from passwright._io.side_files import SideFile
from passwright._ir.axes import Axes
from passwright._ir.const import Const
from passwright._ir.traits import Trait, operators_with
from passwright._ir.walk import describe
from passwright._passes.base import Pass
from passwright._passes.context import Context, analysis
from passwright._passes.decoding import Decoding, Divergence
from passwright._passes.instrument import Instrument
from passwright._passes.node_passes import PredicatePass, RulePass
from passwright._passes.registrar import PassRegistrar
from passwright._passes.results import PassResult, applied_passes
from passwright._pipeline.pipeline import Pipeline
from passwright._plugins.catalog import Pack
from passwright._plugins.hooks import hookimpl
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import PassRegistry
from passwright._rewrite.builder import Builder
from passwright._rewrite.editing import Edit
from passwright._rewrite.heads import can_merge_heads, merge_heads, repeat_heads, split_heads
from passwright._rewrite.node_axes import axes_of
from passwright._rewrite.queries import (
    assume,
    attr,
    axis,
    bounds,
    const,
    differing_axes,
    dtype,
    fact,
    group_of,
    inputs,
    is_scalar,
    need,
    rank,
    rounding_matters,
    shape,
    static_size,
    traits,
)
from passwright._rewrite.rules import Rule, rule
from passwright._run.report import Report
from passwright._runtime.onnx_runtime import OnnxRuntime
from passwright._runtime.runtime import (
    Feed,
    LoadedModel,
    LoadOptions,
    Runtime,
    RuntimeFailure,
    Unavailable,
)
from passwright._runtime.session import Session
from passwright._shapes.dims import Dim, at_least, estimate
from passwright._shapes.facts import Fact
from passwright._support.errors import ModelError, Refusal, UsageError, some_of, suggest
from passwright._targets.combination import CombinedTarget
from passwright._targets.target import Target
from passwright._tools.timing import paired_times
from passwright._verify.deviation import Deviation
from passwright._verify.error_measure import ErrorMeasure
from passwright._verify.folders import Folder, Generated, Generation
from passwright._verify.verification import Verification

__version__ = "0.3.0"

__all__ = [
    "FOLDED_FROM_KEY",
    "NHWC",
    "QDQ",
    "Attrs",
    "Axes",
    "Blame",
    "Blocked",
    "Builder",
    "CombinedTarget",
    "Const",
    "Context",
    "Decoding",
    "Deviation",
    "Dim",
    "Divergence",
    "Edit",
    "ErrorMeasure",
    "Fact",
    "Feed",
    "Finding",
    "Folder",
    "Generated",
    "Generation",
    "Instrument",
    "LoadOptions",
    "LoadedModel",
    "ModelError",
    "OnnxRuntime",
    "Operator",
    "Pack",
    "Pass",
    "PassRegistrar",
    "PassRegistry",
    "PassResult",
    "Pipeline",
    "PredicatePass",
    "Refusal",
    "Report",
    "Rule",
    "RulePass",
    "Runtime",
    "RuntimeFailure",
    "Session",
    "SideFile",
    "State",
    "Target",
    "Trait",
    "Unavailable",
    "UsageError",
    "Value",
    "Verification",
    "VerificationError",
    "analysis",
    "applied_passes",
    "assume",
    "at_least",
    "attr",
    "axes_of",
    "axis",
    "basic_constant_propagation",
    "bench",
    "bounds",
    "build_pipeline",
    "can_merge_heads",
    "const",
    "default_registry",
    "describe",
    "diff",
    "differing_axes",
    "dtype",
    "estimate",
    "explain",
    "fact",
    "fold_constants",
    "fold_constants_ir",
    "group",
    "group_of",
    "hookimpl",
    "inline",
    "inputs",
    "inspect",
    "is_scalar",
    "kernel",
    "load",
    "merge_heads",
    "need",
    "operator",
    "operators_with",
    "optimize",
    "optimize_file",
    "optimize_ir",
    "paired_times",
    "rank",
    "remove_unused_functions",
    "remove_unused_nodes",
    "repeat_heads",
    "rounding_matters",
    "rule",
    "save",
    "shape",
    "some_of",
    "split_heads",
    "static_size",
    "suggest",
    "traits",
    "verify",
]
