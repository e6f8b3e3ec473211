"""What a runtime must offer, and how it can fail."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

Feed = Mapping[str, Any]


class RuntimeFailure(Exception):
    """A runtime could not load or run a model. Any error that a runtime raises becomes one."""


class Unsupported(RuntimeFailure):
    """The runtime lacks an operator, a type or an opset, through no fault of the model."""


class Unavailable(RuntimeFailure):
    """The runtime's package or device is not there, or it cannot do what the options ask."""


class DeviceUnused(Unavailable):
    """The device is there, but the runtime has left the whole model to the CPU."""


class Crashed(RuntimeFailure):
    """The runtime ended its process, or did not answer in time."""


@dataclasses.dataclass(frozen=True)
class LoadOptions:
    """How a model is to be loaded."""

    device: str | None = None
    """What follows the colon in `--runtime NAME:DEVICE`."""
    threads: int | None = None
    optimize: bool = True
    """True asks for the runtime's defaults, as users load a model. False asks for its most exact
    results: no rewriting of the graph, and no narrower float type."""
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """What the user gave as `--runtime-option KEY=VALUE`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement:
    """Where and how a loaded model really runs."""

    device: str | None = None
    on_device: Sequence[str] = ()
    """The operator of each node that the device runs, if the device is not the CPU."""
    on_cpu: Sequence[str] = ()
    """The operator of each node that fell back to the CPU."""
    dtype: str = "float32"
    """The type in which it computes what the model declares as float32."""
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """What a user must set to get the same results. The user's own options are added to them."""

    @property
    def is_half_precision(self) -> bool:
        return self.dtype in ("float16", "bfloat16")

    def fallbacks(self) -> str:
        """Such as `2 Cast, 1 Gather`."""
        counts = collections.Counter(self.on_cpu).most_common()
        return ", ".join(f"{count} {operator}" for operator, count in counts)

    def __str__(self) -> str:
        """Empty if there is nothing to tell."""
        settings = " ".join(f"{key}={value}" for key, value in self.settings.items())
        parts = [
            self.device and f"on {self.device}",
            self.dtype != "float32" and f"computing in {self.dtype}",
            settings and f"with {settings}",
            self.on_cpu and f"but for {self.fallbacks()} on the CPU",
        ]
        return ", ".join(str(part) for part in parts if part)


@dataclasses.dataclass(frozen=True)
class LoadedModel(Placement):
    """What `Runtime.load` returns in place of a bare function, to say where the model runs."""

    run: Callable[[Feed], Mapping[str, Any]]
    run_in_place: Callable[[Feed, Mapping[str, str]], Mapping[str, Any]] | None = None
    """Like `run`, but it writes each output of the mapping into the array of the input named."""

    def __call__(self, feed: Feed) -> Mapping[str, Any]:
        return self.run(feed)


class Runtime:
    """Subclass it, set `name`, write `load`, and return one from `passwright_runtimes`.

    It works in a process of its own, so that a crash or a hang is only a verdict. That process
    imports the class from its module. A class that cannot be imported sets `isolated = False`.
    """

    name = ""
    package = ""
    """What to `pip install` if an import in `load` fails."""
    isolated = True
    timeout = 600.0
    """The seconds that loading, or one run, may take."""
    devices: Collection[str] | None = None
    """The only devices that it has, such as `["cpu"]`. With None, `load` checks the device."""
    max_threads: int | None = None
    settings: Collection[str] | None = ()
    """The keys that it takes in `--runtime-option`. With None, `load` checks them."""

    def load(self, path: Path, options: LoadOptions) -> Callable[[Feed], Mapping[str, Any]]:
        """A function from the model's inputs to its outputs, both by name, or a `LoadedModel`.

        `path` lies in a folder of its own, in which the runtime may write.
        """
        raise NotImplementedError(f"runtime {self.name!r} has no load method")

    def has_kernel(self, domain: str, name: str) -> bool:
        """Whether it runs a pack's operator itself. If not, it gets the reference body."""
        return False

    def has_kernel_on(self, options: LoadOptions, domain: str, name: str) -> bool:
        """Override it in place of `has_kernel` if the answer depends on the device or settings."""
        return self.has_kernel(domain, name)

    def is_exact(self, device: str | None) -> bool:
        """Whether, without `optimize`, it runs each node as written, over its types' whole range.

        Verification then also gives it extreme inputs, and may compare inner values.
        """
        return False

    def __repr__(self) -> str:
        return f"<runtime {self.name}>"
