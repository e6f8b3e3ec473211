"""How much of each model the example chip `npu-nhwc` runs, with shapes pinned to feed-0.npz."""

import argparse
import collections
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from tables import table

from tools import command

MODELS = [
    "resnet50-script",
    "resnet50-qdq",
    "ppocr-cls",
    "ppocr-rec",
    "vit-dynamo",
    "minilm",
    "bert-script",
    "gpt2-script",
    "smollm2-dynamo",
]
KERNELS = ["ConvBiasAct", "Pool", "SqueezeExcite", "Attention"]


def cpu_seconds(argv):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*argv, "--quiet"], check=True, timeout=300)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 2)


def pinned(feed):
    shapes = (f"{name}:{','.join(map(str, array.shape))}" for name, array in np.load(feed).items())
    return [word for shape in shapes for word in ("--input-shape", shape)]


def contents(path):
    """What the partitions and the main graph hold."""
    model = onnx.load(path, load_external_data=False)
    nodes = [node for body in (model.graph, *model.functions) for node in body.node]
    counts = collections.Counter(node.op_type for node in nodes)
    in_int8 = collections.Counter(
        node.op_type for node in nodes for each in node.attribute if each.name == "quantized"
    )
    return {
        "transposes": counts["Transpose"],
        "kernels": {name: counts[name] for name in KERNELS if counts[name]},
        "in_int8": dict(in_int8),
    }


def measure(folder, scratch):
    source, feed = folder / "model.onnx", folder / "feed-0.npz"
    result, report = scratch / "model.onnx", scratch / "report.json"
    optimize = [*command("passwright", source, result), *pinned(feed), "--report", str(report)]
    default_seconds = cpu_seconds(optimize)
    optimize += ["--target", "npu-nhwc"]
    seconds = cpu_seconds(optimize)
    placement = json.loads(report.read_text())["placement"]
    counts = contents(result)
    verify = [*optimize, "--quiet", "--verify", "--feed", str(feed)]
    verdict = subprocess.run(verify, capture_output=True, text=True, check=False, timeout=300)
    return {
        "device": "npu-nhwc",
        "model": folder.name,
        "partitions": placement["partitions"],
        "device_share": placement["device_share"],
        "cpu_nodes": [node["operator"] for node in placement["cpu_nodes"]],
        **counts,
        "seconds": seconds,
        "default_seconds": default_seconds,
        "fault": (verdict.stdout + verdict.stderr).strip()[:160] if verdict.returncode else None,
    }


def _kernels(row):
    described = [
        f"{count} {name}" + (f" ({row['in_int8'][name]} in int8)" if name in row["in_int8"] else "")
        for name, count in row["kernels"].items()
    ]
    return ", ".join(described) or "-"


def sections(lines):
    """The Markdown table, from all the parsed rows of a run."""
    columns = {
        "model": lambda row: row["model"],
        "partitions": lambda row: row["partitions"],
        "CPU nodes": lambda row: len(row["cpu_nodes"]),
        "FLOPs on the device": lambda row: f"{row['device_share']:.2%}",
        "Transposes": lambda row: row["transposes"],
        "kernels": _kernels,
        "time over the default's": lambda row: f"{row['seconds'] / row['default_seconds']:.1f}",
        "verified": lambda row: "no" if row["fault"] else "equal",
    }
    rows = [[cell(row) for cell in columns.values()] for row in lines if "device" in row]
    return {"device": table(columns, rows)}


def folder_of(corpus, name):
    if name != "resnet50-qdq":
        return corpus / name
    from qdq import quantized_resnet  # its quantizer is slow to import

    return quantized_resnet(corpus)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--models", type=lambda text: text.split(","), default=MODELS)
    parser.add_argument("--jsonl", type=argparse.FileType("a"), default=sys.stdout)
    arguments = parser.parse_args()
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            row = measure(folder_of(arguments.corpus, name), Path(scratch))
        print(json.dumps(row), file=arguments.jsonl, flush=True)


if __name__ == "__main__":
    main()
