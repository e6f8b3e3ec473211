"""Writing the model after each pass that changes it."""

from __future__ import annotations

import re
from pathlib import Path

import onnx_ir as ir

from passwright._io import protos
from passwright._io.atomic import write_atomically
from passwright._io.saving import is_streamed, may_be_external
from passwright._ir import names
from passwright._passes.instrument import Instrument
from passwright._support.errors import UsageError, cause_of
from passwright._tensors import external
from passwright._tensors.lazy import Tensor, chunks, is_kind


class Dumper(Instrument):
    """All the snapshots share one data file, which gets each weight once."""

    separates_passes = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0
        self._places: dict[int, tuple[Tensor, protos.Place]] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise UsageError(f"the dump folder {folder} is not empty")
        except OSError as error:
            raise UsageError(f"cannot write {folder}: {cause_of(error)}") from None

    def before_run(self, model: ir.Model) -> None:
        self._write("input", model)

    def after_pass(self, name: str, model: ir.Model, changes: int) -> None:
        if changes:
            copy = model.clone()
            names.uniquify(copy)
            self._write(name, copy)

    def _write(self, name: str, model: ir.Model) -> None:
        stem = re.sub(r"[^\w.-]", "_", name)
        path = self._folder / f"{self._count:03}-{stem}.onnx"
        try:
            write_atomically(path, [protos.to_proto(model, self._place).SerializeToString()])
        except OSError as error:
            raise UsageError(f"cannot write {path}: {cause_of(error)}") from None
        self._count += 1

    def _place(self, tensor: Tensor) -> protos.Place | None:
        is_weight = is_streamed(tensor) and may_be_external(tensor)
        if not is_weight and not is_kind(tensor, ir.ExternalTensor):
            return None
        if id(tensor) not in self._places:
            with (self._folder / "weights.data").open("ab") as file:
                file.write(bytes(-file.tell() % 64))
                self._places[id(tensor)] = tensor, ("weights.data", file.tell(), tensor.nbytes)
                file.writelines(chunks(external.readable(tensor)))
        return self._places[id(tensor)][1]
