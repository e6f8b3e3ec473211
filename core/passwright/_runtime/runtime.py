"""What a runtime must offer, and how it can fail."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Feed = Mapping[str, Any]


class RuntimeFailure(Exception):
    """A runtime could not load or run a model. Any error that a runtime raises becomes one."""


class Unsupported(RuntimeFailure):
    """The runtime lacks an operator, a type or an opset, through no fault of the model."""


class Unavailable(RuntimeFailure):
    """The runtime's package or device is not there."""


class Crashed(RuntimeFailure):
    """The runtime ended its process, or did not answer in time."""


@dataclasses.dataclass(frozen=True)
class LoadOptions:
    """How a model is to be loaded. A runtime ignores what it has no choice about."""

    device: str | None = None
    """What follows the colon in `--runtime NAME:DEVICE`."""
    threads: int | None = None
    optimize: bool = True
    """Whether the runtime may rewrite the graph in its own way."""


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

    def load(self, path: Path, options: LoadOptions) -> Callable[[Feed], Mapping[str, Any]]:
        """A function from the model's inputs to its outputs, both by name.

        `path` lies in a folder of its own, in which the runtime may write.
        """
        raise NotImplementedError(f"runtime {self.name!r} has no load method")

    def has_kernel(self, domain: str, name: str) -> bool:
        """Whether it runs a pack's operator itself. If not, it gets the reference body."""
        return False

    def __repr__(self) -> str:
        return f"<runtime {self.name}>"


@dataclasses.dataclass(frozen=True)
class Backend:
    """A runtime, with the device that the user has chosen in it."""

    runtime: Runtime
    device: str | None = None

    def __str__(self) -> str:
        return f"{self.runtime.name}:{self.device}" if self.device else self.runtime.name
