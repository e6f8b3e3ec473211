"""onnxoptimizer's functions. Its passes have the same names here."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from passwright._api import optimizer
from passwright._api.building import build_pipeline, names_in
from passwright._io.protos import to_proto
from passwright._plugins.loader import default_registry
from passwright.compat._calls import VERSION, opened

__all__ = ["get_available_passes", "get_fuse_and_elimination_passes", "optimize"]
__version__ = VERSION

# Those whose work another pass does, or no pass needs to.
_OTHER_NAMES = {
    "eliminate_shape_gather": ["eliminate_shape_op"],
    "eliminate_slice_after_shape": ["eliminate_shape_op"],
    "adjust_add": [],
    "nop": [],
}


def optimize(
    model: onnx.ModelProto, passes: Iterable[str] | None = None, fixed_point: bool = False
) -> onnx.ModelProto:
    """The passes always repeat until nothing changes, whatever `fixed_point` says."""
    names = None if passes is None else pass_names(passes)
    return to_proto(optimizer.optimize(opened("optimize", model), passes=names))


def pass_names(passes: Iterable[str]) -> list[str]:
    return [own for name in names_in(passes) for own in _OTHER_NAMES.get(name, [name])]


def get_available_passes() -> list[str]:
    """The default passes, and the other standard ones that remove or fuse nodes."""
    registry = default_registry()
    optional = (
        n for n in registry if n.startswith(("eliminate_", "fuse_")) and not registry[n].needs
    )
    return list(dict.fromkeys([*get_fuse_and_elimination_passes(), *optional]))


def get_fuse_and_elimination_passes() -> list[str]:
    return [each.name for each in build_pipeline()]
