"""The contents of a pipeline: which passes run, in which order, and for which targets."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from passwright._analysis.custom_ops import Operator
from passwright._passes.base import Pass, PassInfo, info_of
from passwright._passes.registrar import STAGES
from passwright._plugins.catalog import Catalog, Pack
from passwright._rewrite.rules import Rule
from passwright._run.legality import Support
from passwright._runtime.backend import Backend
from passwright._support.errors import UsageError, suggest
from passwright._targets.combination import DEFAULT, CombinedTarget
from passwright._targets.support import support_of
from passwright._targets.target import Target

Stages = dict[str, list[Pass]]


@dataclasses.dataclass
class Plan:
    catalog: Catalog
    stages: Stages = dataclasses.field(default_factory=lambda: {stage: [] for stage in STAGES})
    steps: int | None = None
    early_stop: bool = True
    named_packs: frozenset[str] = frozenset()  # turned on by a target or a file
    targets: tuple[Target, ...] = ()
    avoided: tuple[str, ...] = ()  # operators that must be gone at the end
    skipped: frozenset[str] = frozenset()  # passes that no other pass may bring or run either
    graph_attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Pass]:
        return (each for passes in self.stages.values() for each in passes)

    def find(self, name: str) -> Pass | None:
        return next((each for each in self if each.name == name), None)

    def place(self, name: str) -> tuple[list[Pass], int]:
        """The stage that holds a pass, and its index there."""
        for stage in self.stages.values():
            for index, each in enumerate(stage):
                if each.name == name:
                    return stage, index
        hint = suggest(name, (each.name for each in self))
        raise UsageError(f"the pipeline has no pass {name!r}{hint}")

    def info(self, name: str) -> PassInfo:
        """The record of one of its passes, or of a pass that one of them has run."""
        own = self.find(name)
        return self.catalog.info(name) if own is None else info_of(own)

    def with_stages(self, stages: Mapping[str, Iterable[Pass]]) -> Plan:
        """A plan like this one, with the same packs turned on, but of other passes."""
        return dataclasses.replace(
            self,
            stages={stage: list(stages.get(stage, ())) for stage in STAGES},
            named_packs=frozenset(pack.name for pack in self.packs()),
        )

    def target(self, backend: Backend | None = None) -> CombinedTarget:
        """The chosen targets, merged. `backend` is where the result will run."""
        runtime = None if backend is None else backend.runtime
        return CombinedTarget(self.targets, self.catalog.target_named, runtime)

    def backend(self, runtime: str | None, settings: Mapping[str, str] | None = None) -> Backend:
        """The runtime that the user has named, or else that of the targets."""
        return self.catalog.backend(runtime or next(iter(self.target().runtimes), None), settings)

    def default_target(self) -> Target:
        entry = self.catalog.targets.get(DEFAULT)
        return Target(DEFAULT) if entry is None else entry.target

    def packs(self) -> list[Pack]:
        """The packs that are turned on."""
        names = self.named_packs | {info_of(each).declared.pack for each in self}
        loaded = {pack.name: pack for pack in self.catalog.packs if pack.status == "loaded"}
        for pack in reversed(loaded.values()):  # each comes after those that it needs
            names |= {pack.name, *pack.needs} if pack.is_on or pack.name in names else set()
        return [loaded[name] for name in sorted(loaded.keys() & names, key=str)]

    def operators(self) -> list[Operator]:
        listed = [each for target in self.target().members for each in target.runs or ()]
        declared = [operator for pack in self.packs() for operator in pack.operators]
        return [*declared, *(each for each in listed if isinstance(each, Operator))]

    def decompositions(self) -> list[Rule]:
        """Those of the targets' and the user's packs come first: they know their runtimes best."""
        owners = {self.catalog.target(name).pack for name in self.target().names}
        owners |= {pack.name for pack in self.catalog.packs if pack.is_on}
        owners.discard(self.catalog.standard_pack)
        packs = sorted(self.packs(), key=lambda pack: pack.name not in owners)
        return [rule for pack in packs for rule in pack.decompositions()]

    def supports(self) -> list[Support]:
        found = [support for each in self.target().members if (support := support_of(each))]
        avoided = {name: f"{name} is to be avoided" for name in self.avoided}
        return [*found, Support("--avoid", avoids=avoided)] if avoided else found
