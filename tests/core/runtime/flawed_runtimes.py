"""Runtimes with known faults, in a module that a runtime's process can import."""

import os
import time

import onnx

import passwright
from passwright._runtime.onnx_runtime import OnnxRuntime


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
