"""Files that a model's nodes name, such as a device's compiled code."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import onnx_ir as ir

from passwright._io.atomic import write_atomically
from passwright._ir import walk
from passwright._support.errors import UsageError

_OUR_NAME = re.compile(r"[\w-]+\.[0-9a-f]{16}\.bin")


class SideFile(str):
    """A string attribute that names a file. Saving the model writes that file beside it.

    The name comes from the contents, so writing it never changes what another model reads.
    """

    data: bytes

    def __new__(cls, data: bytes, stem: str = "compiled", *, name: str | None = None) -> Self:
        digest = hashlib.sha256(data).hexdigest()[:16]
        self = super().__new__(cls, name or f"{re.sub(r'[^A-Za-z0-9_-]', '_', stem)}.{digest}.bin")
        self.data = bytes(data)
        return self

    def __getnewargs_ex__(self) -> tuple[tuple[bytes], dict[str, str]]:
        return (self.data,), {"name": str(self)}


def _texts(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Attr]]:
    for node in walk.nodes(model) if model.opset_imports.keys() - {""} else ():
        if node.domain:
            yield from ((node, a) for a in node.attributes.values() if isinstance(a.value, str))


def attach_side_files(model: ir.Model, folder: Path) -> None:
    """Read those that a loaded model names, so that they follow it to wherever it is saved."""
    for node, attr in list(_texts(model)):
        is_context = (node.op_type, attr.name) == ("EPContext", "ep_cache_context")
        is_named = is_context and node.attributes.get_int("embed_mode", 1) == 0
        name = attr.value
        if (is_named and Path(name).name == name) or _OUR_NAME.fullmatch(name):
            path = folder / name
            if path.is_file() and path.resolve().parent == folder.resolve():
                side_file = SideFile(path.read_bytes(), name=name)
                node.attributes[attr.name] = ir.AttrString(attr.name, side_file)


def write_side_files(model: ir.Model, folder: Path) -> list[Path]:
    """They go first, so that a model never names a file that is not yet whole."""
    files = {folder / a.value: a.value.data for _, a in _texts(model) if type(a.value) is SideFile}
    for path, data in files.items():
        if not path.exists():
            write_atomically(path, [data])
        elif path.read_bytes() != data:
            raise UsageError(f"cannot write {path}: another file of that name is there")
    return list(files)
