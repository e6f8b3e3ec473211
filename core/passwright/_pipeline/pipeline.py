"""A pipeline, as programs see it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from passwright._passes.base import Pass, info_of
from passwright._passes.creators import info_for, is_nameless
from passwright._passes.instrument import Instrument
from passwright._passes.registrar import STAGES
from passwright._passes.results import PassResult
from passwright._pipeline import pipeline_file
from passwright._pipeline.execution import FEEDS, INSTRUMENTS, execute_and_report
from passwright._pipeline.plan import Plan
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import PassRegistry, catalog_of
from passwright._run.journal import Journal
from passwright._run.report import Report
from passwright._runtime.evaluation import Evaluator
from passwright._runtime.samples import FeedSource, Samples
from passwright._support.argument_checks import COUNT, FLAG, IR_MODEL, PATH, Kind, accepts
from passwright._support.errors import UsageError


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
        catalog = catalog_of(default_registry() if registry is None else registry)
        self._plan = Plan(catalog, steps=steps, early_stop=early_stop)
        for each in [passes] if isinstance(passes, str) else passes:
            self.append(each)

    @property
    def steps(self) -> int | None:
        return self._plan.steps

    @steps.setter
    def steps(self, steps: int | None) -> None:
        self._plan.steps = steps

    @property
    def early_stop(self) -> bool:
        return self._plan.early_stop

    @early_stop.setter
    def early_stop(self, early_stop: bool) -> None:
        self._plan.early_stop = early_stop

    def __iter__(self) -> Iterator[Pass]:
        return iter(self._plan)

    def __contains__(self, name: object) -> bool:
        return any(each.name == name for each in self)

    def __getitem__(self, name: str) -> Pass:
        stage, index = self._plan.place(name)
        return stage[index]

    def append(self, new: Any, *, stage: str | None = None) -> None:
        """Add a pass at the end of its own stage, or of `stage`."""
        made = self._make(new)
        if stage is not None and stage not in STAGES:
            raise UsageError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
        self._plan.stages[stage or info_of(made).declared.stage].append(made)

    def insert(self, new: Any, *, before: str | None = None, after: str | None = None) -> None:
        """Add a pass next to a named one, in that one's stage."""
        if (before is None) == (after is None):
            raise UsageError("insert takes one of before= and after=")
        stage, index = self._plan.place(before or after or "")
        stage.insert(index if after is None else index + 1, self._make(new))

    def remove(self, name: str) -> None:
        stage, index = self._plan.place(name)
        del stage[index]

    def _make(self, thing: Any) -> Pass:
        lookup = self._plan.catalog.new_pass
        if isinstance(thing, str):
            return lookup(thing)
        if isinstance(thing, Pass):
            return thing
        options = {"name": type(thing).__name__} if is_nameless(thing) else {}
        return info_for(thing, lookup, options, copies=False).new({})

    def to_toml(self) -> str:
        """The text of a pipeline file, which runs again to the same bytes."""
        return pipeline_file.render(self._plan)

    @classmethod
    @accepts(text=Kind("the text of a file", str))
    def from_toml(cls, text: str, *, registry: PassRegistry | None = None) -> Pipeline:
        pipeline = cls(registry=registry)
        return with_plan(pipeline, pipeline_file.parse(text, plan_of(pipeline).catalog))

    @accepts(
        model=IR_MODEL,
        samples=FEEDS,
        runtime=Kind("a name", str),
        runtime_options=Kind("a dictionary of texts", dict[str, str]),
        check_each=FLAG,
        instruments=INSTRUMENTS,
        dump_dir=PATH,
    )
    def run(
        self,
        model: ir.Model,
        *,
        samples: FeedSource | Iterable[FeedSource] = (),
        runtime: str | None = None,
        runtime_options: Mapping[str, str] | None = None,
        check_each: bool = False,
        instruments: Sequence[Instrument] = (),
        dump_dir: str | os.PathLike[str] | None = None,
    ) -> Report:
        """Change a model in place, and say what was done. The keywords are those of `optimize`."""
        evaluator = Evaluator(Samples(samples), self._plan.backend(runtime, runtime_options))
        return execute_and_report(
            self._plan, model, Journal(), evaluator, check_each, instruments, dump_dir
        )

    def call(self, model: ir.Model) -> PassResult:
        changes = self.run(model).changes
        return PassResult(model, bool(changes), changes)


def plan_of(pipeline: Pipeline) -> Plan:
    return pipeline._plan  # noqa: SLF001


def with_plan(pipeline: Pipeline, plan: Plan) -> Pipeline:
    pipeline._plan = plan  # noqa: SLF001
    return pipeline
