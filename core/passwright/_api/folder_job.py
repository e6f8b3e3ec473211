"""A folder as one job: its models in turn, one verdict, and a result that is written whole."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx_ir as ir

from passwright._analysis.state import DECLARED_STATE
from passwright._api.folders import generation_of, open_folder
from passwright._api.job import ONLY_WITH_VERIFY, Job
from passwright._api.options import FileOptions, OptimizeOptions, only
from passwright._api.verification_error import VerificationError
from passwright._io import destinations, folders, neighbours
from passwright._io.atomic import write_atomically
from passwright._io.loading import DATA_FILES, load, size_on_disk
from passwright._io.saving import save_with_data_file
from passwright._passes.decoding import DECODING
from passwright._pipeline.plan import Plan
from passwright._run.report import Report, combined
from passwright._runtime.samples import DeferredSamples
from passwright._support.errors import UsageError, cause_of
from passwright._verify.folders import Generation
from passwright._verify.verification import Verification, as_json

_CHANGE_NAMES = ("rename", "inputs", "outputs")  # by which the loop knows its models
_VERDICTS = ["equal", "could not check", "different"]


class FolderJob:
    def __init__(self, plan: Plan, source: Path, output: Path, options: FileOptions) -> None:
        self._plan, self._options, self._target = plan, options, output.resolve()
        self._current = ""  # the model under way
        backend = plan.backend(options.get("runtime"), options.get("runtime_options"))
        if source.resolve().is_relative_to(self._target):
            raise UsageError(f"cannot write {output}: it holds the input; give another folder")
        files = folders.files_in(source, without=self._target)
        self._folder = open_folder(source, files, plan.catalog, backend, options, self._progress)
        self._generation = generation_of(self._folder, plan.catalog)
        self._in_loop = self._generation.names if self._generation else ()
        weights = {each for m in self._folder.models.values() for each in m.graph.meta[DATA_FILES]}
        self._side_files = [
            name
            for name in files
            if name not in self._folder.models and neighbours.entry(source / name) not in weights
        ]
        self._results: dict[str, ir.Model] = {}
        self._reports: dict[str, Report] = {}
        self._verdicts: dict[str, Verification] = {}
        self._declared_error = 0.0
        self._check_options()
        self._check_destinations()

    def run(self) -> Report:
        start, generation = time.perf_counter(), self._generation
        others = [name for name in self._folder.models if name not in self._in_loop]
        if others:
            self._folder.notes.append(
                f"no pack knows how {'the models' if generation is None else ', '.join(others)} "
                "in this folder are run, so they are optimized one by one"
            )
        with folders.staged(self._target) as staging, contextlib.ExitStack() as stack:
            if generation is not None:
                stack.callback(generation.close)
            for name in [*self._in_loop, *others]:
                with self._working_on(name):
                    self._optimize(name)
            added = {} if generation is None else self._finish_loop(generation)
            report = self._report()
            verification = self._verification()
            report.verification = None if verification is None else as_json(verification)
            if verification is not None and verification.verdict == "different":
                self._write_report(report)
                raise VerificationError(verification)
            self._fill(staging, added)
            report.after.bytes = sum(each.after.bytes or 0 for each in self._reports.values())
            self._check_destinations()  # the run may have been long
        report.details["models"] = {name: each.as_dict() for name, each in self._reports.items()}
        report.seconds = time.perf_counter() - start
        self._write_report(report)
        return report

    def _check_options(self) -> None:
        given = [name for name, value in self._options.items() if value is not None]
        if self._generation is None:
            if self._folder.prompts:
                raise UsageError(f"{self._folder.path}: no pack knows how to give it prompts")
        elif unfit := [name for name in (*_CHANGE_NAMES, *ONLY_WITH_VERIFY) if name in given]:
            raise UsageError(f"{unfit[0]} does not apply to a folder that generates text")
        if Path(self._options.get("report") or "").suffix.lower() in (".html", ".htm"):
            raise UsageError("the report of a folder is JSON; give a name that ends in .json")

    def _check_destinations(self) -> None:
        paths = [self._options.get("prompts"), self._options.get("pipeline")]
        inputs = [self._folder.path / name for name in (*self._folder.models, *self._side_files)]
        inputs += [Path(each) for each in paths if isinstance(each, str | os.PathLike)]
        inputs += [each for m in self._folder.models.values() for each in m.graph.meta[DATA_FILES]]
        inputs += self._folder.samples.files
        entries = {entry for path in inputs for entry in neighbours.link_chain(path)}
        names = {*self._folder.models, *self._side_files}
        names |= set(self._generation.new_files if self._generation else ())
        if (given := self._options.get("report")) is not None:
            report = neighbours.entry(given)
            if report.parent != self._target:
                destinations.for_report(given, entries)
            elif report.name in names or report.suffix.lower() != ".json":
                raise UsageError(
                    f"the report {os.fspath(given)} would overwrite part of the result"
                )
            else:
                names.add(report.name)
        folders.check_destination(self._target, names, entries)

    def _progress(self, message: str) -> None:
        for instrument in self._options.get("instruments", ()):
            instrument.on_progress(self._current or self._folder.path.name, message)

    @contextlib.contextmanager
    def _working_on(self, name: str) -> Iterator[None]:
        self._current = name
        self._progress("optimizing")
        try:
            yield
        except (UsageError, ir.passes.PassError) as error:
            if name not in str(error):
                error.args = (f"{name}: {error}",)
            raise
        finally:
            self._current = ""

    def _optimize(self, name: str) -> None:
        options: OptimizeOptions = only(OptimizeOptions, self._options)
        options.pop("report", None)
        if (dumps := options.get("dump_dir")) is not None:
            options["dump_dir"] = Path(dumps) / Path(name).with_suffix("")
        samples = None
        if self._generation is not None and name in self._in_loop:
            decoding = self._generation.decoding(name, self._results)
            declared = {DECLARED_STATE: self._generation.state(name), DECODING: decoding}
            options["graph_attrs"] = {**options.get("graph_attrs", {}), **declared}
            options["verify"], samples = False, DeferredSamples(decoding.samples)
        # A reproducer goes beside this path, and so outlasts the hidden folder.
        beside = self._target.with_name(f"{self._target.name}-{Path(name).name}")
        job, model = Job(self._plan, options, beside, samples), load(self._folder.path / name)
        size = size_on_disk(model)
        report, verification = job.run(model)
        report.before.bytes = size
        self._results[name], self._reports[name] = model, report
        self._declared_error += job.declared_error if name in self._in_loop else 0
        if verification is not None:
            self._verdicts[name] = verification

    def _finish_loop(self, generation: Generation) -> Mapping[str, bytes]:
        """Verify it, and return the new side files."""
        if self._options.get("verify"):
            self._verdicts = {"": generation.verify(self._results, self._declared_error)} | (
                self._verdicts
            )
        return generation.side_files(self._results)

    def _verification(self) -> Verification | None:
        """The worst verdict, with the reason of each part that has it."""
        if not self._verdicts:
            return None
        worst = max(self._verdicts.values(), key=lambda each: _VERDICTS.index(each.verdict))
        reasons = collections.defaultdict(list)
        for name, each in self._verdicts.items():
            reasons[each.verdict].append(f"{name}: {each.reason}" if name else each.reason)
        return dataclasses.replace(worst, reason="; ".join(reasons[worst.verdict]))

    def _report(self) -> Report:
        report = combined(self._reports)
        report.notes += self._folder.notes
        return report

    def _fill(self, staging: Path, added: Mapping[str, bytes]) -> None:
        self._progress("writing")
        for name in (*self._side_files, *self._results, *added):
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
        for name in self._side_files:
            shutil.copyfile(self._folder.path / name, staging / name)
        for name, data in added.items():
            (staging / name).write_bytes(data)
        for name, model in self._results.items():
            written = save_with_data_file(
                model, staging / name, self._data_name(name), self._options.get("external_data")
            )
            self._reports[name].after.bytes = sum(path.stat().st_size for path in written)

    def _data_name(self, name: str) -> str | None:
        """The name of the model's one data file, by which loaders may look for it."""
        beside = neighbours.entry(self._folder.path / name).parent
        files = self._folder.models[name].graph.meta[DATA_FILES]
        names = [path.name for path in files if path.parent == beside]
        return names[0] if len(names) == 1 else None

    def _write_report(self, report: Report) -> None:
        if (path := self._options.get("report")) is not None:
            try:
                Path(path).parent.mkdir(exist_ok=True)
                write_atomically(neighbours.entry(path), [report.to_json().encode()])
            except OSError as error:
                raise UsageError(f"cannot write {path}: {cause_of(error)}") from None
