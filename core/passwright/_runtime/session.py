"""A model that is loaded in a runtime."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from passwright._io.saving import save
from passwright._runtime.backend import Backend
from passwright._runtime.process import process_for
from passwright._runtime.runtime import DeviceUnused, Feed, Placement, Runtime, RuntimeFailure


class Session:
    """Use it in a `with` statement, which frees its memory. It raises `RuntimeFailure`."""

    placement: Placement

    def __init__(
        self,
        model: ir.Model,
        backend: Backend | Runtime,
        *,
        optimize: bool = True,
        threads: int | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        """`settings` are those of `--runtime-option`, for a `Runtime` that is given itself."""
        if isinstance(backend, Runtime):
            backend = Backend(backend, settings=settings or {})
        self._runtime, self._process = backend.runtime, process_for(backend.runtime)
        self._options = backend.load_options(threads=threads, optimize=optimize)
        self._inputs = {value.name: value for value in model.graph.inputs}
        self._loaded_in: int | None = None
        self._process.start()
        # The runtime may map the file, so the folder stays until the model is unloaded.
        folder = tempfile.mkdtemp(prefix="passwright-")
        self._remove_folder = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._path = Path(folder) / "model.onnx"
        try:
            save(model, self._path)
            self._load()
            if self.placement.on_cpu and not self.placement.on_device:
                left = self.placement.fallbacks()
                raise DeviceUnused(f"{backend} leaves every node to the CPU ({left})")
        except BaseException:
            self.close()
            raise

    def run(self, feed: Feed) -> dict[str, Any]:
        """The outputs by name. Entries of `feed` that are no inputs are left out."""
        outputs: dict[str, Any] = self._ask("run", feed)
        return outputs

    def time(self, feed: Feed) -> float:
        """The seconds that one run takes, inside the runtime's process."""
        return float(self._ask("time", feed))

    def step(
        self, feed: Feed, carry: Mapping[str, str], *, is_first: bool, in_place: bool = False
    ) -> tuple[dict[str, Any], float]:
        """One run of a loop whose state stays in the runtime's process, and its seconds.

        `carry` maps outputs to the inputs that they feed at the next step, and only the other
        outputs are returned. An input that `feed` lacks keeps its value. With `in_place`, a runtime
        that can do so writes each carried output into the array of its input.
        """
        outputs, seconds = self._ask("step", feed, dict(carry), is_first, in_place)
        return outputs, seconds

    def close(self) -> None:
        if self._loaded_in == self._process.generation:
            with contextlib.suppress(RuntimeFailure):
                self._process.answer(self._runtime, "unload", self._path)
        self._loaded_in = None
        self._remove_folder()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self) -> None:
        self.placement = self._process.answer(self._runtime, "load", self._path, self._options)
        self._loaded_in = self._process.generation

    def _ask(self, request: str, feed: Feed, *arguments: Any) -> Any:
        if self._loaded_in != self._process.generation:  # another model has crashed the process
            self._load()
        inputs = {n: typed(self._inputs[n], data) for n, data in feed.items() if n in self._inputs}
        return self._process.answer(self._runtime, request, self._path, inputs, *arguments)


def typed(value: ir.Value, data: Any) -> Any:
    """Data for an input, in the input's type if it is of the same kind, as float64 is for float."""
    if not isinstance(value.type, ir.TensorType):
        return data
    array, wanted = np.asarray(data), value.type.dtype.numpy()
    is_float = array.dtype.kind == "f" and value.type.dtype.is_floating_point()
    if is_float or np.can_cast(array.dtype, wanted, "same_kind"):
        with np.errstate(over="ignore"):
            return array.astype(wanted, copy=False)
    return array
