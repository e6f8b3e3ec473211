"""Models for MNN: `passwright optimize IN -o OUT --target mnn --verify`."""

import passwright
from passwright_mnn.runtime import Mnn

PASSWRIGHT_API = 1


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [passwright.Target("mnn", "What MNN runs correctly and fastest", runtime="mnn")]


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [Mnn()]
