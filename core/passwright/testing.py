"""Checks for pack authors: the ones that the standard passes get. They need onnxruntime."""

from __future__ import annotations

import dataclasses
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passwright._api.choices import build_pipeline
from passwright._api.job import Job
from passwright._cli.arguments import parse_setting, parse_sizes
from passwright._model import protos, text, walk
from passwright._model.editor import Editor
from passwright._pipeline.checking import problem_with
from passwright._pipeline.pipeline import Pipeline
from passwright._verify.blame import reshapes_interface
from passwright._verify.explanation import explain_pass
from passwright._verify.verification import FeedSource, ModelSource, as_model

__all__ = ["GoldenCase", "check_pass", "golden_cases"]


def _require(condition: object, message: str) -> None:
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
) -> ir.Model:
    """Run a pipeline, a pass, or a list of passes on a copy of a model, and return the result.

    It must be valid, keep the interface and the outputs, and stay as it is in a second run; and
    changes must be reported if and only if there were any. The model may also be ONNX text.
    """
    if not isinstance(passes, Pipeline):
        passes = Pipeline(passes if isinstance(passes, list | tuple) else [passes])
    is_text = isinstance(model, str) and "=>" in model
    original = as_model(text.parse(str(model), "onnxtxt") if is_text else model)
    _require(problem_with(original) is None, f"the input is invalid: {problem_with(original)}")
    result = original.clone()
    result.graph.meta.update(graph_attrs or {})
    job = Job(verify=True, feeds=feeds, dims=dims, rtol=rtol, atol=atol, check_each=True)
    try:
        report, verification = job.run(result, passes)
    except ir.passes.PassError as error:
        raise AssertionError(str(error)) from error
    _require(verification, f"outputs were not compared: {getattr(verification, 'reason', '')}")
    after = _bytes(result)
    changed = after != _bytes(original)
    _require(report.changes or not changed, "the model changed, but no change was reported")
    _require(changed or not report.changes, "changes were reported, but the model is the same")
    again = result.clone()
    repeat = passes._with(
        {s: [p for p in ps if not reshapes_interface(p)] for s, ps in passes._stages.items()}
    )
    firing = [row["name"] for row in repeat.run(again).passes if row["changes"]]
    _require(_bytes(again) == after, f"a second run changes the model: {', '.join(firing)}")
    return result


def _bytes(model: ir.Model) -> bytes:
    return protos.to_proto(model).SerializeToString()


@dataclasses.dataclass(frozen=True)
class GoldenCase:
    """A model in ONNX text, the passes to run, and the expected body or the reason for refusing."""

    name: str
    text: str = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self.name

    def _directive(self, key: str) -> list[str]:
        return [each.strip() for each in re.findall(rf"^# {key}:(.*)$", self.text, re.MULTILINE)]

    def check(self, **choices: Any) -> None:
        """Raises `AssertionError` if the case fails. It takes the keywords of `build_pipeline`."""
        source, *expected = re.split(r"^# expect:.*$", self.text, flags=re.MULTILINE)
        refusals = self._directive("refuses")
        _require(bool(expected) != bool(refusals), "a case needs '# expect:' or '# refuses:'")
        settings = dict(
            parse_setting(s) for line in self._directive("set") for s in shlex.split(line)
        )
        pipeline = build_pipeline(
            passes=",".join(self._directive("run")), settings=settings, **choices
        )
        model = as_model(text.parse(source, "onnxtxt"))
        sizes = dict(pair for line in self._directive("dims") for pair in parse_sizes(line))
        result = check_pass(pipeline, model, dims=sizes)
        wanted = as_model(_with_body(source, expected[0])) if expected else model
        listings = _listing(wanted), _listing(result)
        _require(listings[0] == listings[1], "expected:\n{}\ngot:\n{}".format(*listings))
        reasons = [
            finding.reason
            for each in (pipeline if refusals else ())
            for finding in explain_pass(model, pipeline, each.name)
            if finding.reason
        ]
        for refusal in refusals:
            _require(any(refusal in r for r in reasons), f"{refusal!r} is not among {reasons}")


def golden_cases(path: str | os.PathLike[str]) -> list[GoldenCase]:
    """The cases in a file, or in all `.onnxtxt` files under a folder. Each starts at `# run:`."""
    files = sorted(Path(path).rglob("*.onnxtxt")) if Path(path).is_dir() else [Path(path)]
    cases = []
    for file in files:
        whole = file.read_text(encoding="utf-8-sig")
        starts = [match.start() for match in re.finditer(r"^# run:", whole, re.MULTILINE)]
        _require(starts, f"{file} has no '# run:' line")
        for start, end in zip(starts, [*starts[1:], None]):
            line = whole.count("\n", 0, start) + 1
            cases.append(GoldenCase(f"{file.name}:{line}", whole[start:end]))
    _require(cases, f"there are no golden files in {path}")
    return cases


def _with_body(source: str, body: str) -> onnx.ModelProto:
    """The source's interface and constants around `<more constants> { nodes }`."""
    model = text.parse(source, "onnxtxt")
    if "=>" in body.partition("{")[0]:
        return text.parse(body, "onnxtxt")
    graph = text.parse(
        f'<ir_version: 10, opset_import: ["" : 1]> g () => () {body}', "onnxtxt"
    ).graph
    redefined = {t.name for t in graph.initializer} | {
        o for node in graph.node for o in node.output
    }
    graph.initializer.extend(t for t in model.graph.initializer if t.name not in redefined)
    graph.input.extend(model.graph.input)
    graph.output.extend(model.graph.output)
    model.graph.CopyFrom(graph)
    return model


def _listing(model: ir.Model) -> str:
    """The graph as text that depends on no inner name, node order, or way of storing a constant."""
    editor = Editor(model)
    labels: dict[ir.Value, str] = {
        v: v.name or "" for v in model.graph.inputs if not editor.const(v)
    }
    lines: list[str] = []
    done: set[ir.Node] = set()

    def rounded(data: Any) -> str:
        if isinstance(data, ir.Graph):
            labels.update({value: f"in{len(labels) + i}" for i, value in enumerate(data.inputs)})
            return f"graph({', '.join(map(label, data.outputs))})"
        if isinstance(data, ir.TensorProtocol):
            return f"{data.dtype.name}{data.shape}{rounded(data.numpy().reshape(-1).tolist())}"
        if isinstance(data, list | tuple):
            return f"[{', '.join(map(rounded, data))}]"
        return f"{np.float32(data) + 0:.4g}" if isinstance(data, float) else repr(data)

    def show(node: ir.Node) -> None:
        done.add(node)
        inputs = ", ".join(map(label, node.inputs))
        attrs = ", ".join(f"{n}={rounded(a.value)}" for n, a in sorted(node.attributes.items()))
        labels.update({value: f"v{len(labels) + i}" for i, value in enumerate(node.outputs)})
        results = ", ".join(labels[value] for value in node.outputs)
        lines.append(f"  {results} = {walk.operator_name(node)}<{attrs}>({inputs})")

    def label(value: ir.Value | None) -> str:
        if value is None:
            return '""'
        if value not in labels and (const := editor.const(value)):
            return rounded(const.tensor)
        if value not in labels and (producer := value.producer()) is not None:
            show(producer)
        return labels.get(value, value.name or "")

    for value in model.graph.outputs:
        lines.append(f"  {value.name} is {label(value)}")
    for node in model.graph:
        if node not in done and node.op_type != "Constant":
            show(node)
    return "\n".join(lines)
