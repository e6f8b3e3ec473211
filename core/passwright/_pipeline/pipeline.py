"""A pipeline: passes in stages."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._analysis.journal import Journal
from passwright._passes.base import Pass, PassResult
from passwright._passes.creators import registrar_for
from passwright._passes.instrument import Instrument
from passwright._passes.registrar import STAGES
from passwright._pipeline import pipeline_file
from passwright._pipeline.dumping import Dumper
from passwright._pipeline.report import Report, count_operators, pass_rows
from passwright._pipeline.runner import Run
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import Pack, PassRegistry
from passwright._rewrite.body_inference import open_workspace
from passwright._support.argument_checks import (
    COUNT,
    FLAG,
    IR_MODEL,
    PATH,
    Kind,
    accepts,
    instance_of,
    is_list_of,
)
from passwright._support.errors import UsageError, suggest

WATCHING = {
    "check_each": FLAG,
    "instruments": Kind(
        "a list of Instrument objects", lambda given: is_list_of(given, Instrument)
    ),
    "dump_dir": PATH,
}


class Pipeline(ir.passes.InPlacePass):
    """Passes in stages. `simplify` and `fuse` repeat until nothing changes, or `steps` times.

    Wherever it takes a pass, it also takes a name or anything that a registry can add.
    """

    def __init__(
        self,
        passes: Iterable[Any] = (),
        *,
        registry: PassRegistry | None = None,
        steps: int | None = None,
        early_stop: bool = True,
    ) -> None:
        if steps is not None:
            COUNT.check("Pipeline", "steps", steps)
        self.steps, self.early_stop = steps, early_stop
        self._registry = default_registry() if registry is None else registry
        self._stages: dict[str, list[Pass]] = {stage: [] for stage in STAGES}
        self._named_packs: set[str] = set()  # turned on by a target or a file
        self._warnings: list[str] = []
        self._skipped: set[str] = set()
        for each in [passes] if isinstance(passes, str) else passes:
            self.append(each)

    def __iter__(self) -> Iterator[Pass]:
        return (each for passes in self._stages.values() for each in passes)

    def __contains__(self, name: object) -> bool:
        return any(each.name == name for each in self)

    def __getitem__(self, name: str) -> Pass:
        stage, index = self._place(name)
        return stage[index]

    def append(self, new: Any, *, stage: str | None = None) -> None:
        """Add a pass at the end of its own stage, or of `stage`."""
        made = self._make(new)
        if stage is not None and stage not in STAGES:
            raise UsageError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
        self._stages[stage or made._registrar.stage].append(made)

    def insert(self, new: Any, *, before: str | None = None, after: str | None = None) -> None:
        """Add a pass next to a named one, in that one's stage."""
        if (before is None) == (after is None):
            raise UsageError("insert takes one of before= and after=")
        stage, index = self._place(before or after or "")
        stage.insert(index + (after is not None), self._make(new))

    def remove(self, name: str) -> None:
        stage, index = self._place(name)
        del stage[index]

    def _make(self, thing: Any) -> Pass:
        if isinstance(thing, str):
            return self._registry.get(thing)
        if isinstance(thing, Pass):
            return thing
        unnamed = isinstance(thing, list | tuple) or hasattr(thing, "apply_to_model")
        options = {"name": type(thing).__name__} if unnamed else {}
        return registrar_for(thing, self._registry.get, copies=False, **options)._new()

    def _place(self, name: str) -> tuple[list[Pass], int]:
        for stage in self._stages.values():
            for index, each in enumerate(stage):
                if each.name == name:
                    return stage, index
        hint = suggest(name, (each.name for each in self))
        raise UsageError(f"the pipeline has no pass {name!r}{hint}")

    def _packs(self) -> list[Pack]:
        """The packs that are turned on."""
        names = self._named_packs | {each._registrar.pack for each in self}
        return [p for p in self._registry.packs if p.name in names and p.status == "loaded"]

    def _operators(self) -> list[Operator]:
        return [operator for pack in self._packs() for operator in pack.operators]

    def _with(self, stages: dict[str, list[Pass]]) -> Pipeline:
        """A pipeline like this one, with the same packs turned on, but of other passes."""
        other = Pipeline(registry=self._registry, steps=self.steps, early_stop=self.early_stop)
        other._stages |= stages
        other._skipped = set(self._skipped)
        other._named_packs = {pack.name for pack in self._packs()}
        return other

    def to_toml(self) -> str:
        """The text of a pipeline file, which runs again to the same bytes."""
        return pipeline_file.render(
            self._stages, self._packs(), self._registry, self.steps, self.early_stop
        )

    @classmethod
    @accepts(text=instance_of("the text of a file", str))
    def from_toml(cls, text: str, *, registry: PassRegistry | None = None) -> Pipeline:
        pipeline = cls(registry=registry)
        contents = pipeline_file.parse(text)
        pipeline.steps, pipeline.early_stop = contents.steps, contents.early_stop
        pipeline._stages |= pipeline_file.passes_of(contents, pipeline._registry)
        pipeline._named_packs = set(contents.packs)
        pipeline._warnings = pipeline_file.version_warnings(contents, pipeline._registry)
        return pipeline

    @accepts(model=IR_MODEL, **WATCHING)
    def run(
        self,
        model: ir.Model,
        *,
        check_each: bool = False,
        instruments: Sequence[Instrument] = (),
        dump_dir: str | os.PathLike[str] | None = None,
    ) -> Report:
        """Change a model in place, and say what was done."""
        return self._report(model, Journal(), check_each, instruments, dump_dir)

    def _report(
        self,
        model: ir.Model,
        journal: Journal,
        check_each: bool,
        instruments: Sequence[Instrument],
        dump_dir: str | os.PathLike[str] | None,
    ) -> Report:
        start, before, packs = time.perf_counter(), count_operators(model), self._packs()
        watching = [*instruments, *(each for pack in packs for each in pack.instruments)]
        if dump_dir is not None:
            watching.append(Dumper(Path(dump_dir)))
        self._execute(
            model, journal, instruments=watching, check_each=check_each, isolate=bool(dump_dir)
        )
        return Report(
            before,
            count_operators(model),
            time.perf_counter() - start,
            pass_rows(journal, {each.name: each._registrar.pack for each in self}),
            {pack.name: pack.version for pack in packs},
            list(journal.assumptions),
            [*self._warnings, *journal.warnings],
            notes=list(journal.notes),
        )

    def _execute(self, model: ir.Model, journal: Journal, **options: Any) -> None:
        workspace = open_workspace(model, self._operators(), journal)
        Run(
            self._stages,
            workspace,
            steps=self.steps,
            early_stop=self.early_stop,
            make=lambda n, a: None if n in self._skipped else self._registry.get(n, **a),
            **options,
        ).execute()

    def call(self, model: ir.Model) -> PassResult:
        changes = self.run(model).changes
        return PassResult(model, bool(changes), changes)
