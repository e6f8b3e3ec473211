"""Running each optimizer as its users would, and measuring the process."""

import os
import subprocess
import sys
import tempfile
import threading
import time

_ONNXSCRIPT = """
import sys, os, onnx_ir as ir, onnxscript.optimizer as optimizer
model = ir.load(sys.argv[1])
optimizer.optimize(model)
external = os.path.exists(sys.argv[1] + ".data")
ir.save(model, sys.argv[2], external_data="model.onnx.data" if external else None)
"""
_ONNXOPTIMIZER = """
import sys, onnx, onnxoptimizer
onnx.save(onnxoptimizer.optimize(onnx.load(sys.argv[1])), sys.argv[2])
"""
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(str(usage.ru_maxrss))
sys.exit(1 if status else 0)
"""


def command(tool, source, result):
    """The command line with which a user would run `tool`, with its defaults."""
    python, files = sys.executable, [str(source), str(result)]
    ours = [os.environ.get("PASSWRIGHT", "passwright"), "optimize", files[0], "-o", files[1]]
    return {
        "passwright": ours,
        "passwright-opset23": [*ours, "--opset", "23"],
        "passwright-ort": [*ours, "--target", "ort"],
        "onnxscript": [python, "-c", _ONNXSCRIPT, *files],
        "onnxslim": [python, "-m", "onnxslim", *files],
        "onnxsim": [python, "-m", "onnxsim", *files],
        "onnxoptimizer": [python, "-c", _ONNXOPTIMIZER, *files],
    }[tool]


def run(argv, timeout=300):
    """Run a command; return (error or None, wall seconds, peak resident MiB)."""
    with tempfile.TemporaryFile("w+") as log, tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        # A child inherits this process's peak on fork, so a small launcher measures it instead.
        process = subprocess.Popen(
            [sys.executable, "-S", "-c", _LAUNCHER, usage.name, *argv],
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        timer = threading.Timer(timeout, os.killpg, (process.pid, 9))
        timer.start()
        code = process.wait()
        timer.cancel()
        seconds = time.perf_counter() - start
        log.seek(0)
        lines = log.read().strip().splitlines() or [f"exit {code}"]
        return (lines[-1][:160] if code else None), seconds, int(usage.read() or 0) // 1024
