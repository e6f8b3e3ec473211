"""Models for OpenVINO: `passwright optimize IN -o OUT --target openvino --verify`."""

import passwright
from passwright_openvino import faults
from passwright_openvino.runtime import OpenVino

PASSWRIGHT_API = 1

TARGET = passwright.Target(
    "openvino",
    "What OpenVINO runs correctly and fastest",
    runtime="openvino",
    # Opset 14 has HardSwish, which OpenVINO fuses into a Conv, unlike HardSigmoid and Mul.
    opsets=(14, None),
    conditions=faults.CONDITIONS,
    portability={},
)


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [TARGET]


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [OpenVino()]
