"""Finding the bytes of external tensors, and never outside the model's folder."""

from __future__ import annotations

import os
from pathlib import Path, PurePath

import onnx_ir as ir

from passwright._support.errors import ModelError
from passwright._tensors.lazy import STREAMED_BYTES, Stored, Tensor, is_kind
from passwright._tensors.source import Source


class DataFolder:
    """The folder of one model file."""

    def __init__(self, folder: Path, model_file: Path | None = None) -> None:
        self._folder = folder
        self._allowed = [folder.resolve()]
        # A Hugging Face cache links each file of a snapshot into one folder of blobs.
        if model_file is not None:
            self._allowed.append(model_file.resolve().parent)
        self._sources: dict[str, Source] = {}

    def source(self, location: str) -> Source:
        if location not in self._sources:
            self._sources[location] = Source(self._resolve(location))
        return self._sources[location]

    def _resolve(self, location: str) -> Path:
        outside = ModelError(f"external data {location!r} lies outside the model's folder")
        if "\0" in location or PurePath(location).is_absolute():
            raise outside
        path = Path(os.path.realpath(self._folder / location))
        if not any(path.is_relative_to(folder) for folder in self._allowed):
            raise outside
        if not path.is_file():
            raise ModelError(f"external data file {location!r} is missing")
        return path


def stored(tensor: ir.ExternalTensor, source: Source) -> Tensor:
    """The tensor that `tensor` describes, checked against the size of its file."""
    offset, shape = tensor.offset or 0, tensor.shape.numpy()
    if tensor.dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED) or min((offset, *shape)) < 0:
        raise ModelError(f"tensor {tensor.name!r} has an impossible type, shape or offset")
    if tensor.length and tensor.length != tensor.nbytes:
        raise ModelError(
            f"tensor {tensor.name!r} has {tensor.length} bytes of data, "
            f"but its type and shape need {tensor.nbytes}"
        )
    if offset + tensor.nbytes > source.size:
        raise ModelError(
            f"external data file {os.fspath(tensor.location)!r} is too short: tensor "
            f"{tensor.name!r} ends at byte {offset + tensor.nbytes} of {source.size}"
        )
    found = Stored(source, offset, tensor.dtype, shape)
    result: Tensor = found
    if found.nbytes < STREAMED_BYTES and not tensor.doc_string:
        result = found.in_memory()
    else:
        found.doc_string = tensor.doc_string
    result.name = tensor.name
    result.metadata_props.update(tensor.metadata_props)
    return result


def readable(tensor: Tensor) -> Tensor:
    """`tensor`, or for onnx-ir's external kind, which keeps its file open, our own."""
    if not is_kind(tensor, ir.ExternalTensor):
        return tensor
    folder = DataFolder(Path(tensor.base_dir).absolute())
    return stored(tensor, folder.source(os.fspath(tensor.location)))
