"""Models for OpenCV: `passwright optimize IN -o OUT --target opencv --verify`."""

import passwright
from passwright_opencv import faults
from passwright_opencv.runtime import OpenCv

PASSWRIGHT_API = 1

TARGET = passwright.Target(
    "opencv",
    "What OpenCV runs correctly and fastest",
    runtime="opencv",
    # OpenCV crashes as it fuses some decomposed forms of Gelu. Opset 20 has the operator, and at
    # an older one a recognized Gelu is written again in a form that OpenCV takes.
    add=["recognize_gelu"],
    opsets=(20, None),
    avoids=faults.AVOIDS,
    conditions=faults.CONDITIONS,
    # It keeps the default's portability, which also knows the faults of OpenCV 4.
)


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [TARGET]


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [OpenCv()]
