"""The hooks that a pack can implement."""

from collections.abc import Iterable
from typing import Any

import pluggy

from passwright._analysis.custom_ops import Operator
from passwright._passes.instrument import Instrument
from passwright._rewrite.rules import Rule
from passwright._runtime.runtime import Runtime
from passwright._targets.target import Target

PROJECT = "passwright"
API_VERSION = 1

hookimpl = pluggy.HookimplMarker(PROJECT)
_hookspec = pluggy.HookspecMarker(PROJECT)


@_hookspec
def passwright_register_passes(registry: Any) -> None:
    """Add the pack's passes to this `PassRegistry`."""


@_hookspec
def passwright_targets() -> Iterable[Target] | None:
    """The pack's targets."""


@_hookspec
def passwright_operators() -> Iterable[Operator] | None:
    """The pack's custom operators. They count only in a pipeline that uses the pack."""


@_hookspec
def passwright_instruments() -> Iterable[Instrument] | None:
    """The pack's instruments. They watch only a pipeline that uses the pack."""


@_hookspec
def passwright_runtimes() -> Iterable[Runtime] | None:
    """The pack's runtimes, for `--runtime`."""


@_hookspec
def passwright_decompositions() -> Iterable[Rule] | None:
    """Rules that replace a node which a target cannot run. They count where the pack is used."""


@_hookspec(firstresult=True)
def passwright_read_folder(folder: Any) -> Any:
    """The `Generation` of a `Folder` whose conventions the pack knows, or else None."""


NAMES = tuple(
    hook.__name__
    for hook in (
        passwright_register_passes,
        passwright_targets,
        passwright_operators,
        passwright_instruments,
        passwright_runtimes,
        passwright_decompositions,
        passwright_read_folder,
    )
)
