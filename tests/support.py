"""What many tests need: small models, and onnxruntime as an independent judge."""

import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import onnxruntime

ROOT = Path(__file__).parent.parent
PASSWRIGHT = str(Path(sys.executable).with_name("passwright"))

onnxruntime.set_default_logger_severity(4)


def proto(graph, opset=18, ir_version=10, imports="", **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["" : {opset}{imports}]>\n{graph}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def model(graph, **options):
    return ir.from_proto(proto(graph, **options))


def pack_of(*members):
    """A module without hooks, for `registry.add_pack`."""
    module = types.ModuleType("acme")
    vars(module).update({f"member_{index}": each for index, each in enumerate(members)})
    return module


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def operators(any_model):
    graph = any_model.graph
    return [node.op_type for node in (graph if isinstance(graph, ir.Graph) else graph.node)]


def session(source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = ir.to_proto(source) if isinstance(source, ir.Model) else source
    data = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def run(source, **feed):
    return session(source).run(None, feed)


def assert_same(expected, actual, tolerance=1e-4, floor=0.0):
    """Floats may differ by `tolerance` of the largest element, or of `floor` if that is more."""
    assert len(expected) == len(actual)
    for want, got in zip(expected, actual):
        if isinstance(want, list):
            assert_same(want, got, tolerance)
        elif not isinstance(want, np.ndarray):
            assert want == got
        else:
            assert (want.dtype, want.shape) == (got.dtype, got.shape)
            if want.dtype.kind != "f":
                np.testing.assert_array_equal(got, want)
                continue
            relative = max(tolerance, 4 * float(np.finfo(want.dtype).eps))
            size = float(np.abs(want[np.isfinite(want)]).max(initial=floor))
            np.testing.assert_allclose(got, want, rtol=0, atol=relative * size)


def command(*arguments, **options):
    """The installed command, in a process of its own."""
    argv = [PASSWRIGHT, *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, check=False, **options)
