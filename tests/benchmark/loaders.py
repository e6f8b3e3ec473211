"""Run one model in one runtime, on one thread: loaders.py RUNTIME ANSWERS MODEL

The folder ANSWERS holds feed-N.npz and expected-N.npz. This prints the model's error, and then,
for each line on standard input, the CPU time of one more run. It is a process of its own, since
runtimes crash, and it uses nothing of Passwright's.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np


def openvino(path, inputs, outputs):
    sys.modules["openvino.tools.ovc"] = None  # importing this converter sends a usage event
    import openvino

    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", options)

    def run(feed):
        results = model(feed)
        return [results[name] for name in outputs]

    return run


def opencv(path, inputs, outputs):
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(path)

    def run(feed):
        for name, array in feed.items():
            net.setInput(array, name)
        return net.forward(outputs)

    return run


def tract(path, inputs, outputs):
    """With fixed input sizes, as tract is mostly used."""
    import tract

    plans = {}

    def fact(array):
        kind = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
        return ",".join([*map(str, array.shape), kind])

    def run(feed):
        facts = tuple(fact(feed[name]) for name in inputs)
        if facts not in plans:
            model = tract.onnx().load(path)
            for index, each in enumerate(facts):
                model.set_input_fact(index, each)
            for index in range(len(outputs)):
                model.set_output_fact(index, None)
            plans[facts] = model.into_model().into_runnable()
        return [tensor.to_numpy() for tensor in plans[facts].run([feed[name] for name in inputs])]

    return run


def mnn(path, inputs, outputs):
    import _tools  # MNN's converter itself; its command line also installs a usage logger
    import MNN

    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", "model.mnn"])
    if not Path("model.mnn").exists():
        raise RuntimeError("MNN's converter refuses the model")
    manager = MNN.nn.create_runtime_manager(({"numThread": 1},))
    module = MNN.nn.load_module_from_file("model.mnn", inputs, outputs, runtime_manager=manager)
    expr = MNN.expr

    def variable(array):
        dtype, kind = ("float32", expr.float) if array.dtype.kind == "f" else ("int32", expr.int)
        return expr.const(np.ascontiguousarray(array, dtype), list(array.shape), expr.NCHW, kind)

    def run(feed):
        results = module.forward([variable(feed[name]) for name in inputs])
        return [np.array(expr.convert(result, expr.NCHW).read()) for result in results]

    return run


LOADERS = {"openvino": openvino, "mnn": mnn, "opencv": opencv, "tract": tract}


def error(expected, actual):
    """The largest difference, as a share of the largest expected value; 1 for NaN or another size."""
    if np.size(actual) != expected.size:
        return 1.0
    gap = np.abs(np.reshape(actual, expected.shape).astype(np.float64) - expected).max(initial=0)
    return float(np.nan_to_num(gap / (np.abs(expected).max(initial=0) + 1e-12), nan=1, posinf=1))


def main(runtime, folder, path):
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # runtimes print
    feeds, answers = (
        [dict(np.load(each)) for each in sorted(Path(folder).glob(f"{stem}-*.npz"))]
        for stem in ("feed", "expected")
    )
    run = LOADERS[runtime](path, list(feeds[0]), list(answers[0]))
    errors = [
        error(expected, actual)
        for feed, answer in reversed(list(zip(feeds, answers)))  # the feed to be timed comes last
        for expected, actual in zip(answer.values(), run(feed), strict=True)
    ]
    print(max(errors), file=replies)
    for _ in sys.stdin:
        start = time.process_time()
        run(feeds[0])
        print(time.process_time() - start, file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
