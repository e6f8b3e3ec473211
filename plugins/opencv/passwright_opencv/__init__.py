"""Models for OpenCV: `passwright optimize IN -o OUT --target opencv --verify`."""

import passwright
from passwright_opencv.runtime import OpenCv

PASSWRIGHT_API = 1


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [passwright.Target("opencv", "What OpenCV runs correctly and fastest", runtime="opencv")]


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [OpenCv()]
