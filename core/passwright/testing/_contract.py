"""What every pass owes: a valid, equal and stable result, and an honest count."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import onnx_ir as ir

from passwright._api.job import Job
from passwright._debug.bisection import shapes_interface
from passwright._io import protos, text
from passwright._io.checking import problem_with
from passwright._io.loading import ModelSource, as_model
from passwright._passes.base import info_of
from passwright._pipeline.execution import execute_and_report
from passwright._pipeline.pipeline import Pipeline, plan_of
from passwright._run.journal import Journal
from passwright._runtime.evaluation import Evaluator
from passwright._runtime.samples import FeedSource, Samples


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def check_pass(
    passes: Any,
    model: ModelSource,
    *,
    feeds: Iterable[FeedSource] = (),
    dims: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    graph_attrs: Mapping[str, Any] | None = None,
    samples: Iterable[FeedSource] = (),
    runtime: str | None = None,
) -> ir.Model:
    """Run a pipeline, a pass, or a list of passes on a copy of a model, and return the result.

    It must be valid, keep the interface and the outputs, and stay as it is in a second run; and
    changes must be reported if and only if there were any. The model may also be ONNX text.
    """
    if not isinstance(passes, Pipeline):
        passes = Pipeline(passes if isinstance(passes, list | tuple) else [passes])
    is_text = isinstance(model, str) and "=>" in model
    original = as_model(text.parse(str(model), "onnxtxt") if is_text else model)
    require(problem_with(original) is None, f"the input is invalid: {problem_with(original)}")
    result = original.clone()
    result.graph.meta.update(graph_attrs or {})
    given = {
        "feeds": feeds,
        "samples": samples,
        "dims": dims,
        "rtol": rtol,
        "atol": atol,
        "runtime": runtime,
    }
    options: Any = {name: value for name, value in given.items() if value is not None}
    plan = plan_of(passes)
    job = Job(plan, options | {"verify": True, "check_each": True})
    try:
        report, verification = job.run(result)
    except ir.passes.PassError as error:
        raise AssertionError(str(error)) from error
    require(verification, f"outputs were not compared: {getattr(verification, 'reason', '')}")
    after = _bytes(result)
    changed = after != _bytes(original)
    require(report.changes or not changed, "the model changed, but no change was reported")
    require(changed or not report.changes, "changes were reported, but the model is the same")
    again = result.clone()
    repeat = plan.with_stages(
        {s: [p for p in ps if not shapes_interface(info_of(p))] for s, ps in plan.stages.items()}
    )
    second = execute_and_report(repeat, again, Journal(), Evaluator(Samples(samples)))
    firing = [row["name"] for row in second.passes if row["changes"]]
    require(_bytes(again) == after, f"a second run changes the model: {', '.join(firing)}")
    return result


def _bytes(model: ir.Model) -> bytes:
    return protos.to_proto(model).SerializeToString()
