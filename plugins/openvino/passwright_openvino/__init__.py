"""Models for OpenVINO: `passwright optimize IN -o OUT --target openvino --verify`."""

import passwright
from passwright_openvino.runtime import OpenVino

PASSWRIGHT_API = 1


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [passwright.Target("openvino", "What OpenVINO runs correctly and fastest", runtime="openvino")]


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [OpenVino()]
