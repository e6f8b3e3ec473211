"""The command with which a user would run each quantizer."""

import os
import sys

_START = """
import sys, pathlib, numpy as np, onnx
source, result, samples, budget = sys.argv[1:]
feeds = [dict(np.load(path)) for path in sorted(pathlib.Path(samples).glob("*.npz"))]
"""
# A scale for each channel needs opset 13, and the manual asks for pre-processing, which loses
# external data.
_ORT = """
from onnxruntime import quantization as q
class Reader(q.CalibrationDataReader):
    def get_next(self):
        return feeds.pop() if feeds else None
model = onnx.load(source)
if max(o.version for o in model.opset_import if not o.domain) < 13:
    model = onnx.version_converter.convert_version(model, 13)
onnx.save(model, source := result + ".whole")
del model
q.quant_pre_process(source, source := result + ".pre", skip_symbolic_shape=True)
"""
_STATIC = _ORT + "q.quantize_static(source, result, Reader(), per_channel=True"
# It measures twelve schemes on every sample, which takes minutes for each model with all sixteen.
_ONNXSIM = """
import onnxsim
model = onnxsim.simplify(onnx.load(source))[0]
model = onnxsim.quantize_auto(model, float(budget), calibration_data=feeds[:2])
used = {name for node in model.graph.node for name in node.input}
for tensor in [t for t in model.graph.initializer if t.name not in used]:  # the float weights
    model.graph.initializer.remove(tensor)
onnx.save(model, result)
"""
RIVALS = {
    "ort-dynamic": _ORT + "q.quantize_dynamic(source, result)",
    "ort-dynamic-tuned": _ORT + "q.quantize_dynamic(source, result, ['MatMul'], True, True)",
    "ort-static": _STATIC + ")",
    "ort-static-tuned": _STATIC + ", reduce_range=True, activation_type=q.QuantType.QUInt8)",
    "onnxsim-auto": _ONNXSIM,
}


def command(quantizer, source, result, samples, budget):
    source, result, samples, budget = words = [str(w) for w in (source, result, samples, budget)]
    if quantizer != "passwright":
        return [sys.executable, "-c", _START + RIVALS[quantizer], *words]
    options = ["--target", "int8", "--samples", samples, "--max-error", budget]
    return [os.environ.get("PASSWRIGHT", "passwright"), "optimize", source, "-o", result, *options]
