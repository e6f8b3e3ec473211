"""A folder of models, and what a pack that knows its conventions says about it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import onnx_ir as ir

from passwright._analysis.custom_ops import Operator
from passwright._analysis.state import State
from passwright._passes.decoding import Decoding
from passwright._runtime.backend import Backend
from passwright._runtime.runnable import runnable
from passwright._runtime.samples import Samples
from passwright._runtime.session import Session
from passwright._verify.verification import Verification


@dataclasses.dataclass
class Folder:
    """What the hook `passwright_read_folder` gets. Files are named by their path within `path`."""

    path: Path
    models: Mapping[str, ir.Model]
    prompts: Sequence[str]
    samples: Samples
    progress: Callable[[str], None]
    _backend: Backend
    _operators: Iterable[Operator]
    _threads: int | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    """What the summary and the report are to tell the user."""

    def load(self, model: ir.Model, *, reference: bool = False) -> Session:
        """A model in the runtime that the result is for, or in the one that originals run in."""
        backend = self._backend.reference if reference else self._backend
        return Session(runnable(model, self._operators, backend), backend, threads=self._threads)


class Generated(NamedTuple):
    text: str
    prompt_tokens: int
    seconds: Sequence[float]
    """For each new token. The first includes the prompt and the encoder."""


class Generation(Protocol):
    """How the models of a folder generate text together."""

    @property
    def names(self) -> Sequence[str]:
        """The models that take part, in the order in which to optimize them."""

    @property
    def new_files(self) -> Sequence[str]:
        """The names that `side_files` may give."""

    def state(self, name: str) -> Sequence[State]: ...

    def decoding(self, name: str, results: Mapping[str, ir.Model]) -> Decoding:
        """The loop as one model's passes see it, given the results of the models before it."""

    def side_files(self, results: Mapping[str, ir.Model]) -> Mapping[str, bytes]:
        """New files for the resulting folder."""

    def verify(self, results: Mapping[str, ir.Model], error: float) -> Verification:
        """Compare the loops. `error` is the relative error that passes have declared."""

    def generate(self, context: int | None, tokens: int) -> Generated:
        """Generate greedily from the first prompt, repeated or cut to `context` tokens."""

    def close(self) -> None:
        """Free the models that it has loaded."""
