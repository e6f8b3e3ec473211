"""One optimization from start to end: run, verify, and find the fault if there is one."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from passwright._analysis.journal import Journal
from passwright._debug.bisection import Blame, first_bad, reshapes_interface
from passwright._debug.reproducer import write_reproducer
from passwright._io.atomic import write_atomically
from passwright._io.checking import problem_with
from passwright._io.loading import MODEL_FILE, load
from passwright._passes.instrument import Instrument
from passwright._pipeline.failures import PassFailed
from passwright._pipeline.pipeline import Pipeline
from passwright._pipeline.report import Report
from passwright._rewrite.driver import RuleError
from passwright._support.errors import UsageError, cause_of
from passwright._verify.baseline import Baseline
from passwright._verify.feeds import FeedSource
from passwright._verify.verification import Verification

FilePath = str | os.PathLike[str]


class VerificationError(ir.passes.PassError):
    """The result differs from the original, or could not be compared with it."""

    def __init__(self, verification: Verification, blame: Blame | None = None) -> None:
        lines = [f"{verification.verdict}: {verification.reason}"]
        lines += [f"the first bad one is {blame}"] if blame else []
        lines += [f"reproducer: {blame.reproducer}"] if blame and blame.reproducer else []
        super().__init__("\n".join(lines))
        self.verification, self.blame = verification, blame


@dataclasses.dataclass(kw_only=True)
class Job:
    """The keywords of `optimize` that do not choose passes."""

    verify: bool = False
    feeds: Iterable[FeedSource] = ()
    dims: Mapping[str, int] | None = None
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
    check_each: bool = False
    instruments: Sequence[Instrument] = ()
    dump_dir: FilePath | None = None
    graph_attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    report: FilePath | None = None

    def __post_init__(self) -> None:
        has_tolerance = (self.rtol, self.atol) != (None, None)
        if not self.verify and (self.feeds or self.dims or self.seed or has_tolerance):
            raise UsageError("feeds, dims, rtol, atol and seed work only with verify=True")

    @classmethod
    def take_from(cls, keywords: dict[str, Any]) -> Job:
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: keywords.pop(name) for name in names if name in keywords})

    def run(
        self, model: ir.Model, pipeline: Pipeline, output: Path | None = None
    ) -> tuple[Report, Verification | None]:
        """Change `model`. A fault raises, and leaves a reproducer beside `output` if given."""
        model.graph.meta.update(self.graph_attrs)
        original = model.clone() if self.verify else None
        baseline = None if original is None else self._baseline(original, pipeline)
        journal = Journal()
        try:
            report = pipeline._report(
                model, journal, self.check_each, self.instruments, self.dump_dir
            )
        except PassFailed as error:
            if output is not None:
                self._add_reproducer(
                    error, original or self._reload(model), pipeline, journal, output
                )
            raise
        if original is None or baseline is None:
            return report, None
        verification = baseline.judge(model)
        report.verification = verification._as_json()
        if verification.verdict != "different":
            return report, verification
        self.write_report(report)
        if not journal.rewrites:
            raise VerificationError(verification)
        blame = first_bad(
            original, pipeline, journal.rewrites, lambda m: baseline.judge(m).verdict == "different"
        )
        if output is not None:
            flags = ["--verify", *self._tolerance_flags()]
            blame = write_reproducer(output, original, pipeline, blame, verification.feed, flags)
        raise VerificationError(verification, blame)

    def _tolerance_flags(self) -> list[str]:
        given = {"--rtol": self.rtol, "--atol": self.atol}
        return [f"{flag}={value}" for flag, value in given.items() if value is not None]

    def _baseline(self, original: ir.Model, pipeline: Pipeline) -> Baseline:
        """The original, but cut and pinned as the user asked."""
        reference = original.clone()
        shaping = [each for each in pipeline if reshapes_interface(each)]
        pipeline._with({"prepare": shaping})._execute(reference, Journal())
        installed = [operator for pack in pipeline._registry.packs for operator in pack.operators]
        return Baseline(
            reference,
            [*installed, *pipeline._operators()],
            self.feeds,
            self.dims,
            self.rtol,
            self.atol,
            self.seed,
            former_inputs=[value.name for value in original.graph.inputs],
            any_float=any(p._registrar.changes_interface and p not in shaping for p in pipeline),
        )

    def _reload(self, model: ir.Model) -> ir.Model:
        original = load(model.graph.meta[MODEL_FILE])
        original.graph.meta.update(self.graph_attrs)
        return original

    def _add_reproducer(
        self,
        error: PassFailed,
        original: ir.Model,
        pipeline: Pipeline,
        journal: Journal,
        output: Path,
    ) -> None:
        failed = error.failed
        # A pass that left a broken model has already been counted among the rewrites.
        count = len(journal.rewrites)
        while (
            error.__cause__ is None
            and count
            and journal.rewrites[count - 1].pass_name == failed.name
        ):
            count -= 1
        rule = error.__cause__ if isinstance(error.__cause__, RuleError) else None
        where = (rule.rule, rule.nodes) if rule else (None, ())
        blame = Blame(failed._registrar.pack, failed.name, *where, count + 1)
        flags = ["--check-each"] if self.check_each else []
        alone = not error.keeps_firing  # it may take two passes to undo each other
        blame = write_reproducer(output, original, pipeline, blame, None, flags, alone=alone)
        if problem := problem_with(original):
            error.args = (f"{error}\nthe input itself fails ONNX's checker: {problem}",)
        if blame.reproducer:
            error.args = (f"{error}\nreproducer: {blame.reproducer}",)

    def write_report(self, report: Report) -> None:
        if self.report is not None:
            try:
                write_atomically(Path(self.report), [report.to_json().encode()])
            except OSError as error:
                raise UsageError(f"cannot write {self.report}: {cause_of(error)}") from None
