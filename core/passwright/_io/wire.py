"""Protobuf's wire format, as far as needed to pass by large tensors without reading them.

Loading swaps each large payload for a reference to its place in the file. Saving swaps such
references for the payloads again. Both walk the same fields.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from passwright._ir.validation import MAX_NESTING
from passwright._support.errors import ModelError
from passwright._tensors.lazy import STREAMED_BYTES, Tensor

IN_MODEL_FILE = ":model file:"
FIRST_BYTE = b"\x08"  # writers put the IR version first

Piece = bytes | Tensor

# For each message, the fields that lead to tensors.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
_RAW_DATA = 9
# Packed floats and doubles have the very bytes of raw data.
_PACKED = {4: onnx.TensorProto.FLOAT, 10: onnx.TensorProto.DOUBLE}
_FIXED_64, _LENGTH_DELIMITED, _GROUP_START, _GROUP_END, _FIXED_32 = range(1, 6)
_FIXED_WIDTHS = {_FIXED_64: 8, _FIXED_32: 4}


class _Field(NamedTuple):
    number: int  # 0 for a field that has no length
    start: int
    payload: int
    end: int


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            raise EOFError
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("an integer is too long")


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _header(number: int, length: int) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(length)


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    """The fields of a message, but for those inside groups, which ONNX has none of."""
    open_groups = 0
    while start < end:
        file.seek(start)
        number, kind = divmod(_read_varint(file), 8)
        if not number or kind > _FIXED_32:
            raise DecodeError("unknown kind of field")
        if kind in (_GROUP_START, _GROUP_END):
            open_groups += 1 if kind == _GROUP_START else -1
            start = file.tell()
            continue
        length = _FIXED_WIDTHS.get(kind) or _read_varint(file)
        payload = file.tell()
        stop = payload + (length if kind else 0)
        if stop > end:
            raise EOFError
        if not open_groups:
            yield _Field(number if kind == _LENGTH_DELIMITED else 0, start, payload, stop)
        start = stop


def _span(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def length_of(pieces: Sequence[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def _rewrite(
    file: BinaryIO,
    size: int,
    worth_entering: Callable[[str, int, int], bool],
    on_tensor: Callable[[int, int], list[Piece]],
) -> list[Piece]:
    def visit(kind: str, start: int, end: int, depth: int) -> list[Piece]:
        if kind == "tensor":
            return on_tensor(start, end)
        if depth > MAX_NESTING + 1:
            raise ModelError(f"subgraphs nest deeper than the limit of {MAX_NESTING}")
        pieces: list[Piece] = []
        for field in _fields(file, start, end):
            child = _ROUTES[kind].get(field.number)
            if child and worth_entering(child, field.payload, field.end):
                pieces.append(_span(file, start, field.start))
                inner = visit(child, field.payload, field.end, depth + (child == "graph"))
                pieces += [_header(field.number, length_of(inner)), *inner]
                start = field.end
        return [*pieces, _span(file, start, end)]

    return visit("model", 0, size, 0)


def without_weights(file: BinaryIO, size: int) -> bytes:
    """A serialized model in which large tensors are external, at their offsets in `file`."""

    def refer(start: int, end: int) -> list[Piece]:
        data = [f for f in _fields(file, start, end) if f.number in (_RAW_DATA, *_PACKED)]
        if len(data) != 1 or data[0].end - data[0].payload < STREAMED_BYTES:
            return [_span(file, start, end)]
        [field] = data
        rest = _span(file, start, field.start) + _span(file, field.end, end)
        tensor = onnx.TensorProto.FromString(rest)
        is_raw = _PACKED.get(field.number, tensor.data_type) == tensor.data_type
        has_more = tensor.external_data or tensor.float_data or tensor.double_data
        if has_more or not is_raw or tensor.data_type == tensor.STRING:
            return [_span(file, start, end)]
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value=IN_MODEL_FILE)
        tensor.external_data.add(key="offset", value=str(field.payload))
        tensor.external_data.add(key="length", value=str(field.end - field.payload))
        return [tensor.SerializeToString()]

    def is_large(kind: str, start: int, end: int) -> bool:
        # Exporters' stack traces alone take a few kilobytes in every node.
        return end - start >= STREAMED_BYTES * (16 if kind == "node" else 1)

    pieces = _rewrite(file, size, is_large, refer)
    return b"".join(piece for piece in pieces if isinstance(piece, bytes))


def with_weights(model: bytes, tensors: Sequence[Tensor]) -> list[Piece]:
    """The pieces of a single file, from a model whose references give an index as their offset."""
    marker = IN_MODEL_FILE.encode()

    def fill(start: int, end: int) -> list[Piece]:
        proto = onnx.TensorProto.FromString(model[start:end])
        place = {entry.key: entry.value for entry in proto.external_data}
        if place.get("location") != IN_MODEL_FILE:
            return [model[start:end]]
        tensor = tensors[int(place["offset"])]
        proto.ClearField("external_data")
        proto.ClearField("data_location")
        return [proto.SerializeToString(), _header(_RAW_DATA, tensor.nbytes), tensor]

    def has_marker(kind: str, start: int, end: int) -> bool:
        return model.find(marker, start, end) >= 0

    return _rewrite(io.BytesIO(model), len(model), has_marker, fill)
