"""The pack's two passes: one checks the request early, and the other does the work late.

Every run of Passwright imports this module, so it imports the rest only when a pass runs.
"""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import onnx_ir as ir

from passwright import CombinedTarget, Context, Pass, UsageError

if TYPE_CHECKING:
    from passwright_quantize.plans import QuantizationPlan
    from passwright_quantize.search import Goal

Metric = Callable[[Mapping[str, Any], Mapping[str, Any]], float]

_INTERFACE_PASSES = [
    "convert_opset",
    "convert_to_float32",
    "cut_graph",
    "freeze_initializers",
    "make_dynamic",
    "pin_shapes",
    "rename_values",
]
_REQUEST = "quantize.request"  # the graph attribute that takes it from one pass to the other
_DEFAULT_ERROR = 0.02
_DEFAULT_KL = {8: 0.005, 4: 0.25}
_OPSET = 13  # the first with a scale for each channel
_WIDE_OPSET = 21  # the first with 16-bit levels


class Settings(
    Pass,
    name="quantize.settings",
    stage="prepare",
    after=_INTERFACE_PASSES,
    before=["ort.raise_opset", "choose_opset", "assume_nonempty"],
    brings=["choose_opset"],
):
    """Take the settings of a quantization, and check its samples or its plan before any work."""

    bits: Annotated[Literal[4, 8], "the width of the weights"] = 8
    max_error: Annotated[
        float | None, "the relative L2 error allowed in each output; 0.02 if not given"
    ] = None
    max_kl: Annotated[
        float | None,
        "for a folder that generates text, the mean KL divergence allowed for the next token; "
        "0.005 for int8 and 0.25 for int4 if not given",
    ] = None
    keep_float: Annotated[
        list[str], "nodes, results or operators to leave float; * is a wildcard"
    ] = []
    qdq: Annotated[bool, "write only standard operators, with Q/DQ"] = False
    timed: Annotated[bool, "time recipes on this machine, and do not estimate them"] = True
    feedback: Annotated[bool, "let int4 round with error feedback"] = True
    all_blocks: Annotated[bool, "let int4 use blocks of 8 bits, and of over 32 weights"] = True
    metric: Annotated[Metric | None, "the error of one sample, from float and new outputs"] = None
    plan: Annotated[str | Path | None, "the JSON report of an earlier run, to replay"] = None

    def passes_to_skip(self, target: CombinedTarget) -> list[str]:
        """A model in standard Q/DQ does without ONNX Runtime's own operators."""
        from passwright_quantize import plans

        is_qdq = self.qdq or not target.is_onnxruntime
        if self.plan is not None:
            is_qdq = any(each.scheme.qdq for each in plans.read_plans(Path(self.plan)).values())
        return target.inherited_passes("ort") if is_qdq else []

    def run(self, model: ir.Model, context: Context) -> int:
        from passwright_quantize import plans, samples

        request: Goal | QuantizationPlan
        flag, budget = self._budget(context)
        if self.plan is None:
            if not context.decoding:
                samples.check_samples(model, context)
            request = self._goal(context, budget)
        else:
            found, name = (
                plans.read_plans(Path(self.plan)),
                context.decoding and context.decoding.name,
            )
            if name not in found:
                wanted = f"{name} in a folder" if name else "a single model"
                raise UsageError(f"{self.plan}: the report has no plan for {wanted}")
            request = found[name]
            self._check_replay(request, context)
            if budget is not None and budget < request.max_error:
                raise UsageError(f"the plan is for {flag} {request.max_error:g}, not {budget:g}")
        context.graph_attrs[_REQUEST] = request
        is_wide = any(name.endswith("16") for name in context.target.quantized)
        opset = _WIDE_OPSET if is_wide else _OPSET
        context.graph_attrs["lowest_opset"] = max(context.graph_attrs.get("lowest_opset", 0), opset)
        return 0

    def _budget(self, context: Context) -> tuple[str, float | None]:
        """The flag that applies to this model, and what the user has given it."""
        if context.decoding:
            if self.max_error is not None or self.metric is not None:
                raise UsageError("the budget of a folder that generates text is --max-kl")
            if self.max_kl is not None and not 0 < self.max_kl < math.inf:
                raise UsageError(f"--max-kl is a number above 0, such as 0.01, not {self.max_kl:g}")
            return "--max-kl", self.max_kl
        if self.max_kl is not None:
            raise UsageError(
                "--max-kl needs the whole exported folder of a model that generates text; "
                "for any other model, give --max-error"
            )
        limit = 1 if self.metric is None else math.inf
        if self.max_error is not None and not 0 < self.max_error < limit:
            raise UsageError(
                f"--max-error is a share between 0 and 1, such as 0.05, not {self.max_error:g}"
            )
        return "--max-error", self.max_error

    def _check_replay(self, plan: "QuantizationPlan", context: Context) -> None:
        """A plan is carried out as it is, so no other setting may ask for something else."""
        if plan.bits != self.bits:
            raise UsageError(f"the plan is for the target int{plan.bits}")
        if not plan.scheme.qdq and (self.qdq or not context.target.is_onnxruntime):
            raise UsageError("the plan has ONNX Runtime's operators, and not standard Q/DQ")
        if new := [name for name in self.keep_float if name not in plan.keep_float]:
            raise UsageError(f"the plan was made without --keep-float {new[0]}")

    def _goal(self, context: Context, budget: float | None) -> "Goal":
        from passwright_quantize.keeping import Keeper
        from passwright_quantize.recipes import Scheme
        from passwright_quantize.search import Goal

        budget = budget or (_DEFAULT_KL[self.bits] if context.decoding else _DEFAULT_ERROR)
        qdq = self.qdq or not context.target.is_onnxruntime
        if qdq and self.bits == 4:
            raise UsageError("int4 writes MatMulNBits, which only ONNX Runtime has; use int8")
        is_signed = bool(context.target.quantized) and "uint8" not in context.target.quantized
        # Only the other runtime that Q/DQ is for can tell its time. A device may be simulated.
        is_timed = self.timed and not (
            qdq and (context.target.is_onnxruntime or context.target.is_device)
        )
        is_timed &= not (context.target.is_onnxruntime and context.target.runtimes)  # so may a GPU
        scheme = Scheme(self.bits, qdq, is_signed, self.feedback, self.all_blocks)
        return Goal(scheme, budget, self.metric, Keeper(self.keep_float, context), is_timed)


class QuantizeLayers(
    Pass,
    name="quantize.layers",
    stage="lower",
    needs=["quantize.settings"],
    # It sees the model as the runtime will get it, but a device's kernels take in what it writes.
    after=["*"],
    before=["select_kernels", "convert_to_float16"],
    kind="replace",
    improves="both",
):
    """Quantize products, convolutions and embedding tables, each by the recipe that suits it."""

    def run(self, model: ir.Model, context: Context) -> int:
        from passwright_quantize.quantizing import quantize

        if model.opset_imports.get("", _OPSET) < _OPSET:
            raise UsageError(f"quantizing needs opset {_OPSET} or later")
        return quantize(model, context, context.graph_attrs.pop(_REQUEST))
