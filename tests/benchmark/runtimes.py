"""Run each model, and what the optimizers make of it, in runtimes other than onnxruntime.

A verdict is ok, wrong (it runs, with other values than the original has in onnxruntime) or fails.
The tool `passwright-own` is Passwright with the runtime's own target. `latency` is the result's
CPU time over the original's, where both are right.
"""

import argparse
import contextlib
import json
import select
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from judge import READINGS, SUSPECT, folder_bytes, session
from loaders import LOADERS
from tables import table

from tools import command, run

OWN = "passwright-own"
TIMEOUT = 120  # seconds for loading a model and running it twice
LEAST_TOLERANCE = 2e-3  # runtimes approximate Exp, Erf and Tanh in their own ways


class Loaded:
    """A model in a runtime's process, with its verdict."""

    def __init__(self, runtime, answers, path, tolerance):
        # MNN's converter leaves files in the working directory.
        self._folder = tempfile.TemporaryDirectory()
        self._process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("loaders.py"), runtime, answers, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._folder.name,
            bufsize=0,
        )
        error = self._reply()
        self.verdict = "fails" if error is None else "ok" if error <= tolerance else "wrong"

    def seconds(self):
        self._process.stdin.write(b"\n")
        return self._reply()

    def close(self):
        self._process.kill()
        self._process.communicate()
        self._folder.cleanup()

    def _reply(self):
        is_ready = select.select([self._process.stdout], [], [], TIMEOUT)[0]
        line = self._process.stdout.readline() if is_ready else None
        return float(line) if line else None


def least_seconds(models):
    """The fastest run of each model. They take turns, so that all meet the same conditions."""
    rounds = []
    for _ in range(READINGS):
        count, deadline = len(rounds) + 5, time.perf_counter() + 0.4 * len(models)
        while len(rounds) < count or time.perf_counter() < deadline:
            rounds.append([model.seconds() for model in models])
        least = [min(times) for times in zip(*rounds)]
        if max(least) <= SUSPECT * least[0]:
            break
    return least


def write_answers(home, folder):
    original = session(home / "model.onnx")
    inputs = [value.name for value in original.get_inputs()]
    outputs = [value.name for value in original.get_outputs()]
    for index in (0, 1):
        stored = np.load(home / f"feed-{index}.npz")
        feed = {name: stored[name] for name in inputs}
        np.savez(folder / f"feed-{index}.npz", **feed)
        np.savez(folder / f"expected-{index}.npz", **dict(zip(outputs, original.run(None, feed))))


def optimized(source, folder, tool, runtime):
    """The path of the tool's result, which is not there if the tool has failed."""
    result = folder / (runtime if tool == OWN else tool) / "model.onnx"
    if not result.parent.exists():
        result.parent.mkdir()
        flags = ["--target", runtime] if tool == OWN else []
        run([*command("passwright" if tool == OWN else tool, source, result), *flags])
    return result


def score(home, folder, runtime, tools, latency):
    source = home / "model.onnx"
    tolerance = max(LEAST_TOLERANCE, float((home / "tolerance").read_text()))
    paths = {"original": source} | {t: optimized(source, folder, t, runtime) for t in tools}
    with contextlib.ExitStack() as stack:
        models = {
            tool: stack.enter_context(contextlib.closing(Loaded(runtime, folder, path, tolerance)))
            for tool, path in paths.items()
        }
        right = {tool: model for tool, model in models.items() if model.verdict == "ok"}
        is_timed = latency and "original" in right
        seconds = dict(zip(right, least_seconds(right.values()))) if is_timed else {}
    for tool, model in models.items():
        row = {"model": home.name, "runtime": runtime, "tool": tool, "verdict": model.verdict}
        if tool in seconds and tool != "original":
            row["latency"] = round(seconds[tool] / seconds["original"], 3)
        yield row


def score_model(home, runtimes, tools, latency):
    with tempfile.TemporaryDirectory() as folder:
        write_answers(home, Path(folder))
        return [row for each in runtimes for row in score(home, Path(folder), each, tools, latency)]


def sections(lines):
    """The Markdown table, from all the parsed rows of a run."""
    rows = [row for row in lines if "runtime" in row]
    return {"runtimes": _summary(rows)}


def _summary(rows):
    works = {_pair(row) for row in rows if row["tool"] == "original" and row["verdict"] == "ok"}
    body = []
    for tool in dict.fromkeys(row["tool"] for row in rows):
        own = [row for row in rows if row["tool"] == tool]
        right = {_pair(row) for row in own if row["verdict"] == "ok"}
        ratios = [row["latency"] for row in own if "latency" in row]
        times = [f"{each(ratios):.2f}" if ratios else "-" for each in (geometric_mean, max)]
        title = "Passwright, with the runtime's target" if tool == OWN else tool
        body.append([title, f"{len(right)} of {len(own)}", len(works - right), *times])
    return table(["tool", "right", "broken", "time, geometric mean", "time, worst"], body)


def _pair(row):
    return row["model"], row["runtime"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--runtimes", default=",".join(LOADERS))
    parser.add_argument("--tools", default=f"{OWN},onnxslim,onnxsim")
    parser.add_argument("--models", default="", help="comma-separated; default: all")
    parser.add_argument("--latency", action="store_true", help="also time the results")
    parser.add_argument("--jobs", type=int, default=2, help="how many models to score at once")
    parser.add_argument("--jsonl", type=Path, help="append every row")
    args = parser.parse_args()
    homes = [path.parent for path in args.corpus.resolve().glob("*/feed-0.npz")]
    homes = [home for home in homes if not args.models or home.name in args.models.split(",")]
    homes.sort(key=folder_bytes, reverse=True)  # so that the jobs end together
    choices = args.runtimes.split(","), args.tools.split(","), args.latency
    with ProcessPoolExecutor(args.jobs) as pool:
        for job in [pool.submit(score_model, home, *choices) for home in homes]:
            for row in job.result():
                print(*(f"{key}={value}" for key, value in row.items()), flush=True)
                if args.jsonl:
                    with args.jsonl.open("a") as file:
                        print(json.dumps(row), file=file)


if __name__ == "__main__":
    main()
