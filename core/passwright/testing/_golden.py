"""Golden files: a model in ONNX text, the passes to run, and what should come of it."""

from __future__ import annotations

import dataclasses
import difflib
import os
import re
import shlex
from pathlib import Path
from typing import Any

import onnx
import onnx.printer
import onnx_ir as ir

from passwright._api.building import build_pipeline
from passwright._api.value_parsing import parse_setting, parse_sizes
from passwright._debug.explanation import explain_pass
from passwright._io import protos, text
from passwright._io.loading import as_model
from passwright._pipeline.pipeline import Pipeline, plan_of
from passwright._runtime.evaluation import Evaluator
from passwright.testing._contract import check_pass, require
from passwright.testing._listing import listing

_DIRECTIVES = ("run", "set", "dims", "target", "avoid", "expect", "refuses")
UPDATE_VARIABLE = "PASSWRIGHT_UPDATE_GOLDEN"


@dataclasses.dataclass(frozen=True)
class GoldenCase:
    """A model in ONNX text, the passes to run, and the expected body or the reason for refusing."""

    name: str
    text: str = dataclasses.field(repr=False)
    file: Path | None = dataclasses.field(default=None, repr=False)

    def __str__(self) -> str:
        return self.name

    def _directive(self, key: str) -> list[str]:
        return [each.strip() for each in re.findall(rf"^# *{key} *:(.*)$", self.text, re.MULTILINE)]

    def _pipeline(self, choices: dict[str, Any]) -> Pipeline:
        settings = dict(
            parse_setting(s) for line in self._directive("set") for s in shlex.split(line)
        )
        named = {key: ",".join(self._directive(key)) for key in ("target", "avoid")}
        choices = {key: names for key, names in named.items() if names} | choices
        return build_pipeline(passes=",".join(self._directive("run")), settings=settings, **choices)

    def check(self, **choices: Any) -> None:
        """Raises `AssertionError` if the case fails. It takes the keywords of `build_pipeline`."""
        source, *expected = re.split(r"^# *expect *:.*$", self.text, flags=re.MULTILINE)
        refusals = self._directive("refuses")
        models = re.findall(r"^<\s*ir_version", source, re.MULTILINE)
        require(max(len(models), len(expected)) <= 1, "two cases lack a '# run:' line between them")
        require(bool(expected) != bool(refusals), "a case needs '# expect:' or '# refuses:'")
        pipeline = self._pipeline(choices)
        model = as_model(text.parse(source, "onnxtxt"))
        sizes = dict(pair for line in self._directive("dims") for pair in parse_sizes(line))
        result = check_pass(pipeline, model, dims=sizes)
        wanted = listing(as_model(_with_body(source, expected[0])) if expected else model)
        if wanted != listing(result) and expected and os.environ.get(UPDATE_VARIABLE):
            self._update(expected[0], result)
            return
        lines = wanted.splitlines(), listing(result).splitlines()
        diff = "\n".join(difflib.unified_diff(*lines, "expected", "got", lineterm=""))
        require(not diff, f"the result differs ({UPDATE_VARIABLE}=1 accepts it):\n{diff}")
        reasons = [
            finding.reason
            for each in (pipeline if refusals else ())
            for finding in explain_pass(model, plan_of(pipeline), each.name, Evaluator())
            if finding.reason
        ]
        for refusal in refusals:
            require(any(refusal in r for r in reasons), f"{refusal!r} is not among {reasons}")

    def _update(self, old_body: str, result: ir.Model) -> None:
        """Write the result into the file, in place of what was expected."""
        assert self.file is not None
        proto = protos.to_proto(result)
        graph = onnx.GraphProto(
            name="g", node=proto.graph.node, initializer=proto.graph.initializer
        )
        for node in graph.node:
            node.ClearField("name")
        body = onnx.printer.to_text(graph).partition("=> ()")[2].strip()
        # Comments at the end introduce the next case.
        ending = re.search(r"(\s*(^#.*\s*)*)\Z", old_body, re.MULTILINE)
        new = f"{self.text.removesuffix(old_body)}\n{body}{ending[1] if ending else ''}"
        whole = self.file.read_text(encoding="utf-8-sig")
        self.file.write_text(whole.replace(self.text, new, 1), encoding="utf-8")


def golden_cases(path: str | os.PathLike[str]) -> list[GoldenCase]:
    """The cases in a file, or in all `.onnxtxt` files under a folder. Each starts at `# run:`."""
    files = sorted(Path(path).rglob("*.onnxtxt")) if Path(path).is_dir() else [Path(path)]
    cases = []
    for file in files:
        whole = file.read_text(encoding="utf-8-sig")
        starts = [match.start() for match in re.finditer(r"^# *run *:", whole, re.MULTILINE)]
        require(starts, f"{file} has no '# run:' line")
        stray = re.search(r"^\s*[^#\s]", whole[: starts[0]], re.MULTILINE)
        require(not stray, f"{file} has a model before its first '# run:' line")
        for word in re.findall(r"^# *(\w+) *:", whole, re.MULTILINE):
            for meant in difflib.get_close_matches(word.lower(), _DIRECTIVES, n=1, cutoff=0.8):
                require(word == meant, f"{file} has '# {word}:'; did you mean '# {meant}:'?")
        for start, end in zip(starts, [*starts[1:], None]):
            line = whole.count("\n", 0, start) + 1
            cases.append(GoldenCase(f"{file.name}:{line}", whole[start:end], file))
    require(cases, f"there are no golden files in {path}")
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
