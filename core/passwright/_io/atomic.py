"""Replacing files so that a failure at any moment leaves the earlier ones whole."""

from __future__ import annotations

import concurrent.futures
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from passwright._io import wire
from passwright._io.scratch import scratch_files, taking_turns
from passwright._support.errors import ModelError
from passwright._tensors.lazy import Tensor, chunks
from passwright._tensors.source import release


def write_atomically(target: Path, pieces: Iterable[wire.Piece]) -> None:
    with scratch_files(target.parent) as scratch:
        _write(scratch(".tmp"), pieces)
        with taking_turns(target.parent):
            _replace(scratch(".tmp"), target)


def write_pair(
    target: Path,
    graph_for: Callable[[str, Path], bytes],
    choose_data: Callable[[], Path],
    weights: Iterable[wire.Piece],
) -> Path:
    """Write a model and its data file, and return the latter.

    `graph_for` gives the model that names a data file, whose contents are at the given path.
    """
    with scratch_files(target.parent) as scratch:
        new_data, new_graph = scratch(".weights.tmp"), scratch(".tmp")
        _write(new_data, weights)
        with taking_turns(target.parent):
            data = choose_data()
            _write(new_graph, [graph_for(data.name, new_data)])
            # Two renames cannot be one, so an earlier pair gives way through a third data file.
            if target.exists() and os.path.lexists(data):
                bridge = scratch(data.name[len(target.name) :])
                bridge_graph = scratch(".bridge.tmp")
                shutil.copyfile(new_data, bridge)  # onnx refuses a file with two hard links
                _write(bridge_graph, [graph_for(bridge.name, new_data)])
                _replace(bridge_graph, target)
            _replace(new_data, data)
            _replace(new_graph, target)
    return data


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
    if target.is_file() and not target.is_symlink():
        shutil.copymode(target, new)
    release(target, lambda: os.replace(new, target))
