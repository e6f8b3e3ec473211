"""The rules, kernels and decompositions of a pack, each as a rule that can be tried alone."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from passwright._device_ops.declaration import Kernel, kernel_definition
from passwright._device_ops.selection import KernelSet
from passwright._passes.base import Pass, check_attributes
from passwright._passes.node_passes import RulePass, rules_of
from passwright._pipeline.selection import settings_by_pass
from passwright._plugins.catalog import Catalog, Pack
from passwright._rewrite.rules import CompiledRule, compiled
from passwright._support.errors import UsageError


@dataclasses.dataclass
class Subject:
    name: str
    kind: str  # "rule", "kernel" or "decomposition"
    rule: CompiledRule
    source: Callable[..., Any]  # the author's function
    owner: Pass | None = None
    target: str | None = None  # of a kernel
    obstacle: str | None = None  # why it cannot be tried


def subjects_of(pack: Pack, catalog: Catalog, settings: Mapping[str, Any]) -> Iterator[Subject]:
    presets = {key: value for target in pack.targets for key, value in target.settings.items()}
    presets = {k: v for k, v in presets.items() if catalog.find(k.rpartition(".")[0])}
    attrs = settings_by_pass(catalog, {**presets, **settings})
    for name, info in catalog.passes.items():
        if info.declared.pack == pack.name and isinstance(each := info.new(attrs[name]), RulePass):
            yield from _of_pass(each)
    for kernel in (each for each in pack.operators if isinstance(each, Kernel)):
        target = next((t.name for t in pack.targets if kernel in (t.runs or ())), None)
        conditions = kernel_definition(kernel).conditions
        for rule in KernelSet([kernel], ()).rules:
            yield Subject(f"kernel {rule.name}", "kernel", rule, conditions, target=target)
    for rule in map(copy.copy, map(compiled, pack.decompositions())):
        rule.may_grow = True
        yield Subject(f"decomposition {rule.name}", "decomposition", rule, rule.function)


def _of_pass(owner: RulePass) -> Iterator[Subject]:
    obstacle = None
    try:
        check_attributes(owner)
    except UsageError as error:
        obstacle = str(error)
    for rule in map(compiled, rules_of(owner)):
        is_namesake = owner.name.rpartition(".")[2] == rule.name
        name = owner.name if is_namesake else f"{owner.name} ({rule.name})"
        yield Subject(name, "rule", rule, rule.function, owner, obstacle=obstacle)
