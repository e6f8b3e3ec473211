"""A target: a named choice of passes, and a statement of what some runtime or device runs."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._device_ops.declaration import Kernel
from passwright._device_ops.groups import QDQ, Group
from passwright._device_ops.selection import KernelSet
from passwright._ir.canonical_ops import suggest_operator
from passwright._support.class_keywords import CLASS_KEYWORDS
from passwright._support.errors import UsageError

Conditions = Mapping[str, Callable[[ir.Node], object]]  # by operators, as in "Add | Sub"
OpsetRange = tuple[int | None, int | None]

_FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
_QUANTIZED_TYPES = ("int4", "uint4", "int8", "uint8", "int16", "uint16")
PLAIN_NAME = re.compile(r"\w[\w.-]*")


@dataclasses.dataclass(frozen=True)
class Target:
    """What `--target NAME` turns on. Only `name` is required.

    `add` and `skip` name passes, and `settings` maps `"pass.attribute"` to a value. `flags` maps
    a command-line flag to such a setting. `runtime` names the runtime in which to verify.
    A target takes over all that the targets in `includes` state, and states only what differs.

    `runs` lists the only operators that the target runs, and `avoids` maps those that it does not
    to the reasons. `conditions` maps operators (`"Add | Sub"`) to a function of the node, and
    `tensors` is a function of each tensor that is not constant; both refuse with `need`.
    A target that lists what it `runs` is a device, and its nodes are grouped into functions unless
    `partitions` is False. `runs` may also hold kernels, groups and `QDQ`s.

    `faults` has the form of `conditions`, for nodes that the runtime takes and then gets wrong, so
    that they cannot be left to the CPU. `legalize` replaces them, or else the run fails.

    `partition_bytes` limits a partition's weights together with the tensors that are alive at once.
    `compile` gets each partition as a model of its own, and returns the nodes that stand for it.

    `opsets` is the lowest and the highest opset that it takes, with None for no limit. `dtypes`
    lists the float types in which it computes, and `quantized` the integer types.

    `portability` has the form of `conditions`. The standard passes do not write a node that fails
    one, but they leave those that a model already has. It replaces that of the default target.
    """

    name: str
    doc: str = ""
    add: Sequence[str] = ()
    skip: Sequence[str] = ()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    includes: Sequence[str] = ()
    flags: Mapping[str, str] = dataclasses.field(default_factory=dict)
    runtime: str | None = None
    runs: Sequence[str | Operator | Group | QDQ] | None = None
    avoids: Mapping[str, str] = dataclasses.field(default_factory=dict)
    conditions: Conditions = dataclasses.field(default_factory=dict)
    faults: Conditions = dataclasses.field(default_factory=dict)
    tensors: Callable[[ir.Value], object] | None = None
    portability: Conditions | None = None
    opsets: OpsetRange = (None, None)
    dtypes: Sequence[str] = ()
    quantized: Sequence[str] = ()
    partitions: bool = True
    partition_bytes: int | None = None
    compile: Callable[[ir.Model], Iterable[ir.Node]] | None = None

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
        if isinstance(self.includes, str) or not all(isinstance(n, str) for n in self.includes):
            raise self._mistake('includes lists the names of targets, as in includes=["ort"]')
        self._check_types_and_opsets()
        self._check_device_fields()
        tables = self.conditions, self.faults, self.portability or {}
        conditions = [entry for table in tables for entry in table.items()]
        if not all(callable(check) for _, check in [*conditions, ("", self.tensors or callable)]):
            raise self._mistake("conditions and tensors take functions that call need(...)")
        for name in operator_names([*(self.runs or ()), *self.avoids, *dict(conditions)]):
            check_operator(name, f"target {self.name!r}")
        kernels_of(self)  # a mistake in a kernel shows as its pack is loaded

    @property
    def is_device(self) -> bool:
        return self.runs is not None

    def _check_device_fields(self) -> None:
        if not (self.is_device or self.includes) and (self.compile or self.partition_bytes):
            raise self._mistake("compile and partition_bytes are for a target that lists its runs")
        if self.compile is not None and not callable(self.compile):
            raise self._mistake("compile takes a function of a model")
        limit = self.partition_bytes
        if limit is not None and not (isinstance(limit, int) and limit > 0):
            raise self._mistake("partition_bytes is a whole number above 0")
        if qdq_of(self) and not (self.quantized or self.includes):
            raise self._mistake('a QDQ needs its types, as in quantized=["uint8"]')

    def _check_types_and_opsets(self) -> None:
        for field, known in (("dtypes", _FLOAT_TYPES), ("quantized", _QUANTIZED_TYPES)):
            given = getattr(self, field)
            if isinstance(given, str) or not all(each in known for each in given):
                raise self._mistake(f"{field} is a list of some of {', '.join(known)}")
        match self.opsets:
            case (int(lowest), int(highest)) if lowest > highest:
                raise self._mistake(f"its lowest opset, {lowest}, is above its highest")
            case (int() | None, int() | None):
                return
        raise self._mistake("opsets is a pair of the lowest and the highest, such as (13, None)")

    def _pass_name(self, given: Any) -> str:
        name = CLASS_KEYWORDS.get(given, {}).get("name") if isinstance(given, type) else given
        if not isinstance(name, str):
            raise self._mistake(f"add and skip take the names of passes, not {given!r}")
        return name

    def _mistake(self, what: str) -> UsageError:
        return UsageError(f"target {self.name!r}: {what}")


def operator_names(entries: Iterable[str | Operator | Group | QDQ]) -> list[str]:
    names = []
    for entry in entries:
        if isinstance(entry, Operator):
            names.append(f"{entry.domain}::{entry.name}")
        elif isinstance(entry, Group):
            names += sorted(entry.operators)
        else:
            text = entry.operators if isinstance(entry, QDQ) else str(entry)
            names += [name.strip() for name in text.split("|")]
    return names


def single_operators(target: Target) -> list[str]:
    """Those that it runs whatever stands around them."""
    return operator_names(each for each in target.runs or () if not isinstance(each, Group | QDQ))


def qdq_of(target: Target) -> dict[str, QDQ]:
    entries = (each for each in target.runs or () if isinstance(each, QDQ))
    return {name: each for each in entries for name in operator_names([each])}


def check_operator(name: str, owner: str) -> None:
    if "::" not in name and not onnx.defs.has(name):
        hint = suggest_operator(name) or "; write a custom one as domain::Name"
        raise UsageError(f"{owner}: ONNX has no operator {name!r}{hint}")


def kernels_of(target: Target) -> KernelSet:
    kernels = tuple(each for each in target.runs or () if isinstance(each, Kernel))
    return _kernel_set(kernels, tuple(target.quantized))


_kernel_set = functools.cache(KernelSet)
