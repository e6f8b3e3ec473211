"""The commands `optimize`, `explain` and `verify`, from Python."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from passwright._analysis.custom_ops import Operator
from passwright._api.choices import build_pipeline, names_in
from passwright._api.job import FilePath, Job
from passwright._api.keywords import CHOOSING, COMPARING, RUNNING
from passwright._debug.explanation import Finding, explain_pass
from passwright._io.loading import DATA_FILES, ModelSource, as_model, load
from passwright._io.saving import save
from passwright._pipeline.pipeline import Pipeline
from passwright._pipeline.report import Report
from passwright._plugins.loader import default_registry
from passwright._support.argument_checks import MODEL_OR_PATH, PATH, accepts, instance_of
from passwright._support.errors import UsageError
from passwright._verify.baseline import Baseline
from passwright._verify.feeds import FeedSource
from passwright._verify.verification import Verification


@accepts(source=PATH, output=PATH, **CHOOSING, **RUNNING)
def optimize_file(source: FilePath, output: FilePath, **keywords: Any) -> Report:
    """What `passwright optimize` does. It takes that command's flags as keywords.

    If the result differs, nothing is written. If it could not be checked, it is written, and the
    report says so.
    """
    start, job, target = time.perf_counter(), Job.take_from(keywords), Path(output)
    pipeline = build_pipeline(**keywords)
    model = load(source)
    inputs = {Path(source).resolve(), *model.graph.meta[DATA_FILES]}
    for path in [target, *([Path(job.report)] if job.report else [])]:
        if path.is_dir() or not path.absolute().parent.is_dir():
            cause = "it is a directory" if path.is_dir() else "its folder does not exist"
            raise UsageError(f"cannot write {path}: {cause}")
    if job.report and Path(job.report).resolve() in {*inputs, target.resolve()}:
        raise UsageError(f"the report {job.report} would overwrite a model")
    size = sum(path.stat().st_size for path in inputs)
    report, _ = job.run(model, pipeline, target)
    written = save(model, target)
    report.before.bytes, report.after.bytes = size, sum(path.stat().st_size for path in written)
    report.seconds = time.perf_counter() - start
    job.write_report(report)
    return report


@accepts(model=MODEL_OR_PATH, pass_name=instance_of("a name", str), **CHOOSING)
def explain(model: ModelSource, pass_name: str, **choices: Any) -> list[Finding]:
    """Run the pipeline up to a pass: where its rules fired, and then their nearest misses."""
    given, registry = choices.get("pipeline"), choices.get("registry") or default_registry()
    if not (isinstance(given, Pipeline) and pass_name in given):
        pass_name = registry[pass_name].name
        choices["add"] = [*names_in(choices.get("add", ())), pass_name]
    pipeline = build_pipeline(**choices)
    return explain_pass(as_model(model), pipeline, pass_name)


@accepts(first=MODEL_OR_PATH, second=MODEL_OR_PATH, **COMPARING)
def verify(
    first: ModelSource,
    second: ModelSource,
    *,
    feeds: Iterable[FeedSource] = (),
    dims: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    operators: Iterable[Operator] = (),
) -> Verification:
    """Compare two models' interfaces, and then their outputs in onnxruntime.

    Custom operators run as their reference bodies: those of installed packs, and `operators`.
    """
    models = as_model(first), as_model(second)
    installed = [operator for pack in default_registry().packs for operator in pack.operators]
    baseline = Baseline(models[0], [*installed, *operators], feeds, dims, rtol, atol, seed)
    return baseline.judge(models[1])
