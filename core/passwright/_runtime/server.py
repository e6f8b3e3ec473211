"""The side of a runtime's process that holds the loaded models, and answers requests."""

from __future__ import annotations

import dataclasses
import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from passwright._runtime.onnx_runtime import OnnxRuntime
from passwright._runtime.runtime import (
    Feed,
    LoadedModel,
    LoadOptions,
    Placement,
    Runtime,
    RuntimeFailure,
    Unavailable,
)
from passwright._support.errors import one_line


class Server:
    """Its methods are the requests. Whatever goes wrong is raised as a `RuntimeFailure`."""

    def __init__(self) -> None:
        self._models: dict[Path, Callable[[Feed], Mapping[str, Any]]] = {}
        self._clocks: dict[Path, Callable[[], float]] = {}
        self._kept_inputs: dict[Path, dict[str, Any]] = {}

    def answer(self, runtime: Runtime, request: str, *arguments: Any) -> Any:
        try:
            return getattr(self, request)(runtime, *arguments)
        except RuntimeFailure as error:
            raise type(error)(" ".join(str(error).split())[:600]) from None
        except ImportError as error:
            hint = f"; run: pip install {runtime.package}" if runtime.package else ""
            raise Unavailable(f"{runtime.name} is not installed ({error}){hint}") from None
        except (Exception, SystemExit) as error:
            raise RuntimeFailure(one_line(error, 600)) from None

    def has_kernel(self, runtime: Runtime, options: LoadOptions, domain: str, name: str) -> bool:
        return runtime.has_kernel_on(options, domain, name)

    def load(self, runtime: Runtime, path: Path, options: LoadOptions) -> Placement:
        loaded = self._models[path] = runtime.load(path, options)
        # This thread then does all the work, and its own time leaves out that of other programs.
        is_alone = type(runtime) is OnnxRuntime and (options.threads, options.device) == (1, None)
        is_fine = sys.platform != "win32"  # which counts it in steps of 16 ms
        self._clocks[path] = time.thread_time if is_alone and is_fine else time.perf_counter
        if not isinstance(loaded, LoadedModel):
            return Placement(settings=options.settings)
        stated = {each.name: getattr(loaded, each.name) for each in dataclasses.fields(Placement)}
        stated["settings"] = {**options.settings, **loaded.settings}
        return Placement(**stated)

    def run(self, runtime: Runtime, path: Path, feed: Feed) -> dict[str, Any]:
        return dict(self._models[path](feed))

    def time(self, runtime: Runtime, path: Path, feed: Feed) -> float:
        start = self._clocks[path]()
        self._models[path](feed)
        return self._clocks[path]() - start

    def step(
        self,
        runtime: Runtime,
        path: Path,
        feed: Feed,
        carry: Mapping[str, str],
        is_first: bool,
        in_place: bool,
    ) -> tuple[dict[str, Any], float]:
        model = self._models[path]
        inputs = self._kept_inputs[path] = {**({} if is_first else self._kept_inputs[path]), **feed}
        start = time.perf_counter()
        if in_place and isinstance(model, LoadedModel) and model.run_in_place:
            outputs = dict(model.run_in_place(inputs, carry))
        else:
            outputs = dict(model(inputs))
            inputs |= {name: outputs.pop(output) for output, name in carry.items()}
        return outputs, time.perf_counter() - start

    def unload(self, runtime: Runtime, path: Path) -> None:
        self._clocks.pop(path, None)
        self._kept_inputs.pop(path, None)
        self._models.pop(path, None)


def serve() -> None:
    """Answer pickled requests from standard input until it ends."""
    requests = os.fdopen(sys.stdin.fileno(), "rb")
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # runtimes print
    server = Server()
    while requests.peek(1):
        try:
            runtime, request = pickle.load(requests), pickle.load(requests)
            answer = server.answer(_unpickled(runtime), *request)
        except RuntimeFailure as error:
            answer = error
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _unpickled(data: bytes) -> Runtime:
    try:
        runtime: Runtime = pickle.loads(data)
    except (ImportError, AttributeError) as error:
        raise Unavailable(
            f"another process cannot import the runtime's class ({error}); "
            "put it in a module, or set isolated = False"
        ) from None
    return runtime
