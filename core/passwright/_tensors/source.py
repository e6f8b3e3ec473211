"""A file that tensors read from long after the model was loaded."""

from __future__ import annotations

import os
import threading
import weakref
from pathlib import Path
from typing import BinaryIO, ClassVar

from passwright._support.errors import ModelError


class Source:
    """A file of weights. It is opened for each read, so any number of them fits the limit."""

    _live: ClassVar[weakref.WeakSet[Source]] = weakref.WeakSet()

    def __init__(self, path: Path) -> None:
        self.path = path
        status = path.stat()
        self.size = status.st_size
        self._identity = _identity(status)
        self._held: BinaryIO | None = None
        self._lock = threading.Lock()
        self._live.add(self)

    @classmethod
    def hold_open(cls, path: Path) -> None:
        """Keep tensors that live in `path` readable after the file is replaced."""
        for source in cls._live:
            if source.path == path and source._held is None:
                source._held = path.open("rb")
                weakref.finalize(source, source._held.close)

    def read(self, offset: int, length: int) -> bytes:
        if self._held is not None:
            with self._lock:
                return self._read(self._held, offset, length)
        with self.path.open("rb") as file:
            return self._read(file, offset, length)

    def _read(self, file: BinaryIO, offset: int, length: int) -> bytes:
        if _identity(os.fstat(file.fileno())) != self._identity:
            raise ModelError(f"{self.path} has changed since the model was loaded")
        file.seek(offset)
        return file.read(length)


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
