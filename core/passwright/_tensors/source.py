"""A file that tensors read from long after the model was loaded."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from passwright._support.errors import ModelError, cause_of


class Source:
    """A file of weights. It is opened for each read, so any number of them fits the limit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._held: IO[bytes] | None = None
        self._lock = threading.Lock()
        with self._reading(), path.open("rb") as file:
            status = os.fstat(file.fileno())
        self.size, self._identity = status.st_size, _identity(status)
        _LIVE.add(self)

    def read(self, offset: int, length: int) -> bytes:
        with self._reading():
            if self._held is not None:
                with self._lock:
                    return self._read(self._held, offset, length)
            with self.path.open("rb") as file:
                return self._read(file, offset, length)

    def is_at(self, path: Path) -> bool:
        return _identity(path.stat()) == self._identity

    def hold_open(self) -> None:
        """Read through one open file from now on, whatever becomes of its name."""
        if self._held is None:
            self._held = self.path.open("rb")
            weakref.finalize(self, self._held.close)

    def hold_copy(self) -> None:
        """Read from a nameless copy from now on, and close the file itself."""
        assert self._held is not None
        if _identity(os.fstat(self._held.fileno())) != self._identity:
            self._held.close()
            self._held = None  # the next read says that it has changed
            return
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, copy.close)
        with self._held as original:
            original.seek(0)
            shutil.copyfileobj(original, copy)
        copy.flush()
        self._held, self._identity = copy, _identity(os.fstat(copy.fileno()))

    def _read(self, file: IO[bytes], offset: int, length: int) -> bytes:
        if _identity(os.fstat(file.fileno())) != self._identity:
            raise ModelError(f"{self.path} has changed since the model was loaded")
        file.seek(offset)
        return file.read(length)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ModelError(f"cannot read {self.path}: {cause_of(error)}") from None


_LIVE: weakref.WeakSet[Source] = weakref.WeakSet()


def release(path: Path, remove: Callable[[], object]) -> None:
    """Call `remove`, which replaces or deletes `path`, and keep its tensors readable."""
    sources = [source for source in _LIVE if source.path == path and path.is_file()]
    for source in sources:
        source.hold_open()
    try:
        remove()
    except PermissionError:
        if not sources:
            raise
        for source in sources:  # Windows does neither to a file that is open
            source.hold_copy()
        remove()


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
