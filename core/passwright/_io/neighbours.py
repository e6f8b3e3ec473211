"""Which files the models in a folder depend on, so that none of them is overwritten."""

from __future__ import annotations

import contextlib
import functools
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from passwright._io import text, unsupported_types, wire
from passwright._support.errors import ModelError

SCRATCH_PREFIX = ".passwright-"
_MAX_LINKS = 40  # in a row, as in Linux
_MAX_TEXT_BYTES = 64 << 20  # a text model that has external data holds no weights itself


def entry(path: str | os.PathLike[str]) -> Path:
    """The one name of a folder entry. If the entry is a link, it is not followed."""
    given = Path(path).absolute()
    found = given.parent.resolve() / given.name
    return functools.reduce(_as_stored, found.parts[1:], Path(found.anchor))


def _as_stored(folder: Path, name: str) -> Path:
    """A file system may ignore case, or how an accent is encoded, and keep one spelling."""
    path = folder / name
    with contextlib.suppress(OSError, ValueError):
        status = path.lstat()
        if not name.isascii() or os.path.samestat(status, (folder / name.swapcase()).lstat()):
            alike = [other for other in os.listdir(folder) if _folded(other) == _folded(name)]
            return path if name in alike or not alike else folder / alike[0]
    return path


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def link_chain(path: str | os.PathLike[str]) -> list[Path]:
    """`path`, and each entry that its links lead through. Replacing any of them changes it."""
    chain = [entry(path)]
    while chain[-1].is_symlink() and len(chain) <= _MAX_LINKS:
        chain.append(entry(chain[-1].parent / chain[-1].readlink()))
    return chain


def is_model(path: Path) -> bool:
    return _read_graph(path) is not None


def data_files(folder: Path, *, ignoring: Path | None = None) -> dict[Path, Path]:
    """Each entry that a model in `folder` or above it reads weights through, with one such model.

    `ignoring` is a model that is about to be replaced. Links to it are ignored as well.
    """
    above = [path for parent in folder.parents for path in parent.glob("*.onnx")]
    found: dict[Path, Path] = {}
    for path in [*above, *sorted(folder.iterdir())]:
        if not (path.name.startswith(SCRATCH_PREFIX) or ignoring in link_chain(path)):
            found |= dict.fromkeys(data_files_of(path), path)
    return found


def data_files_of(model: Path) -> set[Path]:
    proto = _read_graph(model)
    locations = set(_locations(proto)) if proto else set()
    return {each for location in locations for each in link_chain(model.parent / location)}


def _read_graph(path: Path) -> onnx.ModelProto | None:
    """The model without its weights. Backups have all kinds of names, so any file may be one."""
    with contextlib.suppress(OSError, EOFError, DecodeError, ModelError):
        if not path.is_file():
            return None
        size = path.stat().st_size
        if name := text.format_of(path):
            if size > _MAX_TEXT_BYTES:
                return None
            proto = text.parse(path.read_text(encoding="utf-8-sig", errors="replace"), name)
        else:
            with path.open("rb") as file:
                if file.read(1) != wire.FIRST_BYTE and path.suffix != ".onnx":
                    return None
                proto = onnx.ModelProto.FromString(wire.without_weights(file, size))
        return proto if proto.HasField("graph") else None
    return None


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    bodies, attributes = unsupported_types.parts_of(model)
    tensors = [tensor for each in attributes for tensor in (each.t, *each.tensors)]
    for graph in (body for body in bodies if isinstance(body, onnx.GraphProto)):
        tensors += graph.initializer
        tensors += [part for s in graph.sparse_initializer for part in (s.values, s.indices)]
    return [tensor for tensor in tensors if tensor.external_data]


def _locations(model: onnx.ModelProto) -> Iterator[str]:
    for tensor in external_tensors(model):
        for item in tensor.external_data:
            is_path = isinstance(item.value, str) and "\0" not in item.value
            if item.key == "location" and is_path and item.value != wire.IN_MODEL_FILE:
                yield item.value
