"""Replacing files so that a failure at any moment leaves the earlier ones whole."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from passwright._io import wire
from passwright._support.errors import ModelError, UsageError
from passwright._tensors.lazy import Tensor, chunks
from passwright._tensors.source import Source


def write_atomically(target: Path, pieces: Iterable[wire.Piece]) -> None:
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise UsageError(f"cannot write {target}: it is not a regular file")
    with _scratch(target) as new:
        _write(new, pieces)
        _replace(new, target)


def write_pair(
    target: Path, graph_for: Callable[[str], bytes], data: Path, weights: Iterable[wire.Piece]
) -> None:
    """A model and its data file. `graph_for` gives the model that names a data file."""
    with _scratch(data) as new_data:
        _write(new_data, weights)
        bridge = data.with_name(f"{data.name}.{secrets.token_hex(4)}")
        with _scratch(target) as new_graph:
            _write(new_graph, [graph_for(data.name)])
            # Two renames cannot be one, so an earlier pair gives way through a third data file.
            if target.exists() and os.path.lexists(data):
                try:
                    _duplicate(new_data, bridge)
                    write_atomically(target, [graph_for(bridge.name)])
                except Exception:
                    bridge.unlink(missing_ok=True)
                    raise
            _replace(new_data, data)
            _replace(new_graph, target)
        bridge.unlink(missing_ok=True)


@contextlib.contextmanager
def _scratch(beside: Path) -> Iterator[Path]:
    path = beside.with_name(f".passwright-{secrets.token_hex(4)}.tmp")
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _write(path: Path, pieces: Iterable[wire.Piece]) -> None:
    """Two threads share the tensors, so that one computes while the other writes."""

    def write_tensor(offset: int, tensor: Tensor) -> None:
        with path.open("r+b") as file:
            file.seek(offset)
            file.writelines(chunks(tensor))
            if file.tell() != offset + tensor.nbytes:
                raise ModelError(f"the data of tensor {tensor.name!r} does not fit its shape")

    offsets, tensors = [], []
    with path.open("xb") as file:
        for piece in pieces:
            if isinstance(piece, bytes):
                file.write(piece)
            else:
                offsets.append(file.tell())
                tensors.append(piece)
                file.seek(piece.nbytes, os.SEEK_CUR)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(write_tensor, offsets, tensors))


def _replace(new: Path, target: Path) -> None:
    if target.is_file():
        shutil.copymode(target, new)
        Source.hold_open(target)
    os.replace(new, target)


def _duplicate(source: Path, copy: Path) -> None:
    try:
        os.link(source, copy)
    except OSError:  # the file system has no hard links
        shutil.copyfile(source, copy)
