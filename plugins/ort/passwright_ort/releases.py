"""The releases of onnxruntime: which one is installed, and which the result needs."""

import contextlib
import importlib.metadata
import re

import onnx_ir as ir

from passwright import Context, Pass, UsageError
from passwright_ort.fusion import DOMAIN

_QUERY_SEQLENS_INPUT = 16  # of GroupQueryAttention
_BUILDS = ("", "-gpu", "-directml", "-openvino", "-webgpu")  # each is a distribution of its own

Release = tuple[int, int]
NOT_CAUSAL: Release = (1, 30)  # the first in which GroupQueryAttention has the attribute `causal`
QUERY_SEQLENS: Release = (1, 32)
_OLDEST: Release = (1, 23)


def release_for(given: str | None) -> Release | None:
    """The one that the user has named, or else the installed one, if there is any."""
    for build in _BUILDS if given is None else ():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            given = given or importlib.metadata.version(f"onnxruntime{build}")
    if given is None:
        return None
    if not (numbers := re.match(r"(\d+)\.(\d+)", given)):
        raise UsageError(f"a release of onnxruntime is written like 1.30, not {given!r}")
    return int(numbers[1]), int(numbers[2])


class NoteRelease(Pass, name="ort.note_release", stage="finish", kind="immutable"):
    """Say which onnxruntime the result needs."""

    def run(self, model: ir.Model, context: Context) -> int:
        if needed := [_first_release(node) for node in context.nodes() if node.domain == DOMAIN]:
            major, minor = max(needed)
            context.note(f"the fusions of the target ort need onnxruntime {major}.{minor} or later")
        return 0


def _first_release(node: ir.Node) -> Release:
    if node.op_type != "GroupQueryAttention":
        return _OLDEST
    if len(node.inputs) > _QUERY_SEQLENS_INPUT:
        return QUERY_SEQLENS
    return NOT_CAUSAL if "causal" in node.attributes else _OLDEST
