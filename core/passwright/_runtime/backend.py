"""A runtime, with the device and the options that the user has chosen for it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping

from passwright._runtime.onnx_providers import is_cpu
from passwright._runtime.onnx_runtime import LIBRARY, OnnxRuntime
from passwright._runtime.process import process_for
from passwright._runtime.runtime import LoadOptions, Runtime, Unavailable

_ONNXRUNTIME = OnnxRuntime()


@dataclasses.dataclass(frozen=True)
class Backend:
    """Without arguments it is the reference: onnxruntime on the CPU."""

    runtime: Runtime = _ONNXRUNTIME
    device: str | None = None
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if type(self.runtime) is OnnxRuntime:
            object.__setattr__(self, "runtime", _ONNXRUNTIME)
            object.__setattr__(self, "device", None if is_cpu(self.device) else self.device)
        if LIBRARY in self.settings:  # the runtime's process and a reproducer work in other folders
            paths = map(os.path.abspath, self.settings[LIBRARY].split(os.pathsep))
            object.__setattr__(self, "settings", {**self.settings, LIBRARY: os.pathsep.join(paths)})

    @property
    def is_onnxruntime(self) -> bool:
        """On any device, and also under the name that a pack has given to one."""
        return isinstance(self.runtime, OnnxRuntime)

    @property
    def is_reference(self) -> bool:
        return self.runtime is _ONNXRUNTIME and self.device is None

    @property
    def is_exact(self) -> bool:
        return self.runtime.is_exact(self.device)

    @property
    def reference(self) -> Backend:
        """Where the original runs. It needs the same libraries of custom operators."""
        needs_library = self.is_onnxruntime and LIBRARY in self.settings
        return Backend(settings={LIBRARY: self.settings[LIBRARY]} if needs_library else {})

    def load_options(self, *, threads: int | None = None, optimize: bool = True) -> LoadOptions:
        """Raises `Unavailable` for a choice that the runtime would ignore."""
        runtime, devices, keys = self.runtime, self.runtime.devices, self.runtime.settings
        if self.device and devices is not None and not _is_among(self.device, devices):
            raise Unavailable(
                f"{runtime.name} has no device {self.device!r}; it has {', '.join(devices)}"
            )
        if threads and runtime.max_threads and threads > runtime.max_threads:
            raise Unavailable(
                f"{runtime.name} cannot use {threads} threads; its limit is {runtime.max_threads}"
            )
        if keys is not None and (unknown := [key for key in self.settings if key not in keys]):
            known = ", ".join(keys) or "none"
            raise Unavailable(f"{runtime.name} has no option {unknown[0]!r}; it has {known}")
        return LoadOptions(self.device, threads, optimize, dict(self.settings))

    def has_kernel(self, domain: str, name: str) -> bool:
        request = "has_kernel", self.load_options(), domain, name
        return bool(process_for(self.runtime).answer(self.runtime, *request))

    def flags(self) -> list[str]:
        """What chooses it on the command line."""
        options = [f"--runtime-option={key}={value}" for key, value in self.settings.items()]
        return options if self.is_reference else [f"--runtime={self}", *options]

    def __str__(self) -> str:
        return f"{self.runtime.name}:{self.device}" if self.device else self.runtime.name


def _is_among(device: str, devices: Iterable[str]) -> bool:
    return device.lower() in map(str.lower, devices)
