"""Write a run's figures into the docs and the README: publish.py RESULTS.jsonl...."""

import importlib.metadata
import os
import platform
import re
import sys
import textwrap
from pathlib import Path
from statistics import geometric_mean

import device
import generation
import mutation
import npu_and_webgpu
import padding
import quantization
import rule_mutation
from chart import chart
from results import PEERS, RIVALS, TOOLS, Results, known
from tables import table

import runtimes

ROOT = Path(__file__).parents[2]
TARGETS = {"passwright-opset23": "with `--opset 23`", "passwright-ort": "with `--target ort`"}
BENCHMARKS = [
    device,
    generation,
    mutation,
    npu_and_webgpu,
    padding,
    quantization,
    rule_mutation,
    runtimes,
]
VERSIONED = "onnx onnxruntime onnxscript onnxslim onnxsim onnxoptimizer openvino mnn tract"


def summary(results):
    rows = [
        [
            TARGETS.get(tool, tool),
            f"{geometric_mean(known(results.relative(tool, 'nodes'))):.2f}",
            f"{geometric_mean(known(results.of(tool, 'latency'))):.2f}",
            f"{max(known(results.relative(tool, 'bytes'))):.2f}",
            f"{sum(results.of(tool, 'seconds')):.0f} s",
            f"{max(results.of(tool, 'peak_mib')):,} MiB",
            sum(map(bool, results.of(tool, "fault"))),
        ]
        for tool in ["passwright", *TARGETS, *PEERS]
    ]
    header = ["tool", "nodes", "inference time", "largest file", "run time", "memory", "faults"]
    return table(header, rows)


def by_model(results):
    def cell(row):
        return "faulty" if row.get("fault") else f"{row['nodes']} ({row['latency']:.2f})"

    rows = [
        [model, results.rows[model, "original"]["nodes"]]
        + [cell(results.rows[model, tool]) for tool in TOOLS]
        for model in results.models
    ]
    return table(["model", "original", *TOOLS], rows)


def faults(results):
    lines = [
        f"- {model}, {TARGETS.get(tool, tool)}: {textwrap.shorten(row['fault'], 170)}"
        for (model, tool), row in results.rows.items()
        if row.get("fault")
    ]
    return "\n".join(lines) or "None."


def growth(results):
    rows = [
        [row["work"], f"{row['count']:,}", f"{tenfold / once:.1f}"]
        for row in results.lines
        if "work" in row
        for once, tenfold in [row["seconds"]]
    ]
    return table(["work", "count", "time at ten times the count"], rows)


def large(results):
    [run] = [row["large"] for row in results.lines if "large" in row]
    return f"Its {run['bytes'] / 1e9:.1f} GB took {run['seconds']} s and {run['peak_mib']} MiB."


def machine(results):
    packages = [*VERSIONED.split(), "opencv-python-headless"]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    return textwrap.fill(
        f"The run had {os.cpu_count()} cores of this CPU: {quantization.cpu_name()}. "
        f"It used Linux, Python {platform.python_version()}, {versions}.",
        width=100,
        break_on_hyphens=False,
    )


def headline(results):
    ours = {
        field: results.of("passwright", field)
        for field in ("nodes", "latency", "seconds", "peak_mib")
    }
    nodes = geometric_mean(a / b for a, b in zip(ours["nodes"], results.best(PEERS, "nodes")))
    seconds, fastest = sum(ours["seconds"]), sum(results.best(RIVALS, "seconds"))
    peaks = [max(results.of(tool, "peak_mib")) / 1024 for tool in PEERS]
    claims = [
        f"Passwright leaves {nodes:.2f} of the nodes that the best of them leaves on each model.",
        f"Inference in ONNX Runtime takes {geometric_mean(ours['latency']):.2f} of the original's "
        f"time, or from {min(ours['latency']):.2f} to {max(ours['latency']):.2f} by model.",
        f"Optimizing takes {seconds / fastest:.2f} of the time that it takes with the fastest of "
        "onnxscript, onnxslim and onnxsim on each model.",
        f"It needs at most {max(ours['peak_mib'])} MiB of memory, "
        f"where the others peak between {min(peaks):.1f} and {max(peaks):.1f} GiB.",
    ]
    return "\n".join(textwrap.fill(f"- {each}", 100, subsequent_indent="  ") for each in claims)


def fill(page, sections):
    """Rewrite what stands between `<!-- name -->` and `<!-- end -->`."""
    text = re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{sections[found[1]]}\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    results = Results(map(Path, sys.argv[1:]))
    ours = summary, by_model, faults, growth, large, machine, headline
    texts = {each.__name__: each(results) for each in ours}
    for module in BENCHMARKS:
        texts |= module.sections(results.lines)
    for name in ("README.md", "docs/benchmarks.md"):
        fill(ROOT / name, texts)
    (ROOT / "docs/benchmarks.svg").write_text(chart(results), encoding="utf-8")
    (ROOT / "docs/quantization.svg").write_text(quantization.plot(results.lines), encoding="utf-8")
