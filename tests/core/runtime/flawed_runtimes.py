"""Runtimes with known faults, in a module that a runtime's process can import."""

import os
import time

import onnx

import passwright
from passwright import LoadOptions, OnnxRuntime


class Flawed(passwright.Runtime):
    """onnxruntime, but it computes Cos for Sin, refuses Abs, dies of Exp and hangs on Tanh."""

    name = "flawed"
    timeout = 60.0

    def load(self, path, options):
        model = onnx.load(path)
        for node in model.graph.node:
            node.op_type = "Cos" if node.op_type == "Sin" else node.op_type
            if node.op_type == "Abs":
                raise ValueError("no Abs here")
            if node.op_type == "Exp":
                os.abort()
            if node.op_type == "Tanh":
                time.sleep(600)
        onnx.save(model, path)
        print("runtimes print")
        return OnnxRuntime().load(path, options)


class Missing(passwright.Runtime):
    name = "missing"
    package = "no-such-runtime"

    def load(self, path, options):
        import no_such_runtime  # noqa: F401


class Chip(passwright.Runtime):
    """A device that computes in float16, and leaves Sin to the CPU."""

    name = "chip"
    devices = ("npu",)
    max_threads = 1
    settings = ("gain",)

    def load(self, path, options):
        nodes = onnx.load(path).graph.node
        run, gain = OnnxRuntime().load(path, LoadOptions()), float(options.settings.get("gain", 1))
        if any(node.name for node in nodes if node.op_type == "Cos"):
            gain = 2
        return passwright.LoadedModel(
            lambda feed: {n: (a * gain).astype("f2").astype("f4") for n, a in run(feed).items()},
            device="the chip",
            on_device=[node.op_type for node in nodes if node.op_type != "Sin"],
            on_cpu=[node.op_type for node in nodes if node.op_type == "Sin"],
            dtype="float16",
            settings={"mode": "fast"},
        )


class Telltale(passwright.Runtime):
    """It names its process, and what that process says about telemetry, as its device."""

    name = "telltale"

    def load(self, path, options):
        device = f"{os.getpid()} {os.environ.get('ORT_DISABLE_TELEMETRY')}"
        return passwright.LoadedModel(dict, device=device)
