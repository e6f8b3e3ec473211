"""Reading a model file, leaving its weights where they are."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from passwright._io import checksums, neighbours, protos, text, wire
from passwright._io.side_files import attach_side_files
from passwright._ir.validation import MAX_NESTING
from passwright._support.argument_checks import PATH, accepts
from passwright._support.errors import ModelError, cause_of
from passwright._tensors import external
from passwright._tensors.lazy import Tensor
from passwright._tensors.source import Source

DATA_FILES = "passwright.data_files"  # in `graph.meta`: its data files, and the links to them
MODEL_FILE = "passwright.model_file"
HAS_CHECKSUMS = "passwright.has_checksums"


ModelSource = ir.Model | onnx.ModelProto | str | os.PathLike[str]


@accepts(path=PATH)
def load(path: str | os.PathLike[str]) -> ir.Model:
    """Read a model in the format that its extension names. Weights are read only when needed."""
    try:
        return _load(Path(path).absolute())
    except OSError as error:
        raise ModelError(f"{os.fspath(path)}: {cause_of(error)}") from None
    except ModelError as error:
        raise ModelError(f"{os.fspath(path)}: {error}") from None


def size_on_disk(model: ir.Model) -> int:
    """The bytes of the files that a model was loaded from."""
    files = {model.graph.meta[MODEL_FILE], *model.graph.meta[DATA_FILES]}
    return sum(path.stat().st_size for path in {file.resolve() for file in files})


def as_model(source: ModelSource) -> ir.Model:
    if isinstance(source, ir.Model):
        return source
    return protos.from_proto(source) if isinstance(source, onnx.ModelProto) else load(source)


def _load(path: Path) -> ir.Model:
    if not stat.S_ISREG(path.stat().st_mode):
        raise ModelError("is a directory" if path.is_dir() else "is not a regular file")
    own, folder = Source(path.resolve()), external.DataFolder(path.parent, path)
    locations: set[str] = set()
    data_files: set[Path] = set()

    def locate(tensor: ir.ExternalTensor) -> Tensor:
        location = os.fspath(tensor.location)
        if location == wire.IN_MODEL_FILE:
            return external.stored(tensor, own)
        source = folder.source(location)
        if location not in locations:
            locations.add(location)
            data_files.update(neighbours.link_chain(path.parent / location))
        return external.stored(tensor, source)

    proto = _read(path, own)
    try:
        has_checksums = checksums.check(proto, folder.source)
        model = protos.adopt(proto, locate)
    finally:
        # A run replaces a graph before its data, so the data that was found belongs to this one.
        if not own.is_at(path):
            raise ModelError("it has changed while it was read")
    model.graph.meta[HAS_CHECKSUMS] = has_checksums
    attach_side_files(model, path.parent)
    model.graph.meta[MODEL_FILE] = neighbours.entry(path)
    model.graph.meta[DATA_FILES] = frozenset(data_files)
    return model


def _read(path: Path, source: Source) -> onnx.ModelProto:
    head = source.read(0, 64)
    if not head:
        raise ModelError("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise ModelError("this is a Git LFS pointer, not the model; run 'git lfs pull'")
    if name := text.format_of(path):
        return text.parse(path.read_text(encoding="utf-8-sig", errors="replace"), name)
    started_well = head.startswith(wire.FIRST_BYTE)
    try:
        with path.open("rb") as file:
            return onnx.ModelProto.FromString(wire.without_weights(file, source.size))
    except EOFError:
        cause = "the file is truncated" if started_well else "not an ONNX model"
    except DecodeError as error:
        cause = "the file is corrupt" if started_well else "not an ONNX model"
        if re.search("alloc|memory", str(error), re.IGNORECASE):
            raise MemoryError from None
        if "depth" in str(error).lower():
            cause = f"subgraphs nest deeper than the limit of {MAX_NESTING}"
    raise ModelError(cause)
