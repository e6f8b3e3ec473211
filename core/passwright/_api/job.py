"""One optimization from start to end: run, check, verify, and find the fault if there is one.

The verifier and the web page are imported where they are used, since most runs need neither.
"""

from __future__ import annotations

import dataclasses
from pathlib import Path

import onnx_ir as ir

from passwright._api.options import OptimizeOptions, VerifyOptions, only
from passwright._api.result_check import InvalidResult, check_result, refuse_if_broken
from passwright._api.verification_error import VerificationError
from passwright._debug.bisection import Blame, Replay
from passwright._debug.reproducer import NoReproducer, write_reproducer
from passwright._io import destinations
from passwright._io.atomic import write_atomically
from passwright._io.checking import problem_with
from passwright._io.loading import MODEL_FILE, load
from passwright._pipeline.execution import execute_and_report
from passwright._pipeline.failures import PassFailed
from passwright._pipeline.plan import Plan
from passwright._rewrite.driver import RuleError
from passwright._run.journal import Journal
from passwright._run.report import Report
from passwright._runtime.evaluation import Evaluator
from passwright._runtime.runtime import Feed
from passwright._runtime.samples import Samples
from passwright._support.errors import UsageError, cause_of
from passwright._verify.verification import Verification, as_json

ONLY_WITH_VERIFY = ("feeds", "dims", "rtol", "atol", "seed")


class Job:
    """`output` is the file that the result is for, beside which a reproducer goes.

    `for_passes` takes the place of the user's samples in what passes see.
    """

    def __init__(
        self,
        plan: Plan,
        options: OptimizeOptions,
        output: Path | None = None,
        for_passes: Samples | None = None,
    ) -> None:
        self._plan, self._options, self._output = plan, options, output
        self._verifies = options.get("verify", False)
        has_tolerance = "rtol" in options or "atol" in options
        if not self._verifies and (has_tolerance or any(map(options.get, ONLY_WITH_VERIFY))):
            raise UsageError("feeds, dims, rtol, atol and seed work only with verify=True")
        self._samples = Samples(options.get("samples", ()))
        self._feeds = Samples(options.get("feeds", ())) + self._samples
        backend = plan.backend(options.get("runtime"), options.get("runtime_options"))
        others = () if options.get("runtime") else plan.target().runtimes[1:]
        self._backends = [backend, *map(plan.catalog.backend, others)]
        for_passes = self._samples if for_passes is None else for_passes
        self._evaluator = Evaluator(for_passes, backend, replays=True)
        self._journal = Journal()
        self._examples = None
        if Path(options.get("report") or "").suffix.lower() in (".html", ".htm"):
            from passwright._html.drawings import Examples

            self._examples = Examples()
        self._original: ir.Model | None = None

    @property
    def input_files(self) -> list[Path]:
        return self._feeds.files

    @property
    def declared_error(self) -> float:
        return sum(self._journal.error_bounds.values())

    def run(self, model: ir.Model) -> tuple[Report, Verification | None]:
        """Change `model`. A result that is invalid or different raises."""
        model.graph.meta.update(self._options.get("graph_attrs", {}))
        self._file = model.graph.meta.get(MODEL_FILE, "")
        # A file can be read again if that is ever needed, which spares most runs a copy.
        self._original = model.clone() if self._verifies or self._output is None else None
        if self._original is None or not self._verifies:
            return self._optimize(model), None
        from passwright._api.verifying import ResultVerifier

        options = only(VerifyOptions, self._options)
        verifier = ResultVerifier(self._original, self._plan, self._feeds, self._backends, options)
        with verifier.closing():
            report = self._optimize(model, check=False)
            verification, blame = verifier.verify(model, self._replay(), self._journal)
        report.verification = as_json(verification)
        if verification.verdict != "different":
            self._check(model, report)
            return report, verification
        self.write_report(report)
        if blame is None:
            raise VerificationError(verification)
        blame, note = self._with_reproducer(blame, self._verify_flags(), verification.feed)
        error = VerificationError(verification, blame)
        error.args = (str(error) + ("" if blame.reproducer else note),)
        raise error

    def write_report(self, report: Report) -> None:
        if (path := self._options.get("report")) is not None:
            try:
                write_atomically(destinations.for_report(path), [self._rendered(report).encode()])
            except OSError as error:
                raise UsageError(f"cannot write {path}: {cause_of(error)}") from None

    def _rendered(self, report: Report) -> str:
        if self._examples is None:
            return report.to_json()
        from passwright._html import page

        infos = [self._plan.info(each["name"]) for each in report.passes]
        docs = {
            info.name: " ".join(info.declared.doc.partition("\n\n")[0].split()) for info in infos
        }
        title = Path(self._file).name or "model"
        title += f" → {self._output.name}" if self._output else ""
        return page.render(report, title, self._examples.by_pass, docs)

    def _optimize(self, model: ir.Model, *, check: bool = True) -> Report:
        options = self._options
        try:
            report = execute_and_report(
                self._plan,
                model,
                self._journal,
                self._evaluator,
                options.get("check_each", False),
                [*options.get("instruments", ()), *filter(None, [self._examples])],
                options.get("dump_dir"),
            )
        except PassFailed as error:
            self._explain_failure(error)
            raise
        if check:
            self._check(model, report)
        return report

    def _check(self, model: ir.Model, report: Report) -> None:
        try:
            if warning := check_result(model, self._replay, is_final=self._output is not None):
                report.warnings.append(warning)
        except InvalidResult as error:
            error.args = (f"{error}{self._with_reproducer(error.blame, [])[1]}",)
            raise

    def _replay(self) -> Replay:
        if self._original is None:
            self._original = load(self._file)
            self._original.graph.meta.update(self._options.get("graph_attrs", {}))
        return Replay(self._original, self._plan, self._evaluator, self._journal.rewrites)

    def _explain_failure(self, error: PassFailed) -> None:
        original, rewrites, failed = (
            self._replay().original,
            self._journal.rewrites,
            error.pass_name,
        )
        if problem := problem_with(original):
            refuse_if_broken(original)
            error.args = (f"{error}\nthe input itself fails ONNX's checker: {problem}",)
        # A pass that left a broken model has already been counted among the rewrites.
        count = len(rewrites)
        while error.__cause__ is None and count and rewrites[count - 1].pass_name == failed:
            count -= 1
        rule = error.__cause__ if isinstance(error.__cause__, RuleError) else None
        where = (rule.rule, rule.nodes) if rule else (None, ())
        blame = Blame(error.pack, failed, *where, count + 1)
        flags = ["--check-each"] if self._options.get("check_each") else []
        # It may take two passes to undo each other.
        _, note = self._with_reproducer(blame, flags, alone=not error.keeps_firing)
        error.args = (f"{error}{note}",)

    def _verify_flags(self) -> list[str]:
        given = {"--rtol": self._options.get("rtol"), "--atol": self._options.get("atol")}
        flags = [f"{flag}={value}" for flag, value in given.items() if value is not None]
        return ["--verify", *flags, *self._evaluator.backend.flags()]

    def _with_reproducer(
        self, blame: Blame, flags: list[str], feed: Feed | None = None, *, alone: bool = True
    ) -> tuple[Blame, str]:
        """The blame with its folder, and a line that names the folder or says why there is none."""
        if self._output is None:
            return blame, ""
        try:
            folder = write_reproducer(self._output, self._replay(), blame, feed, flags, alone=alone)
        except NoReproducer as why:
            return blame, f"\nno reproducer was written: {why}"
        return dataclasses.replace(blame, reproducer=folder), f"\nreproducer: {folder}"
