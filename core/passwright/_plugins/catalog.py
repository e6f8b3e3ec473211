"""The contents of a registry: passes, targets and runtimes by name, and their packs."""

from __future__ import annotations

import copy
import dataclasses
import difflib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from passwright._analysis.custom_ops import Operator
from passwright._passes.base import Pass, PassInfo
from passwright._passes.instrument import Instrument
from passwright._rewrite.rules import Rule
from passwright._runtime.backend import Backend
from passwright._runtime.onnx_runtime import OnnxRuntime
from passwright._runtime.runtime import Runtime
from passwright._support.errors import UsageError, suggest
from passwright._targets.combination import DEFAULT
from passwright._targets.inheritance import flattened
from passwright._targets.target import PLAIN_NAME, Target


@dataclasses.dataclass
class Pack:
    """A pack. One that is broken or switched off says why, and contributes nothing."""

    name: str
    distribution: str = ""
    version: str = ""
    status: str = "loaded"
    reason: str = ""
    targets: Sequence[Target] = ()
    operators: Sequence[Operator] = ()
    instruments: Sequence[Instrument] = ()
    runtimes: Sequence[Runtime] = ()
    decompositions: Callable[[], Sequence[Rule]] = tuple
    needs: Sequence[str] = ()
    """The packs without which it is not loaded."""
    file: Path | None = None
    is_on: bool = False
    """Whether it counts in every pipeline, as one does that was added by hand."""
    default_passes: Sequence[str] = ()
    """Those of its passes that join the default pipeline."""
    read_folder: Callable[..., Any] = lambda folder: None


class TargetEntry(NamedTuple):
    target: Target
    pack: str | None


class Catalog:
    """While a `pack` is loaded, it fills a catalog of its own, which `merge` then takes over."""

    def __init__(self) -> None:
        self.pack: str | None = None
        self.prefix = ""  # of the names of that pack's passes
        self.passes: dict[str, PassInfo] = {}
        self.targets: dict[str, TargetEntry] = {}
        self.runtimes: dict[str, Runtime] = {}
        self.hints: dict[str, str] = {}
        self.retired: set[str] = set()  # passes that stored pipelines may still name
        self.packs: list[Pack] = []
        self.merged_into: Catalog | None = None

    def copy(self) -> Catalog:
        other = Catalog()
        vars(other).update({name: copy.copy(table) for name, table in vars(self).items()})
        return other

    def add_pass(self, info: PassInfo) -> None:
        if not PLAIN_NAME.fullmatch(info.name):
            raise UsageError(f"{info.name!r} cannot be the name of a pass")
        info.declared.pack, info.lookup = self.pack, self.new_pass
        self._refuse_duplicate(info)
        self.passes[info.name] = info

    def add_target(self, target: Target) -> None:
        if not isinstance(target, Target) or not PLAIN_NAME.fullmatch(target.name):
            raise UsageError(f"{target!r} is not a Target with a plain name")
        self._refuse_duplicate_target(target.name)
        self.targets[target.name] = TargetEntry(target, self.pack)

    def add_runtime(self, runtime: Runtime) -> None:
        if not isinstance(runtime, Runtime) or not PLAIN_NAME.fullmatch(runtime.name):
            raise UsageError(f"{runtime!r} is not a Runtime with a plain name")
        self._refuse_duplicate_runtime(runtime.name)
        self.runtimes[runtime.name] = runtime

    def merge(self, other: Catalog) -> None:
        """Take over all of `other`, or raise and take nothing."""
        for info in other.passes.values():
            self._refuse_duplicate(info)
        for name in other.targets:
            self._refuse_duplicate_target(name)
        for name in other.runtimes:
            self._refuse_duplicate_runtime(name)
        self.passes |= other.passes
        self.targets |= other.targets
        self.runtimes |= other.runtimes
        self.hints = other.hints | self.hints
        self.retired |= other.retired
        other.merged_into = self

    def find(self, name: str) -> PassInfo | None:
        return self.passes.get(name) or self.passes.get(name.strip().replace("-", "_"))

    def info(self, name: str) -> PassInfo:
        if (found := self.find(name)) is None:
            raise UsageError(self.why_missing(name.strip()))
        return found

    def new_pass(self, name: str, /, **attrs: Any) -> Pass:
        return (self.merged_into or self).info(name).new(attrs)

    def target(self, name: str) -> TargetEntry:
        name = name.strip()
        if name not in self.targets:
            hint = self._why_absent(name) or suggest(name, self.targets)
            known = f"; the targets are {', '.join(sorted(self.targets)) or 'none'}"
            known += ", and pip installs the packs that bring others"
            raise UsageError(f"no installed pack has the target {name!r}{hint or known}")
        return self.targets[name]

    @property
    def standard_pack(self) -> str | None:
        """The pack that gives the default passes."""
        return self.targets[DEFAULT].pack if DEFAULT in self.targets else None

    def target_named(self, name: str) -> Target:
        return self.target(name).target

    def could_be_target(self, name: str) -> bool:
        """Whether a name is a target's, or is nearer to one than to any pass's."""
        nearest = difflib.get_close_matches(name, [*self.targets, *self.passes], n=1)
        return name in self.targets or (
            name not in self.hints and bool(self.targets.keys() & nearest)
        )

    def whole_target(self, name: str) -> Target:
        """The target, with all that it inherits."""
        return flattened(self.target_named(name), self.target_named)

    def runtime(self, name: str) -> Runtime:
        known = {OnnxRuntime.name: OnnxRuntime(), **self.runtimes}
        if name not in known:
            hint = self._why_absent(name) or suggest(name, known)
            listed = f"; the runtimes are {', '.join(sorted(known))}"
            raise UsageError(f"no installed pack has the runtime {name!r}{hint or listed}")
        return known[name]

    def backend(self, name: str | None, settings: Mapping[str, str] | None = None) -> Backend:
        """`NAME` or `NAME:DEVICE`."""
        runtime, _, device = (name or OnnxRuntime.name).strip().partition(":")
        return Backend(self.runtime(runtime), device or None, dict(settings or {}))

    def operators(self) -> list[Operator]:
        return [operator for pack in self.packs for operator in pack.operators]

    def why_missing(self, name: str) -> str:
        if name in self.targets:
            return f"there is no pass {name!r}; that is a target, which --target chooses"
        if hint := self.hints.get(name) or self.hints.get(name.replace("-", "_")):
            return f"there is no pass {name!r}: {hint}"
        prefix, dot, _ = name.partition(".")
        hint = self.why_pack_is_absent(prefix) if dot else ""
        if not hint and self.is_of_absent_pack(name):
            hint = f"; no installed pack has the prefix {prefix!r}{self._why_absent(prefix)}"
        longer = sorted(each for each in self.passes if each.endswith(f".{name}"))
        near = f"; did you mean {longer[0]!r}?" if longer else suggest(name, self.passes)
        return f"there is no pass {name!r}{hint}{near}"

    def is_of_absent_pack(self, pass_name: str) -> bool:
        prefix, dot, _ = pass_name.partition(".")
        return bool(dot) and not any(each.startswith(f"{prefix}.") for each in self.passes)

    def why_pack_is_absent(self, name: str) -> str:
        """A clause for a message, or nothing if no such pack is broken or switched off."""
        pack = next((p for p in self.packs if p.name == name and p.status != "loaded"), None)
        return f"; the pack {name!r} is {pack.status}: {pack.reason}" if pack else ""

    def _why_absent(self, name: str) -> str:
        return self.why_pack_is_absent(name) or (
            f"; {self.hints[name]}" if name in self.hints else ""
        )

    def _refuse_duplicate(self, info: PassInfo) -> None:
        if first := self.passes.get(info.name):
            places = [f"{_owner(each.declared.pack)} ({each.origin})" for each in (first, info)]
            raise UsageError(
                f"pass {info.name!r} is registered twice: by {places[0]} and by {places[1]}"
            )

    def _refuse_duplicate_target(self, name: str) -> None:
        if name in self.targets:
            raise UsageError(
                f"target {name!r} already belongs to {_owner(self.targets[name].pack)}"
            )

    def _refuse_duplicate_runtime(self, name: str) -> None:
        if name in (*self.runtimes, OnnxRuntime.name):
            raise UsageError(f"there is already a runtime {name!r}")


def _owner(pack: str | None) -> str:
    return "this program" if pack is None else f"pack {pack!r}"
