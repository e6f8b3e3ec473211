"""A target: a named choice of passes, and a statement of what some runtime or device runs."""

from __future__ import annotations

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._device_ops.declaration import Kernel
from passwright._device_ops.selection import KernelSet
from passwright._device_ops.signature import TO_NCHW, TO_NHWC
from passwright._ir.canonical_ops import suggest_operator
from passwright._passes.base import class_options
from passwright._rewrite.queries import attr, need
from passwright._run.legality import Support
from passwright._support.errors import UsageError

PLAIN_NAME = re.compile(r"\w[\w.-]*")


@dataclasses.dataclass(frozen=True)
class Target:
    """What `--target NAME` turns on. Only `name` is required.

    `add` and `skip` name passes, and `settings` maps `"pass.attribute"` to a value. `flags` maps
    a command-line flag to such a setting. `runtime` names the runtime in which to verify.

    `runs` lists the only operators that the target runs, and `avoids` maps those that it does not
    to the reasons. `conditions` maps operators (`"Add | Sub"`) to a function of the node, and
    `tensors` is a function of each tensor that is not constant; both refuse with `need`.
    `quantized` lists the integer types in which its kernels also compute. A target that lists
    what it `runs` is a device, and its nodes are grouped into functions unless `partitions` is
    False.
    """

    name: str
    doc: str = ""
    add: Sequence[str] = ()
    skip: Sequence[str] = ()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    flags: Mapping[str, str] = dataclasses.field(default_factory=dict)
    runtime: str | None = None
    runs: Sequence[str | Operator] | None = None
    avoids: Mapping[str, str] = dataclasses.field(default_factory=dict)
    conditions: Mapping[str, Callable[[ir.Node], object]] = dataclasses.field(default_factory=dict)
    tensors: Callable[[ir.Value], object] | None = None
    quantized: Sequence[str] = ()
    partitions: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.doc, str) or isinstance(self.add, str) or isinstance(self.skip, str):
            raise self._mistake("give its passes as add=[...] and skip=[...]")
        for field in ("add", "skip"):
            if not all(isinstance(each, str) for each in getattr(self, field)):
                object.__setattr__(self, field, [self._pass_name(p) for p in getattr(self, field)])
        for flag in self.flags:
            if not re.fullmatch(r"--[a-z][a-z0-9-]*", flag):
                raise self._mistake(f"a flag is written like --max-error, not {flag!r}")
        if isinstance(self.runs, str) or not isinstance(self.avoids, Mapping):
            raise self._mistake('write runs=["Add", ...], and avoids={"IsNaN": "the reason"}')
        if isinstance(self.quantized, str) or not {*self.quantized} <= {"int8", "uint8"}:
            raise self._mistake('quantized lists "int8" or "uint8"')
        if not all(map(callable, [*self.conditions.values(), self.tensors or callable])):
            raise self._mistake("conditions and tensors take functions that call need(...)")
        for name in _operator_names([*(self.runs or ()), *self.avoids, *self.conditions]):
            check_operator(name, f"target {self.name!r}")
        kernels_of(self)  # a mistake in a kernel shows as its pack is loaded

    def _pass_name(self, given: Any) -> str:
        name = class_options(given).get("name") if isinstance(given, type) else given
        if not isinstance(name, str):
            raise self._mistake(f"add and skip take the names of passes, not {given!r}")
        return name

    def _mistake(self, what: str) -> UsageError:
        return UsageError(f"target {self.name!r}: {what}")


def _operator_names(entries: Iterable[str | Operator]) -> list[str]:
    names = []
    for entry in entries:
        if isinstance(entry, Operator):
            names.append(f"{entry.domain}::{entry.name}")
        else:
            names += [name.strip() for name in str(entry).split("|")]
    return names


def check_operator(name: str, owner: str) -> None:
    if "::" not in name and not onnx.defs.has(name):
        hint = suggest_operator(name) or "; write a custom one as domain::Name"
        raise UsageError(f"{owner}: ONNX has no operator {name!r}{hint}")


def support_of(target: Target) -> Support | None:
    """What the target says that it runs, or None if it says nothing."""
    if target.runs is None and not (target.avoids or target.conditions or target.tensors):
        return None
    conditions = collections.defaultdict(list)
    for key, check in target.conditions.items():
        for name in _operator_names([key]):
            conditions[name].append(check)
    runs = None if target.runs is None else frozenset(_operator_names(target.runs))
    kernels = kernels_of(target)
    by_kernels: dict[str, Callable[[ir.Node], object]]
    by_kernels = dict.fromkeys(kernels.operators, kernels.check_alone)
    if kernels.changes_layout:  # those that do not cancel are then left to the CPU
        by_kernels.setdefault("Transpose", functools.partial(_need_layout_change, target))
    return Support(
        target.name,
        runs,
        {name: why for key, why in target.avoids.items() for name in _operator_names([key])},
        dict(conditions),
        target.tensors,
        {name: check for name, check in by_kernels.items() if name not in (runs or ())},
    )


def _need_layout_change(target: Target, node: ir.Node) -> None:
    is_layout = list(attr(node, "perm") or ()) in (TO_NHWC, TO_NCHW)
    need(is_layout, f"{target.name} does not run Transpose")


def kernels_of(target: Target) -> KernelSet:
    kernels = tuple(each for each in target.runs or () if isinstance(each, Kernel))
    return _kernel_set(kernels, tuple(target.quantized))


_kernel_set = functools.cache(KernelSet)
