"""Each model and its result, in Qualcomm's simulator or on WebGPU: where the nodes run, and the error.

The error is the relative L2 error against the original on the CPU. `copies` counts the tensors that
WebGPU moves between the CPU and the GPU. Without a GPU, name a software driver in VK_ICD_FILENAMES.
Neither a simulator nor such a driver says anything about speed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from judge import session
from tables import table

from tools import command, run

TIMEOUT = 1800  # seconds for one model in the simulator
COLUMNS = {
    ("qnn", "cpu"): "NPU: nodes on the CPU",
    ("qnn", "error"): "NPU: error",
    ("webgpu", "device"): "WebGPU: nodes on the GPU",
    ("webgpu", "copies"): "WebGPU: copies",
    ("webgpu", "error"): "WebGPU: error",
}
UNSEEN = 4  # test samples for a quantized model, since the simulator is slow


def provider_session(device, path, optimized):
    """It asks the provider directly, so that the figures do not rest on Passwright's own runtime."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if device == "qnn":
        import onnxruntime_qnn as plugin

        settings = {"soc_model": "57", "htp_arch": "75", "offload_graph_io_quantization": "0"}
        settings["backend_path"] = plugin.get_qnn_htp_path()
    else:
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
        import onnxruntime_ep_webgpu as plugin

        settings, options.optimized_model_filepath = {}, str(optimized)
    ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    devices = [each for each in ort.get_ep_devices() if each.ep_name == plugin.get_ep_name()]
    options.add_provider_for_devices(devices[:1], settings)
    return ort.InferenceSession(path, options, enable_fallback=False)


def copies_in(graph):
    inner = (attr.g for node in graph.node for attr in node.attribute if attr.HasField("g"))
    return sum(node.op_type.startswith("Memcpy") for node in graph.node) + sum(
        map(copies_in, inner)
    )


def measure(device, original, result, *feeds):
    """In a process of its own, since a provider may crash."""
    optimized = Path(result).with_name("optimized.onnx")
    loaded = provider_session(device, result, optimized)
    row = {"device": 0, "cpu": 0}
    for part in loaded.get_provider_graph_assignment_info():
        row["cpu" if part.ep_name.startswith("CPU") else "device"] += len(part.get_nodes())
    if device == "webgpu":
        row["copies"] = copies_in(onnx.load(optimized, load_external_data=False).graph)
    if feeds:
        reference, squares = session(original), 0
        for feed in (dict(np.load(path)) for path in feeds):
            pairs = zip(reference.run(None, feed), loaded.run(None, feed), strict=True)
            sums = [[np.square(x, dtype=np.float64).sum() for x in (a - b, a)] for a, b in pairs]
            squares += np.array(sums)
        errors = np.nan_to_num(np.sqrt(squares[:, 0] / (squares[:, 1] + 1e-30)), nan=np.inf)
        row["error"] = float(f"{errors.max():.2g}")
    print(json.dumps(row))


def shapes_of(path):
    return {name: array.shape for name, array in np.load(path).items()}


def pinned_copy(source, result, shapes):
    """The model as it is, but for the declared shapes of its inputs."""
    model = onnx.load(source)
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ())):
            dim.dim_value = size
    onnx.save(model, result)


def score(args, home, is_original):
    source, flags = home / "model.onnx", args.flags.split() or ["--target", args.device]
    feeds = [min(home.glob("feed-*.npz"), key=lambda path: path.stat().st_size)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.samples:  # only those of one shape
            parts = [
                sorted((args.samples / home.name / p).glob("*.npz"))
                for p in ("calibration", "test")
            ]
            seen, unseen = (
                [p for p in ps if shapes_of(p) == shapes_of(parts[0][0])] for ps in parts
            )
            for path in seen:
                (folder / path.name).symlink_to(path.absolute())
            feeds, flags = unseen[:UNSEEN], [*flags, "--samples", name]
        shapes = shapes_of(feeds[0]) if args.device == "qnn" else {}
        flags += [f"--input-shape={k}:{','.join(map(str, s))}" for k, s in shapes.items() if s]
        result = folder / "model.onnx"
        if is_original:
            pinned_copy(source, result, shapes)
        elif run(command("passwright", source, result) + flags, timeout=TIMEOUT)[0]:
            return {"fault": "refused"}
        is_random = (home / "tolerance").read_text() == "inf"
        feeds = [] if is_random or home.name in args.only_place.split(",") else feeds
        argv = [sys.executable, __file__, "measure", args.device, source, result, *feeds]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT)
    rows = [line for line in done.stdout.splitlines() if line.startswith("{")]
    return json.loads(rows[-1]) if rows else {"fault": "fails"}


def change(row, key):
    """The original's figure, and then the result's."""
    form = "{:.1%}" if key == "error" else "{}"
    sides = [row["original"], row["result"]] if row else []
    cells = [form.format(side[key]) if key in side else side.get("fault", "") for side in sides]
    return " → ".join(filter(None, cells)) or "-"


def sections(lines):
    models = {}
    for row in (each for each in lines if "provider" in each):
        title = row["model"] + (f", `{row['flags']}`" if row["flags"] else "")
        models.setdefault(title, {})[row["provider"]] = row
    rows = [
        [title, *(change(found.get(provider), key) for provider, key in COLUMNS)]
        for title, found in models.items()
    ]
    return {"providers": table(["model", *COLUMNS.values()], rows)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("device", choices=["qnn", "webgpu"])
    parser.add_argument("--models", default="", help="comma-separated; default: all")
    parser.add_argument("--only-place", default="", help="models to compile, but not to run")
    parser.add_argument("--flags", default="", help="for passwright; default: --target DEVICE")
    parser.add_argument("--samples", type=Path, help="calibrate and judge on these")
    parser.add_argument("--jsonl", type=argparse.FileType("a"), default=sys.stdout)
    args = parser.parse_args()
    for home in sorted(path.parent for path in args.corpus.glob("*/feed-0.npz")):
        if not args.models or home.name in args.models.split(","):
            row = {"provider": args.device, "model": home.name, "flags": args.flags}
            row |= {"original": score(args, home, True), "result": score(args, home, False)}
            print(json.dumps(row), file=args.jsonl, flush=True)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["measure"] else main()
