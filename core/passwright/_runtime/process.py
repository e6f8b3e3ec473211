"""A runtime in a process of its own, so that a crash or a hang ends only that process."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

from passwright._runtime.runtime import Crashed, Runtime, RuntimeFailure, Unavailable
from passwright._runtime.server import Server

# The process must find the modules that this one does, however they came onto its path.
_SCRIPT = "import sys; sys.path[:] = sys.argv[1:]; import _passwright_script as s; s.serve()"


class RuntimeProcess:
    """It starts with the first request, and again after a crash."""

    def __init__(self) -> None:
        self.generation = 0  # changes whenever the loaded models are lost
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._child is None:
                self._log = tempfile.TemporaryFile()  # noqa: SIM115
                self._child = subprocess.Popen(
                    [sys.executable, "-c", _SCRIPT, *map(os.path.abspath, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},  # it reports usage otherwise
                )
            return self._child

    def answer(self, runtime: Runtime, *request: Any) -> Any:
        try:
            message = pickle.dumps(pickle.dumps(runtime))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise Unavailable(
                f"{runtime!r} cannot be sent to another process ({error}); "
                "put its class in a module, or set isolated = False"
            ) from None
        with self._lock:
            answer = self._exchange(runtime, message + pickle.dumps(request, protocol=5))
        if isinstance(answer, RuntimeFailure):
            raise answer
        return answer

    def _exchange(self, runtime: Runtime, message: bytes) -> Any:
        child, timed_out = self.start(), threading.Event()
        assert child.stdin is not None and child.stdout is not None

        def give_up() -> None:
            timed_out.set()
            child.kill()

        watchdog = threading.Timer(runtime.timeout, give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            child.stdin.write(message)
            child.stdin.flush()
            return pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            ending = self._ending(child)
            self.stop()
            if timed_out.is_set():
                raise Crashed(f"it did not answer within {runtime.timeout:g} seconds") from None
            raise Crashed(ending) from None
        except BaseException:  # an interruption leaves half an exchange in the pipes
            self.stop()
            raise
        finally:
            watchdog.cancel()

    def _ending(self, child: subprocess.Popen[bytes]) -> str:
        status = child.wait()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"it crashed ({how}): {last}" if last else f"it crashed ({how})"

    def stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            self.generation += 1
            child.kill()
            with contextlib.suppress(OSError), self._log, child:
                pass  # leaving closes the pipes, and waits


class InProcess(Server):
    """For a runtime that is not isolated, and for a program that has no Python to start."""

    generation = 0

    def start(self) -> None:
        pass


def _is_frozen() -> bool:
    """In an app made by PyInstaller or Nuitka, `sys.executable` would start the app again."""
    return getattr(sys, "frozen", False) or "__compiled__" in globals() or not sys.executable


_PROCESSES: dict[tuple[int, str], RuntimeProcess] = {}


def process_for(runtime: Runtime) -> RuntimeProcess | InProcess:
    """Runtimes' libraries can clash, so each has its own process. It serves all later runs."""
    if not runtime.isolated or _is_frozen():
        return InProcess()
    key = os.getpid(), runtime.name  # a forked program must not share its parent's pipes
    if key not in _PROCESSES:
        _PROCESSES[key] = RuntimeProcess()
        atexit.register(_PROCESSES[key].stop)
    return _PROCESSES[key]
