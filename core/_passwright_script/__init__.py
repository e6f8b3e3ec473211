"""The entry points of Passwright's own processes.

They tune the interpreter before `passwright` is imported, which a library may not do to its host.
"""

import gc
import os
import signal
import sys
from typing import NoReturn

from _passwright_script.imports import import_onnx_ir

_INTERRUPTED, _BROKEN_PIPE = 130, 141


class _Terminated(KeyboardInterrupt):
    """Unwinds the stack like Ctrl-C, so that temporary files are removed."""


def _terminate(number: int, frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # a closing terminal may send it twice
    raise _Terminated(128 + number)


def run() -> NoReturn:
    """The console script."""
    for number in signal.Signals:
        is_ignored = signal.getsignal(number) == signal.SIG_IGN  # as under nohup
        if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT") and not is_ignored:
            signal.signal(number, _terminate)
    try:
        gc.disable()  # importing makes no garbage, yet would set off many collections
        import_onnx_ir()
        from passwright._cli.main import main
        from passwright._plugins.loader import has_loaded_other_packs

        # A model is many small objects that all stay alive, so frequent collections are futile.
        gc.freeze()
        gc.set_threshold(200_000)
        gc.enable()
        status = main()
        sys.stdout.flush()
        # Freeing the model takes a twentieth of a run, but other packs may have files to close.
        if not has_loaded_other_packs():
            gc.freeze()
    except _Terminated as signalled:
        [status] = signalled.args
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:  # as under `| head`; the flush at exit would fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _BROKEN_PIPE
    sys.exit(status)


def serve() -> None:
    """A runtime's process. Its parent decides when it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    import_onnx_ir()
    from passwright._runtime import server

    gc.freeze()
    gc.enable()
    server.serve()
