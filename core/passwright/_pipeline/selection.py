"""From a user's choice of targets, passes and settings to a plan."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from passwright._passes import registrar as declarations
from passwright._passes.base import Pass, PassInfo, attribute_values, info_of
from passwright._pipeline.ordering import goes_before, in_order
from passwright._pipeline.plan import Plan
from passwright._plugins.catalog import Catalog
from passwright._plugins.target import Target
from passwright._support import attributes
from passwright._support.errors import UsageError

Settings = dict[str, dict[str, Any]]  # by pass, and then by attribute


class Text(str):
    """A setting as it was typed, to be read as whatever type its attribute has."""


@dataclasses.dataclass
class Choices:
    base: str | None = None  # the target that gives the default passes
    targets: Sequence[str] = ()
    add: Sequence[str] = ()
    skip: Sequence[str] = ()
    implied: Sequence[str] = ()  # passes that the other choices call for, unless they are skipped
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def choose(start: Plan, choices: Choices) -> Plan:
    """A new plan, which is `start` with these choices."""
    catalog = start.catalog
    base = [catalog.target(choices.base)] if choices.base else []
    chosen = [catalog.target(name) for name in choices.targets]
    targets = [entry.target for entry in (*base, *chosen)]
    added = [catalog.info(name).name for name in choices.add]
    refused = {catalog.info(name).name for name in choices.skip}
    if both := next((name for name in added if name in refused), None):
        raise UsageError(f"pass {both!r} is both asked for and skipped")
    # A target may leave out a pass of a pack that is not installed, and the user overrules it.
    skipped = refused | {name for target in targets for name in target.skip} - set(added)
    by_targets = [name for entry in (*chosen, *base) for name in entry.target.add]
    wanted = dict.fromkeys(catalog.info(n).name for n in (*added, *by_targets, *choices.implied))

    plan = start.with_stages(
        {stage: [p for p in ps if p.name not in skipped] for stage, ps in start.stages.items()}
    )
    plan.named_packs |= {entry.pack for entry in (*base, *chosen) if entry.pack}
    plan.skipped = (plan.skipped - set(wanted)) | skipped
    plan.targets = tuple({t.name: t for t in (*plan.targets, *(e.target for e in chosen))}.values())
    plan.warnings += tuple(_conflicts([e.target for e in chosen], {*added, *refused}, choices))
    new = [catalog.info(name) for name in wanted if name not in skipped and not plan.find(name)]
    _fill(plan, new, list(wanted), _settings(plan, new, targets, choices.settings))
    for each in plan:
        attribute_values(each)
    return plan


def _conflicts(targets: Sequence[Target], decided: set[str], choices: Choices) -> Iterator[str]:
    for first, second in itertools.permutations(targets, 2):
        for name in sorted({*first.add} & {*second.skip} - decided):
            yield f"{name} is left out: target {first.name} adds it, but {second.name} skips it"
    for first, second in itertools.combinations(targets, 2):
        for key in sorted(first.settings.keys() & second.settings.keys() - choices.settings.keys()):
            if repr(first.settings[key]) != repr(second.settings[key]):
                yield (
                    f"targets {first.name} and {second.name} set {key} differently; "
                    f"it is {second.settings[key]!r}"
                )


def _settings(
    plan: Plan, new: Sequence[PassInfo], targets: Sequence[Target], given: Mapping[str, Any]
) -> Settings:
    """Those of the targets, and over them the user's own."""
    presets = {key: value for target in targets for key, value in target.settings.items()}
    settings, own = _by_pass(plan.catalog, presets), _by_pass(plan.catalog, given)
    for name, attrs in own.items():
        if not plan.find(name) and not any(info.name == name for info in new):
            raise UsageError(f"pass {name!r} has a setting, but is not in the pipeline; add it")
        settings[name] |= attrs
    return settings


def _by_pass(catalog: Catalog, settings: Mapping[str, Any]) -> Settings:
    found: Settings = collections.defaultdict(dict)
    for key, value in settings.items():
        name, dot, field = key.strip().rpartition(".")
        if not dot or (catalog.find(key) and not catalog.find(name)):
            raise UsageError(f"a setting is named pass.attribute, not {key!r}")
        declared = catalog.info(name).declared
        attribute = declarations.attribute_of(declared, field.replace("-", "_"))
        if isinstance(value, Text):
            value = attributes.parse(attribute, declarations.label(declared), str(value))
        found[declared.name][attribute.name] = value
    return found


def _fill(plan: Plan, new: Sequence[PassInfo], named: Sequence[str], settings: Settings) -> None:
    """Apply the settings to the passes that are there, and put the new ones in their places."""
    present = {each.name: info_of(each) for each in plan}
    for passes in plan.stages.values():
        passes[:] = [_with_settings(each, settings[each.name]) for each in passes]
    for info in in_order([*present.values(), *new], named):
        if info.name not in present:
            stage = plan.stages[info.declared.stage]
            later = [
                index
                for index, each in enumerate(stage if present else ())
                if goes_before(info.declared, info_of(each).declared)
            ]
            stage.insert(min(later, default=len(stage)), info.new(settings[info.name]))


def _with_settings(each: Pass, attrs: Mapping[str, Any]) -> Pass:
    """The pass, or a copy of it with other attributes."""
    if not attrs:
        return each
    info = info_of(each)
    own = {name: each.get_attr(name) for name in info.declared.attributes if each.has_attr(name)}
    return info.new(own | dict(attrs))
