"""Models for tract: `passwright optimize IN -o OUT --target tract --verify`."""

import passwright
from passwright_tract.runtime import Tract

PASSWRIGHT_API = 1


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [passwright.Target("tract", "What tract runs correctly and fastest", runtime="tract")]


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [Tract()]
