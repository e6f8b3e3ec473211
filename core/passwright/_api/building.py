"""From the options that choose passes to a pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from passwright._api.options import DeploymentOptions, Names, PipelineOptions, kinds_of, options_of
from passwright._pipeline import pipeline_file
from passwright._pipeline.pipeline import Pipeline, plan_of, with_plan
from passwright._pipeline.plan import Plan
from passwright._pipeline.selection import Choices, choose
from passwright._plugins.catalog import Catalog
from passwright._plugins.loader import default_registry
from passwright._plugins.registry import catalog_of
from passwright._support.argument_checks import accepts
from passwright._support.errors import UsageError, cause_of
from passwright._targets.combination import DEFAULT, CombinedTarget
from passwright._targets.support import support_of
from passwright._targets.target import check_operator, kernels_of

_SHORTHANDS = options_of(DeploymentOptions)


def names_in(given: Names) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given
    return [name.strip() for name in names if name.strip()]


@accepts(**kinds_of(PipelineOptions))
def build_pipeline(**options: Unpack[PipelineOptions]) -> Pipeline:
    """The default pipeline, or `passes`, or `pipeline` (an object or a file), with these changes.

    `settings` maps `"pass.attribute"` to a value. The other keywords are the flags of
    `passwright optimize`.
    """
    passes, given = options.get("passes"), options.get("pipeline")
    if passes is not None and given is not None:
        raise UsageError("give a list of passes or a pipeline, not both")
    if options.get("float16") and options.get("float32"):
        raise UsageError("ask for float16 or for float32, not both")
    start = _start(options)
    settings, added = _shorthands(options)
    targets = names_in(options.get("target", ()))
    if (opset := options.get("opset")) is not None:
        settings["convert_opset.version"] = opset
        targets.append("opset")
    avoided = names_in(options.get("avoid", ()))
    for name in avoided:
        check_operator(name, "avoid")
    start.avoided = tuple(dict.fromkeys([*start.avoided, *avoided]))
    chosen = CombinedTarget(map(start.catalog.target_named, targets), start.catalog.target_named)
    choices = Choices(
        base=DEFAULT if passes is None and given is None else None,
        targets=targets,
        add=[*names_in(passes or ()), *names_in(options.get("add", ())), *added],
        skip=names_in(options.get("skip", ())),
        implied=[name for name in _implied(chosen, bool(avoided)) if start.catalog.find(name)],
        settings=settings | dict(options.get("settings") or {}),
    )
    return with_plan(Pipeline(registry=options.get("registry")), choose(start, choices))


def _start(options: PipelineOptions) -> Plan:
    given, registry = options.get("pipeline"), options.get("registry")
    if isinstance(given, Pipeline):
        plan = plan_of(given)
        return plan.with_stages(plan.stages)
    catalog = catalog_of(default_registry() if registry is None else registry)
    return Plan(catalog) if given is None else _read(Path(given), catalog)


def _shorthands(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The settings and the passes that options such as `pin` and `float16` stand for."""
    settings, added = {}, []
    for name, option in _SHORTHANDS.items():
        value = options.get(name)
        value = names_in(value) if isinstance(value, str | list) else value
        if value and option.sets:
            settings[option.sets] = value
            added.append(option.sets.partition(".")[0])
        elif value and option.adds:
            added.append(option.adds)
    return settings, added


def _implied(target: CombinedTarget, avoids: bool) -> list[str]:
    """The standard passes that act on what targets state."""
    wanted = {
        "choose_opset": any(target.opsets),
        "legalize": avoids or any(map(support_of, target.members)),
        "select_kernels": any(kernels_of(each).rules for each in target.members),
        "partition": target.partitions,
        "compile_partitions": target.compile is not None,
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def _read(path: Path, catalog: Catalog) -> Plan:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return pipeline_file.parse(file.read(pipeline_file.MAX_LENGTH + 1), catalog)
    except OSError as error:
        raise UsageError(f"{path}: {cause_of(error)}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
