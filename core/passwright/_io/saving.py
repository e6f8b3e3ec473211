"""Writing a model: as text, as one file, or with its weights beside it."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnx_ir as ir

from passwright._io import checksums, destinations, neighbours, protos, text, wire
from passwright._io.atomic import write_atomically, write_pair
from passwright._io.loading import DATA_FILES, HAS_CHECKSUMS, MODEL_FILE
from passwright._io.side_files import write_side_files
from passwright._ir import walk
from passwright._support.argument_checks import FLAG, MODEL, PATH, accepts
from passwright._support.errors import ModelError, UsageError, cause_of
from passwright._tensors import external
from passwright._tensors.lazy import STREAMED_BYTES, Tensor, is_kind
from passwright._tensors.sparse import Sparse

MAX_SINGLE_FILE = 2**31 - 1  # protobuf's limit
_INLINE_LIST_BYTES = 1 << 20


@accepts(model=MODEL, path=PATH, external_data=FLAG)
def save(
    model: ir.Model | onnx.ModelProto,
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
) -> list[Path]:
    """Write a model in the format that the extension names, streaming its weights.

    Weights go to a data file if `external_data` says so. By default they do if the model came
    that way, or if it is too large for one file. Returns the files that were written.
    """
    if isinstance(model, onnx.ModelProto):
        model = protos.from_proto(model)
    try:
        inputs = input_files(model, neighbours.entry(path))
        target = destinations.for_model(path, inputs)
        side_files = write_side_files(model, target.parent)
        return [*_save(model, target, inputs, external_data), *side_files]
    except OSError as error:
        raise UsageError(f"cannot write {os.fspath(path)}: {cause_of(error)}") from None


def save_with_data_file(
    model: ir.Model, target: Path, data_name: str | None, external_data: bool | None
) -> list[Path]:
    """As `save`, into a new folder. A data file gets this name, unless that is taken."""
    data = target.with_name(data_name) if data_name else None
    return _save(
        model, target, frozenset(), external_data, None if data and data.exists() else data
    )


def input_files(model: ir.Model, output: Path) -> frozenset[Path]:
    """The data files that the model came with, unless `output` replaces that very model."""
    is_in_place = model.graph.meta.get(MODEL_FILE) == output
    return frozenset(() if is_in_place else model.graph.meta.get(DATA_FILES, ()))


def _save(
    model: ir.Model,
    target: Path,
    inputs: frozenset[Path],
    external_data: bool | None,
    data: Path | None = None,
) -> list[Path]:
    for tensor, put in walk.tensor_slots(model):
        if is_kind(tensor, ir.ExternalTensor):
            put(external.readable(tensor))
            external_data = True if external_data is None else external_data
    if name := text.format_of(target):
        write_atomically(target, [text.render(protos.to_proto(model), name)])
        return [target]
    if not (model.graph.meta.get(DATA_FILES) if external_data is None else external_data):
        pieces = _single_file(model)
        if wire.length_of(pieces) <= MAX_SINGLE_FILE:
            write_atomically(target, pieces)
            return [target]
        if external_data is False:
            raise ModelError("the model is over 2 GB, so it needs external data")
    places, weights = _data_layout(model)
    if not weights:
        write_atomically(target, [protos.to_proto(model).SerializeToString()])
        return [target]
    digest = functools.cache(checksums.of_file)

    def graph_for(location: str, contents: Path) -> bytes:
        proto = _with_data(model, location, places)
        if model.graph.meta.get(HAS_CHECKSUMS):
            checksums.state(proto, digest(contents))
        return proto.SerializeToString()

    def choose_data() -> Path:
        return data or destinations.for_data(target, inputs)

    return [target, write_pair(target, graph_for, choose_data, weights)]


def is_streamed(tensor: Tensor) -> bool:
    if is_kind(tensor, ir.TensorProtoTensor):
        raw = tensor.raw
        if raw.int32_data or raw.int64_data or raw.uint64_data:
            return False  # variable-length integers are smaller as they are
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes >= STREAMED_BYTES


def may_be_external(tensor: Tensor) -> bool:
    """Shape inference reads lists of integers, such as a Split's sizes, and only from the model."""
    is_list = len(tensor.shape) <= 1 and tensor.dtype in (ir.DataType.INT64, ir.DataType.INT32)
    least = _INLINE_LIST_BYTES if is_list else STREAMED_BYTES
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes >= least


def _single_file(model: ir.Model) -> list[wire.Piece]:
    tensors: list[Tensor] = []

    def place(tensor: Tensor) -> protos.Place | None:
        if not is_streamed(tensor):
            return None
        tensors.append(tensor)
        return wire.IN_MODEL_FILE, len(tensors) - 1, None

    return wire.with_weights(protos.to_proto(model, place).SerializeToString(), tensors)


def _data_layout(model: ir.Model) -> tuple[list[int | None], list[wire.Piece]]:
    """Each tensor's offset, or None if it stays in the model; and the pieces of the data file."""
    offsets: list[int | None] = []
    pieces: list[wire.Piece] = []
    end = 0
    for tensor, _ in walk.tensor_slots(model):
        if is_kind(tensor, Sparse):
            continue
        if not (is_streamed(tensor) and may_be_external(tensor)):
            offsets.append(None)
            continue
        # Runtimes map whole pages, but padding must stay well below 1% of the tensor.
        alignment = 4096 if tensor.nbytes >= 1 << 20 else 64 if tensor.nbytes >= 1 << 14 else 8
        padding = -end % alignment
        pieces += [bytes(padding), tensor]
        offsets.append(end + padding)
        end += padding + tensor.nbytes
    return offsets, pieces


def _with_data(model: ir.Model, location: str, offsets: Iterable[int | None]) -> onnx.ModelProto:
    remaining = iter(offsets)

    def place(tensor: Tensor) -> protos.Place | None:
        offset = next(remaining)
        return None if offset is None else (location, offset, tensor.nbytes)

    return protos.to_proto(model, place)
