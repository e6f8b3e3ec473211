"""One run of a plan from start to end, with its instruments and its report."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx_ir as ir

from passwright._io.protos import LOAD_WARNING
from passwright._ir import walk
from passwright._passes.base import info_of
from passwright._passes.instrument import Instrument
from passwright._pipeline.dumping import Dumper
from passwright._pipeline.plan import Plan
from passwright._pipeline.runner import Runner
from passwright._run.journal import Journal
from passwright._run.report import Report, count_operators, pass_rows
from passwright._runtime.evaluation import Evaluator
from passwright._support.argument_checks import Kind
from passwright._support.errors import UsageError, some_of

FEEDS = Kind("dictionaries of arrays, or paths", (Iterable, os.PathLike))
INSTRUMENTS = Kind("a list of Instrument objects", list[Instrument])


def execute_and_report(
    plan: Plan,
    model: ir.Model,
    journal: Journal,
    evaluator: Evaluator,
    check_each: bool = False,
    instruments: Sequence[Instrument] = (),
    dump_dir: str | os.PathLike[str] | None = None,
) -> Report:
    start, before, packs = time.perf_counter(), count_operators(model), plan.packs()
    watching = [*instruments, *(each for pack in packs for each in pack.instruments)]
    if dump_dir is not None:
        watching.append(Dumper(Path(dump_dir)))
    try:
        for instrument in watching:
            instrument.before_run(model)
        Runner(
            plan, model, journal, evaluator, watching, check_each=check_each, refuses_faults=True
        ).run()
        _check_avoided(plan, model)
    except BaseException as error:
        for instrument in watching:
            instrument.on_failure(error)
        raise
    from_loading = [model.graph.meta[LOAD_WARNING]] if LOAD_WARNING in model.graph.meta else []
    report = Report(
        before,
        count_operators(model),
        time.perf_counter() - start,
        pass_rows(journal, {name: plan.info(name).declared.pack for name in journal.passes}),
        {pack.name: pack.version for pack in packs},
        list(journal.assumptions),
        [*from_loading, *plan.warnings, *_deprecations(plan), *journal.warnings],
        notes=list(journal.notes),
        details=dict(journal.details),
    )
    for instrument in watching:
        instrument.after_run(model, report)
    return report


def _check_avoided(plan: Plan, model: ir.Model) -> None:
    nodes = walk.nodes(model) if plan.avoided else ()
    if left := [walk.describe(n) for n in nodes if walk.operator_name(n) in plan.avoided]:
        raise UsageError(
            f"cannot avoid {some_of(left)}; 'passwright explain MODEL legalize' with the same "
            "flags says why"
        )


def _deprecations(plan: Plan) -> list[str]:
    advice = {each.name: info_of(each).declared.deprecated for each in plan}
    return [f"pass {name!r} is deprecated: {text}" for name, text in advice.items() if text]
