"""Writing a model: as text, as one file, or with its weights beside it."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

import onnx
import onnx_ir as ir

from passwright._io import protos, text, wire
from passwright._io.atomic import write_atomically, write_pair
from passwright._io.loading import DATA_FILES, MODEL_FILE
from passwright._ir import walk
from passwright._support.argument_checks import FLAG, MODEL, PATH, accepts
from passwright._support.errors import ModelError, UsageError, cause_of
from passwright._tensors import external
from passwright._tensors.lazy import STREAMED_BYTES, Tensor, is_kind

MAX_SINGLE_FILE = 2**31 - 1  # protobuf's limit


@accepts(model=MODEL, path=PATH, external_data=FLAG)
def save(
    model: ir.Model | onnx.ModelProto,
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
) -> list[Path]:
    """Write a model in the format that the extension names, streaming its weights.

    Weights go to `<path>.data` if `external_data` says so. By default they do if the model came
    that way, or if it is too large for one file. Returns the files that were written.
    """
    if isinstance(model, onnx.ModelProto):
        model = protos.from_proto(model)
    target = Path(path).absolute().parent.resolve() / Path(path).name
    try:
        return _save(model, target, external_data)
    except OSError as error:
        raise UsageError(f"cannot write {os.fspath(path)}: {cause_of(error)}") from None


def _save(model: ir.Model, target: Path, external_data: bool | None) -> list[Path]:
    is_input = model.graph.meta.get(MODEL_FILE) == target
    # Another model's weights are never overwritten, unless that model is too.
    protected = frozenset() if is_input else model.graph.meta.get(DATA_FILES, frozenset())
    if target in protected:
        raise UsageError(f"cannot write {target}: it holds the input model's weights")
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
    names = (f"{target.name}{f'.{n}' if n else ''}.data" for n in itertools.count())
    data = next(path for path in map(target.with_name, names) if path not in protected)
    graph, weights = _with_data(model, data.name)
    if not weights:
        write_atomically(target, [graph])
        return [target]

    def graph_for(location: str) -> bytes:
        return graph if location == data.name else _with_data(model, location)[0]

    write_pair(target, graph_for, data, weights)
    return [target, data]


def is_streamed(tensor: Tensor) -> bool:
    if is_kind(tensor, ir.TensorProtoTensor):
        raw = tensor.raw
        if raw.int32_data or raw.int64_data or raw.uint64_data:
            return False  # variable-length integers are smaller as they are
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes >= STREAMED_BYTES


def _single_file(model: ir.Model) -> list[wire.Piece]:
    tensors: list[Tensor] = []

    def place(tensor: Tensor) -> protos.Place | None:
        if not is_streamed(tensor):
            return None
        tensors.append(tensor)
        return wire.IN_MODEL_FILE, len(tensors) - 1, None

    return wire.with_weights(protos.to_proto(model, place).SerializeToString(), tensors)


def _with_data(model: ir.Model, location: str) -> tuple[bytes, list[wire.Piece]]:
    """The model's own file, and the pieces of its data file."""
    pieces: list[wire.Piece] = []
    end = 0

    def place(tensor: Tensor) -> protos.Place | None:
        nonlocal end
        if not is_streamed(tensor):
            return None
        # Runtimes map whole pages, but padding must stay well below 1% of the tensor.
        alignment = 4096 if tensor.nbytes >= 1 << 20 else 64 if tensor.nbytes >= 1 << 14 else 8
        padding = -end % alignment
        pieces.extend([bytes(padding), tensor])
        end += padding + tensor.nbytes
        return location, end - tensor.nbytes, tensor.nbytes

    return protos.to_proto(model, place).SerializeToString(), pieces
