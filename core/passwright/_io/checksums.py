"""The SHA-1 digests that a model may state for its external data."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

from passwright._io import neighbours
from passwright._support.errors import ModelError
from passwright._tensors.source import Source

_KEY = "checksum"
_BLOCK = 1 << 22


def check(model: onnx.ModelProto, source_at: Callable[[str], Source]) -> bool:
    """Raise if the data is not what the model says. Returns whether it says anything."""

    @functools.cache
    def digest(location: str, start: int = 0, length: int | None = None) -> str:
        source = source_at(location)
        return _digest(source, start, source.size if length is None else length)

    stated = [(name, entries) for name, entries in _external(model) if _KEY in entries]
    for name, entries in stated:
        location, wanted = entries.get("location", ""), entries[_KEY].strip().lower()
        span = [entries.get("offset", "0"), entries.get("length", "")]
        if wanted == digest(location):
            continue
        # The specification means the whole file, but some tools digest each tensor by itself.
        if not all(map(str.isdecimal, span)) or wanted != digest(location, *map(int, span)):
            raise ModelError(
                f"external data file {location!r} does not match the checksum of tensor {name!r}"
            )
    return bool(stated)


def of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()


def state(model: onnx.ModelProto, digest: str) -> None:
    for tensor in neighbours.external_tensors(model):
        tensor.external_data.add(key=_KEY, value=digest)


def _external(model: onnx.ModelProto) -> Iterator[tuple[str, dict[str, str]]]:
    for tensor in neighbours.external_tensors(model):
        yield tensor.name, {item.key: str(item.value) for item in tensor.external_data}


def _digest(source: Source, start: int, length: int) -> str:
    digest, end = hashlib.sha1(), min(start + length, source.size)
    for offset in range(start, end, _BLOCK):
        digest.update(source.read(offset, min(_BLOCK, end - offset)))
    return digest.hexdigest()
