"""From a user's choice of targets, passes and settings to a pipeline."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from passwright._passes.base import Pass
from passwright._pipeline.ordering import in_order, precedes
from passwright._pipeline.pipeline import Pipeline
from passwright._plugins.registry import PassRegistry
from passwright._support import attributes
from passwright._support.errors import UsageError


class Text(str):
    """A setting as it was typed, to be read as whatever type its attribute has."""


def choose(
    registry: PassRegistry,
    start: Pipeline | str | None,
    *,
    targets: Sequence[str] = (),
    add: Sequence[str] = (),
    skip: Sequence[str] = (),
    settings: Mapping[str, Any],
) -> Pipeline:
    """Build on a pipeline, on the target that `start` names, or on nothing."""
    base = [registry._target(start)] if isinstance(start, str) else []
    chosen = [registry._target(name) for name in targets]
    added = [registry[name].name for name in add]
    named = [*added, *(registry[name].name for target, _ in chosen for name in target.add)]
    # A target may leave out a pass of a pack that is not installed, and the user overrules it.
    skipped = {name for target, _ in (*base, *chosen) for name in target.skip} - set(added)
    skipped |= {registry[name].name for name in skip}
    if both := next((name for name in added if name in skipped), None):
        raise UsageError(f"pass {both!r} is both asked for and skipped")
    wanted = dict.fromkeys([*named, *(name for target, _ in base for name in target.add)])
    stages = start._stages if isinstance(start, Pipeline) else {}
    kept = {stage: [p for p in passes if p.name not in skipped] for stage, passes in stages.items()}
    pipeline = start._with(kept) if isinstance(start, Pipeline) else Pipeline(registry=registry)
    pipeline._warnings = list(start._warnings) if isinstance(start, Pipeline) else []
    pipeline._skipped = (pipeline._skipped - set(added)) | skipped
    pipeline._named_packs |= {pack for _, pack in (*base, *chosen) if pack}
    present = {each.name for each in pipeline}
    new = [registry[name] for name in wanted if name not in skipped and name not in present]
    given = _by_pass(registry, settings)
    if stray := next((n for n in given if n not in {*present, *(r.name for r in new)}), None):
        raise UsageError(f"pass {stray!r} has a setting, but is not in the pipeline; add it")
    preset = _by_pass(registry, {k: v for t, _ in (*base, *chosen) for k, v in t.settings.items()})
    for stage, passes in pipeline._stages.items():
        pipeline._stages[stage] = [
            _reset(each, preset[each.name] | given[each.name]) for each in passes
        ]
    order = in_order([*{p.name: p._registrar for p in pipeline}.values(), *new], list(wanted))
    for registrar in filter(set(new).__contains__, order):
        made = registrar._new(**preset[registrar.name] | given[registrar.name])
        stage_passes = pipeline._stages[registrar.stage]
        later = (
            i for i, p in enumerate(stage_passes) if present and precedes(registrar, p._registrar)
        )
        stage_passes.insert(next(later, len(stage_passes)), made)
    for each in pipeline:
        each._attrs()
    return pipeline


def _reset(each: Pass, attrs: Mapping[str, Any]) -> Pass:
    """The pass, or a copy of it with other attributes."""
    if not attrs:
        return each
    own = {name: each.get_attr(name) for name in each._registrar.attributes if each.has_attr(name)}
    return each._registrar._new(**own | dict(attrs))


def _by_pass(registry: PassRegistry, settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for key, value in settings.items():
        name, dot, field = key.strip().rpartition(".")
        if not dot or (key in registry and name not in registry):
            raise UsageError(f"a setting is named pass.attribute, not {key!r}")
        registrar = registry[name]
        attribute = registrar._attribute(field.replace("-", "_"))
        is_text = isinstance(value, Text)
        found[registrar.name][attribute.name] = (
            attributes.parse(attribute, registrar._owner, str(value)) if is_text else value
        )
    return found
