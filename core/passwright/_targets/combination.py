"""All the chosen targets, merged into one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import onnx_ir as ir

from passwright._device_ops.groups import QDQ
from passwright._run.legality import Support
from passwright._runtime.onnx_runtime import OnnxRuntime
from passwright._runtime.runtime import Runtime
from passwright._support.errors import UsageError
from passwright._targets import inheritance
from passwright._targets.support import by_operator
from passwright._targets.target import OpsetRange, Target, kernels_of, qdq_of, single_operators

DEFAULT = "default"  # the target that gives the default passes


def _no_target(name: str) -> Target:
    raise UsageError(f"there is no target {name!r}")


class CombinedTarget:
    """What the result is for. Only the order of `members` depends on that of the targets."""

    def __init__(
        self,
        chosen: Iterable[Target] = (),
        lookup: inheritance.Lookup = _no_target,
        runtime: Runtime | None = None,
    ) -> None:
        self._chosen, self._lookup, self._runtime = list(chosen), lookup, runtime
        self.members: Sequence[Target] = inheritance.independent(self._chosen, lookup)
        """The chosen targets that no other includes, each with all that it inherits."""

    @property
    def names(self) -> frozenset[str]:
        """Those of the chosen targets, and of all that they include."""
        return frozenset(target.name for target in self._parts())

    @property
    def is_device(self) -> bool:
        """Whether it lists the only operators that it runs, and leaves the rest to the CPU."""
        return any(each.is_device for each in self.members)

    @property
    def device(self) -> str | None:
        """The device's name, for messages."""
        return "+".join(each.name for each in self.members if each.is_device) or None

    @property
    def partitions(self) -> bool:
        return any(each.is_device and each.partitions for each in self.members)

    @property
    def runtimes(self) -> tuple[str, ...]:
        """Those that the targets name, as `NAME` or `NAME:DEVICE`."""
        return tuple(dict.fromkeys(each.runtime for each in self.members if each.runtime))

    @property
    def is_onnxruntime(self) -> bool:
        """Whether onnxruntime runs all of the result, so that it may hold its own operators."""
        return isinstance(self._runtime, OnnxRuntime | None) and not self.is_device

    @property
    def is_portable(self) -> bool:
        """Whether the default's portability holds. A runtime's target may have its own instead."""
        silent = [each for each in self.members if each.portability is None]
        return len(silent) == len(self.members) or any(t.runtime or t.is_device for t in silent)

    @property
    def opsets(self) -> OpsetRange:
        """The lowest and the highest opset that all targets take. None is no limit."""
        return inheritance.common_opsets(self.members)

    @property
    def dtypes(self) -> tuple[str, ...]:
        """The float types in which it computes, or none if it computes in the model's own."""
        return inheritance.common_types(self.members, "dtypes")

    @property
    def quantized(self) -> tuple[str, ...]:
        """The integer types in which it computes, or none if no target says."""
        return inheritance.common_types(self.members, "quantized")

    @property
    def qdq(self) -> Mapping[str, QDQ]:
        """The operators that the device runs in whole Q/DQ groups, each with its limits.

        A device with `quantized` types but no `QDQ` runs all its operators so, unless it has
        kernels, which take in the Q and DQ around them themselves.
        """
        found: dict[str, QDQ] = {}
        for each in self.members:
            found |= qdq_of(each)
            if each.quantized and not (qdq_of(each) or kernels_of(each).rules):
                found |= {name: QDQ(name, per_channel=True) for name in single_operators(each)}
        return found

    @property
    def partition_bytes(self) -> int | None:
        return min(filter(None, (each.partition_bytes for each in self.members)), default=None)

    @property
    def compile(self) -> Callable[[ir.Model], Iterable[ir.Node]] | None:
        return next((each.compile for each in self.members if each.compile), None)

    def inherited_passes(self, name: str) -> list[str]:
        """The passes that the target `name` adds, and that no chosen target asks for itself."""
        others = [*self._chosen, *(each for each in self._parts() if each.name != name)]
        asked = {added for each in others for added in each.add}
        return [added for added in self._lookup(name).add if added not in asked]

    def _parts(self) -> list[Target]:
        included = (inheritance.ancestors(each, self._lookup).values() for each in self._chosen)
        return [*self._chosen, *(target for group in included for target in group)]


def portability_of(target: CombinedTarget, default: Target) -> Support:
    tables = [each.portability for each in target.members if each.portability is not None]
    if target.is_portable:
        tables.append(default.portability or {})
    return Support(default.name, conditions=by_operator(tables))
