"""`optimize`, with the signature of `onnxscript.optimizer`'s."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, Unpack

import onnx
import onnx_ir as ir

from passwright._api.building import build_pipeline
from passwright._api.job import Job
from passwright._api.options import OptimizeOptions, PipelineOptions, kinds_of, only
from passwright._api.verification_error import VerificationError
from passwright._io import destinations, protos
from passwright._pipeline.pipeline import Pipeline, plan_of
from passwright._support.argument_checks import COUNT, FLAG, IR_MODEL, MODEL, Kind, accepts

_Model = TypeVar("_Model", ir.Model, onnx.ModelProto)
ShouldFold = Callable[[ir.Node], bool | None]
FOLDING = {
    "onnx_shape_inference": FLAG,
    "input_size_limit": COUNT,
    "output_size_limit": COUNT,
    "should_fold": Kind("a function of a node", (Callable,)),
}
_KEYWORDS = {
    "num_iterations": COUNT._replace(words="a whole number from 0 (name passes with passes=)"),
    "stop_if_no_change": FLAG,
    "inline": FLAG,
    **FOLDING,
    **kinds_of(OptimizeOptions),
}


@accepts(model=MODEL._replace(words=f"{MODEL.words} (for files, use optimize_file)"), **_KEYWORDS)
def optimize(
    model: _Model,
    num_iterations: int | None = None,
    *,
    onnx_shape_inference: bool | None = None,
    stop_if_no_change: bool = True,
    input_size_limit: int | None = None,
    output_size_limit: int | None = None,
    should_fold: ShouldFold | None = None,
    inline: bool | None = None,
    **options: Unpack[OptimizeOptions],
) -> _Model:
    """Optimize an `ir.Model` in place, or return a new `ModelProto`.

    By default the pipeline runs to a fixed point, and folds and inlines wherever the file does not
    grow. It also takes the keywords of `build_pipeline`; `verify` with those of that function;
    and `check_each`, `instruments`, `dump_dir`, `graph_attrs` and `report`.
    """
    pipeline = build_pipeline(**only(PipelineOptions, options))
    if num_iterations is not None:
        pipeline.steps, pipeline.early_stop = num_iterations, stop_if_no_change
    limits = folding_limits(input_size_limit, output_size_limit, should_fold)
    pipeline = adjusted(pipeline, limits, inline=inline, annotate=onnx_shape_inference)
    job = Job(plan_of(pipeline), options)
    if (report_file := options.get("report")) is not None:
        destinations.for_report(report_file)
    working = model if isinstance(model, ir.Model) else protos.from_proto(model)
    report, verification = job.run(working)
    job.write_report(report)
    if verification is not None and not verification:
        raise VerificationError(verification)
    return model if isinstance(model, ir.Model) else protos.to_proto(working)


def folding_limits(
    inputs: int | None, outputs: int | None, choice: ShouldFold | None
) -> dict[str, Any]:
    given = {"input_size_limit": inputs, "output_size_limit": outputs, "should_fold": choice}
    return {f"fold_constants.{key}": v for key, v in given.items() if v is not None}


def adjusted(
    pipeline: Pipeline, settings: Mapping[str, Any], *, inline: bool | None, annotate: bool | None
) -> Pipeline:
    wishes = {"inline_functions.may_grow": inline, "infer_shapes.everywhere": annotate}
    settings = {**settings, **{key: True for key, wish in wishes.items() if wish}}
    return build_pipeline(
        pipeline=pipeline,
        skip=[key.partition(".")[0] for key, wish in wishes.items() if wish is False],
        settings={key: v for key, v in settings.items() if key.partition(".")[0] in pipeline},
    )


@accepts(model=IR_MODEL, **_KEYWORDS)
def optimize_ir(model: ir.Model, num_iterations: int | None = None, **keywords: Any) -> None:
    """`optimize`, in place."""
    optimize(model, num_iterations, **keywords)
