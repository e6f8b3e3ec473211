"""The commands `optimize`, `explain` and `verify`, from Python."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from passwright._analysis.custom_ops import Operator
from passwright._api import folders
from passwright._api.building import build_pipeline, names_in
from passwright._api.folder_job import FolderJob
from passwright._api.job import Job
from passwright._api.options import (
    Feeds,
    FileOptions,
    FilePath,
    FolderVerifyOptions,
    OptimizeOptions,
    PipelineOptions,
    kinds_of,
    only,
)
from passwright._debug.explanation import Finding, explain_pass
from passwright._io import destinations, neighbours
from passwright._io.loading import DATA_FILES, ModelSource, as_model, load, size_on_disk
from passwright._io.saving import input_files, save
from passwright._pipeline.pipeline import Pipeline, plan_of
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import catalog_of
from passwright._run.report import Report
from passwright._runtime.evaluation import Evaluator
from passwright._runtime.samples import Samples
from passwright._support.argument_checks import MODEL_OR_PATH, PATH, Kind, accepts
from passwright._verify.verification import Verification


@accepts(source=PATH, output=PATH, **kinds_of(FileOptions))
def optimize_file(source: FilePath, output: FilePath, **options: Unpack[FileOptions]) -> Report:
    """What `passwright optimize` does. It takes that command's flags as keywords.

    `source` is a model, or a folder that is optimized whole. If the result is invalid or differs,
    nothing is written. If it could not be compared, it is written, and the report says so.
    """
    start, target = time.perf_counter(), neighbours.entry(output)
    plan = plan_of(build_pipeline(**only(PipelineOptions, options)))
    if folders.is_folder(source):
        return FolderJob(plan, Path(source), Path(output), options).run()
    folders.refuse_prompts(options.get("prompts"))
    job = Job(plan, only(OptimizeOptions, options), target)
    model = load(source)
    pipeline_file = options.get("pipeline")
    others = [
        *job.input_files,
        *([pipeline_file] if isinstance(pipeline_file, str | os.PathLike) else []),
    ]
    inputs = {entry for path in others for entry in neighbours.link_chain(path)}
    destinations.for_model(output, inputs | input_files(model, target))
    if (report_file := options.get("report")) is not None:
        destinations.for_report(report_file, inputs | model.graph.meta[DATA_FILES], target)
    size = size_on_disk(model)
    report, _ = job.run(model)
    written = save(model, target, external_data=options.get("external_data"))
    report.before.bytes, report.after.bytes = size, sum(path.stat().st_size for path in written)
    report.seconds = time.perf_counter() - start
    job.write_report(report)
    return report


@accepts(model=MODEL_OR_PATH, pass_name=Kind("a name", str), **kinds_of(PipelineOptions))
def explain(
    model: ModelSource, pass_name: str, *, samples: Feeds = (), **choices: Unpack[PipelineOptions]
) -> list[Finding]:
    """Run the pipeline up to a pass: where its rules fired, and then their nearest misses."""
    given, registry = choices.get("pipeline"), choices.get("registry") or default_registry()
    if not (isinstance(given, Pipeline) and pass_name in given):
        pass_name = registry[pass_name].name
    # A pass that is there already keeps its place, which naming it would change.
    pipeline = build_pipeline(**choices) if not choices.get("settings") else None
    if pipeline is None or pass_name not in pipeline:
        added = [] if isinstance(given, Pipeline) and pass_name in given else [pass_name]
        choices["add"] = [*names_in(choices.get("add", ())), *added]
        pipeline = build_pipeline(**choices)
    plan = plan_of(pipeline)
    return explain_pass(
        as_model(model), plan, pass_name, Evaluator(Samples(samples), plan.backend(None))
    )


@accepts(first=MODEL_OR_PATH, second=MODEL_OR_PATH, **kinds_of(FolderVerifyOptions))
def verify(
    first: ModelSource,
    second: ModelSource,
    *,
    operators: Iterable[Operator] = (),
    **options: Unpack[FolderVerifyOptions],
) -> Verification:
    """Compare two models' interfaces, and then their outputs; or the loops of two folders.

    The first runs in onnxruntime, and the second in `runtime`. Custom operators run as their
    reference bodies: those of installed packs, and `operators`.
    """
    from passwright._api.verifying import judge_of, with_runtime_fault  # loaded on demand

    catalog = catalog_of(default_registry())
    backend = catalog.backend(options.get("runtime"), options.get("runtime_options"))
    if folders.is_folder(first):
        return folders.verify_folders(first, second, catalog, backend, options)
    folders.refuse_prompts(options.get("prompts"))
    original, other = as_model(first), as_model(second)
    samples = Samples(options.get("feeds", ())) + Samples(options.get("samples", ()))
    judge = judge_of(original, [*catalog.operators(), *operators], samples, backend, options)
    try:
        judge.reference.aim_at(other)
        return with_runtime_fault(judge, other, judge.verdict(other))
    finally:
        judge.reference.close()
