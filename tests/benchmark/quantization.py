"""Run int8 quantizers side by side: quantization.py CORPUS SAMPLES --jsonl FILE.

They see SAMPLES/NAME/calibration, and are judged on SAMPLES/NAME/test, which samples.py writes.
"""

import argparse
import json
import os
import platform
import re
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import detector
import numpy as np
from judge import session
from quantization_figures import plot, sections
from quantizers import RIVALS, command

from tools import run

__all__ = ["plot", "sections"]

ENTRANTS = [
    ("passwright", 0.05),
    ("passwright", 0.02),
    *((name, 0.05 if name == "onnxsim-auto" else None) for name in RIVALS),
]
TIMEOUT = 240


def cpu_name():
    """With its vector instructions, which decide how fast bytes are multiplied."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    found = re.search(r"cpu family\s*: (\d+).*?model name\s*: ([^\n]*)", text, re.DOTALL)
    name = f"{found[2]}, family {found[1]}" if found else platform.machine()
    known = {"avx2": "AVX2", "avx512f": "AVX-512", "avx512_vnni": "VNNI", "avx_vnni": "VNNI"}
    sets = dict.fromkeys(title for flag, title in known.items() if flag in text.split())
    return f"{name} ({', '.join(sets) or 'no AVX2'})"


def accuracy(expected, candidate, feeds):
    """The relative L2 error of the worst output, and the top-1 agreement of the first."""
    squares, agreed = [], []
    for wanted, feed in zip(expected, feeds):
        pairs = list(zip(wanted, candidate.run(None, feed), strict=True))
        if any((e.dtype, e.shape) != (a.dtype, a.shape) for e, a in pairs):
            raise ValueError("an output's type or shape changed")
        squares.append([[np.square(x).sum(dtype=float) for x in (e - a, e)] for e, a in pairs])
        agreed.extend((pairs[0][0].argmax(-1) == pairs[0][1].argmax(-1)).flat)
    lost, total = np.sum(squares, axis=0).T
    return {"error": round(np.sqrt(lost / total).max(), 4), "top1": round(np.mean(agreed), 4)}


def latency_ratio(pair, feed):
    """Candidate / original, by the least CPU time of interleaved runs."""
    times, deadline = ([], []), time.thread_time() + 1
    while len(times[0]) < 4 or time.thread_time() < deadline:
        for side in (0, 1, 1, 0):
            start = time.thread_time()
            pair[side].run(None, feed)
            times[side].append(time.thread_time() - start)
    return round(min(times[1]) / min(times[0]), 3)


def model_bytes(path):
    return sum(file.stat().st_size for file in (path, Path(f"{path}.data")) if file.exists())


def quantize(source, samples, entrant, folder):
    """Write FOLDER/model.onnx, and return the start of its row."""
    quantizer, budget = entrant
    # Some tools write beside their input, and some refuse weights that are linked.
    (copy := folder / "in" / source.name).parent.mkdir(parents=True)
    for file in source.parent.glob(f"{source.name}*"):
        shutil.copy(file, copy.parent)
    argv = command(quantizer, copy, folder / "model.onnx", samples / "calibration", budget)
    before = sum(os.times()[2:4])
    error, seconds, peak = run(argv, TIMEOUT)
    row = {"quantizer": quantizer, "budget": budget, "peak_mib": peak}
    if quantizer == "passwright":
        row["cpu_seconds"] = round(sum(os.times()[2:4]) - before, 1)
    for file in [*copy.parent.iterdir(), *folder.glob("*.whole"), *folder.glob("*.pre")]:
        file.unlink()
    return row | (
        {"fault": "timeout" if seconds >= TIMEOUT else f"crash: {error}"} if error else {}
    )


def quantize_all(source, samples, entrants, home):
    """The rivals run two at a time. Passwright times its recipes, so it has the machine to itself."""

    def start(entrant):
        folder = home / str(entrants.index(entrant))
        return quantize(source, samples, entrant, folder), folder / "model.onnx"

    ours = [start(each) for each in entrants if each[0] == "passwright"]
    rivals = [each for each in entrants if each[0] != "passwright"]
    with ThreadPoolExecutor(2) as pool:  # the slowest is listed last, and starts first
        return ours + list(pool.map(start, rivals[::-1]))[::-1]


def score(source, samples, results):
    feeds = [dict(np.load(path)) for path in sorted(samples.glob("test/*.npz"))]
    original = session(source, optimize=True)
    expected = [original.run(None, feed) for feed in feeds]
    for row, result in results:
        if "fault" in row:
            yield row
            continue
        try:
            candidate = session(result, optimize=True)
            if samples.name == detector.NAME:
                actual = [candidate.run(None, feed)[0] for feed in feeds]
                row |= detector.figures([outputs[0] for outputs in expected], actual)
            else:
                row |= accuracy(expected, candidate, feeds)
        except Exception as problem:
            yield row | {"fault": f"invalid: {problem}"[:160]}
            continue
        row["latency"] = latency_ratio((original, candidate), feeds[0])
        row["bytes"] = model_bytes(result)
        row["size"] = round(row["bytes"] / model_bytes(source), 3)
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--models", default="", help="comma-separated; default: all with samples")
    parser.add_argument("--quantizers", default="", help="comma-separated; default: all")
    parser.add_argument("--jsonl", type=Path, help="append every row")
    args = parser.parse_args()
    entrants = [e for e in ENTRANTS if not args.quantizers or e[0] in args.quantizers.split(",")]
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for samples in sorted(path.parent for path in args.samples.glob("*/test")):
        if args.models and samples.name not in args.models.split(","):
            continue
        home = samples if (samples / "model.onnx").exists() else args.corpus / samples.name
        with tempfile.TemporaryDirectory() as folder:
            results = quantize_all(home / "model.onnx", samples, entrants, Path(folder))
            rows = list(score(home / "model.onnx", samples, results))
        for row in rows:
            row = {"quantization": "int8", "model": samples.name, **row}
            print(*(f"{k}={v}" for k, v in row.items() if v is not None), flush=True)
            if args.jsonl:
                with args.jsonl.open("a") as file:
                    print(json.dumps(row | {"cpu": cpu_name()}), file=file)


if __name__ == "__main__":
    main()
