"""Does `optimize --verify` catch planted faults, and stay quiet when there is none?"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from faults import KINDS, plant_fault
from judge import folder_bytes, session
from qdq import quantized_resnet
from tables import table

import passwright
from tools import command

STAGES = ("prepare", "lower")  # before the standard passes, and after them
LEAST_CHANGE = 1e-3  # the relative L2 error from which a fault counts as changing an output
TARGETS = [[], *(["--target", name] for name in ("ort", "npu", "npu-nhwc"))]

for each in STAGES:
    passwright.default_registry().add(plant_fault, name=f"fault.{each}", stage=each)


def fault_count(home):
    """Large models get fewer, since each takes much longer."""
    megabytes = folder_bytes(home) / 1e6
    return 24 if megabytes < 25 else 8 if megabytes < 150 else 2


def outputs(path, feeds):
    loaded = session(path)
    return [array.astype(np.float64) for feed in feeds for array in loaded.run(None, feed)]


def changes(expected, actual):
    """Whether values have changed. A result of another shape would be too easy a catch."""
    if [a.shape for a in expected] != [b.shape for b in actual]:
        return False
    errors = [np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in zip(expected, actual)]
    return not np.max(errors) <= LEAST_CHANGE


def candidates():
    for seed in range(100):
        for index, kind in enumerate(KINDS):
            name = f"fault.{STAGES[(seed + index) % 2]}"
            yield {"kind": kind, "seed": seed}, name


def faults_in(home):
    """A row for each fault that onnxruntime, on the corpus's own inputs, shows to be one."""
    feeds = [dict(np.load(path)) for path in sorted(home.glob("feed-*.npz"))]
    source, seen = home / "model.onnx", set()
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "model.onnx"
        passwright.optimize_file(source, result)
        expected = {"fault.prepare": outputs(source, feeds), "fault.lower": outputs(result, feeds)}
        before = {"fault.prepare": passwright.load(source), "fault.lower": passwright.load(result)}
        for fault, name in candidates():
            settings = {f"{name}.{key}": value for key, value in fault.items()}
            model = before[name].clone()
            passwright.default_registry().get(name, **fault)(model)
            site = (name, fault["kind"], model.graph.meta.get("planted_at"))
            if site[-1] is None or site in seen:
                continue
            seen.add(site)
            faulty = Path(folder) / "faulty.onnx"
            passwright.save(model, faulty)
            try:
                is_fault = changes(expected[name], outputs(faulty, feeds))
            except Exception:  # a model that does not run would be too easy a catch
                continue
            if is_fault:
                row = {"mutation": home.name, "pass": name, "at": site[-1]} | fault
                yield row | verdict(source, name, settings)


def verdict(source, name, settings):
    try:
        passwright.optimize(passwright.load(source), add=name, settings=settings, verify=True)
    except passwright.VerificationError as error:
        blamed = error.blame and error.blame.pass_name
        return {"verdict": error.verification.verdict, "blamed": blamed}
    return {"verdict": "equal", "blamed": None}


def alarms_in(home):
    """A row for each target, with no fault planted."""
    for flags in TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            argv = command("passwright", home / "model.onnx", Path(folder) / "model.onnx")
            done = subprocess.run([*argv, *flags, "--verify"], capture_output=True, text=True)
        row = {"unmutated": home.name, "flags": " ".join(flags), "status": done.returncode}
        yield row | ({"error": done.stderr.strip()[-400:]} if done.returncode else {})


def rows_of(job):
    part, home = job
    found = (
        itertools.islice(faults_in(home), fault_count(home))
        if part == "faults"
        else alarms_in(home)
    )
    return list(found)


def sections(lines):
    planted = [row for row in lines if "mutation" in row]
    caught = [row for row in planted if row["verdict"] == "different"]
    clean = [row for row in lines if "unmutated" in row]
    counts = {
        "Faults planted": len(planted),
        "Called *different*": len(caught),
        "With the right pass named": sum(row["blamed"] == row["pass"] for row in caught),
        "Runs with no fault planted": len(clean),
        "Of those, not called *equal*": sum(row["status"] != 0 for row in clean),
    }
    return {"mutation": table(["", "count"], counts.items())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--models", default="", help="comma-separated; default: all")
    parser.add_argument("--parts", default="faults,alarms")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--jsonl", type=argparse.FileType("a"), default=sys.stdout)
    args = parser.parse_args()
    homes = [path.parent for path in sorted(args.corpus.glob("*/feed-0.npz"))]
    homes.append(quantized_resnet(args.corpus))
    homes = [home for home in homes if not args.models or home.name in args.models.split(",")]
    with ProcessPoolExecutor(args.jobs) as pool:
        for rows in pool.map(rows_of, itertools.product(args.parts.split(","), homes)):
            for row in rows:
                print(json.dumps(row), file=args.jsonl, flush=True)


if __name__ == "__main__":
    main()
