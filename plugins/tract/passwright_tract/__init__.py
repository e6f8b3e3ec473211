"""Models for tract: `passwright optimize IN -o OUT --target tract --verify`."""

import passwright
from passwright_tract import faults
from passwright_tract.runtime import Tract
from passwright_tract.stored_shapes import DropSizeNames

PASSWRIGHT_API = 1

TARGET = passwright.Target(
    "tract",
    "What tract runs correctly and fastest",
    runtime="tract",
    add=["tract.drop_size_names"],
    opsets=(14, None),  # which has HardSwish
    avoids=faults.AVOIDS,
    conditions=faults.CONDITIONS,
    portability={},
)


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    registry.add(DropSizeNames)


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [TARGET]


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [Tract()]
