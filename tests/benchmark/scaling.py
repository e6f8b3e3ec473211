"""How cost grows with the work, and what a model of 5 GB takes."""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from judge import READINGS

import passwright
from tools import command, run

LAYER = """
    s{i} = Shape(v{i})  n{i} = Slice(s{i}, zero, two)  t{i} = Concat<axis = 0>(n{i}, heads)
    r{i} = Reshape(v{i}, t{i})  p{i} = Transpose<perm = [0, 1, 3, 2]>(r{i})  e{i} = Tanh(p{i})
    q{i} = Transpose<perm = [0, 1, 3, 2]>(e{i})  b{i} = Reshape(q{i}, s{i})  c{i} = Identity(b{i})
    v{j} = Add(c{i}, v{i})
"""
TIED_LAYER = """
    m{i} = MatMul(v{i}, w)  a{i} = Add(m{i}, b)  c{i} = Mul(a{i}, k)  r{i} = Relu(c{i})
    s{i} = Shape(v0)  q{i} = Reshape(r{i}, s{i})  d{i} = Mul(q{i}, b)  e{i} = Mul(d{i}, k)
    f{i} = Add(e{i}, v0)  v{j} = Tanh(f{i})
"""
HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
SIZES = "int64[1] zero = {0}, int64[1] two = {2}, int64[2] heads = {2, 4}"


def stack(count, layer, functions=""):
    body = "".join(layer.format(i=i, j=i + 1) for i in range(count))
    graph = f"g (float[B,S,8] v0) => (float[B,S,8] v{count}) <{SIZES}> {{ {body} }}"
    return onnx.parser.parse_model(f"{HEADER} {graph} {functions}")


def layers(count):
    return stack(count, LAYER), []


def tied_layers(count):
    model = stack(count, TIED_LAYER)
    for name, shape in {"w": (8, 8), "b": (8,), "k": ()}.items():
        data = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, name))
    return model, []


def calls(count):
    function = (
        '<domain: "local", opset_import: ["" : 18]> f (a) => (b) { t = Tanh(a)  b = Add(t, a) }'
    )
    return stack(count, "v{j} = local.f(v{i})\n", function), [
        "--set",
        "inline_functions.may_grow=true",
    ]


def concat_chain(count):
    """Each Concat appends one tensor to the one before."""
    body = "".join(
        f"t{i} = Tanh(t{i - 1})  c{i} = Concat<axis = 0>(c{i - 1}, t{i})\n" for i in range(1, count)
    )
    graph = f"g (float[1] t0, float[1] c0) => (float[{count}] c{count - 1}) {{ {body} }}"
    return onnx.parser.parse_model(f"{HEADER} {graph}"), []


def identity_chain(count):
    return "".join(f"t{i + 1} = Tanh(t{i})  y{i} = Identity(t{i + 1})\n" for i in range(count))


def many_outputs(count):
    outputs = ", ".join(f"float[8] y{i}" for i in range(count))
    graph = f"g (float[8] t0) => ({outputs}) {{ {identity_chain(count)} }}"
    return onnx.parser.parse_model(f"{HEADER} {graph}"), []


def wide_sum(count):
    terms = ", ".join(f"y{i}" for i in range(count))
    graph = f"g (float[8] t0) => (float[8] s) {{ {identity_chain(count)} s = Sum({terms}) }}"
    return onnx.parser.parse_model(f"{HEADER} {graph}"), []


def whole_process(make, count, folder):
    model, flags = make(count)
    onnx.save(model, folder / "in.onnx")
    error, seconds, _ = run(
        [*command("passwright", folder / "in.onnx", folder / "out.onnx"), *flags]
    )
    assert not error, error
    return seconds


def registered(count):
    """Seconds to register that many rule passes, and run them all on 5,000 nodes."""
    model, start = stack(500, LAYER), time.perf_counter()
    registry = passwright.PassRegistry()
    for index in range(count):
        never = passwright.rule(f"Tanh(Mul(x, {index + 2}))")(lambda op, x: x)
        registry.add(never, name=f"p{index}")
    passwright.optimize(model, passes=list(registry), registry=registry)
    return time.perf_counter() - start


def five_gigabytes(folder, width=4096, count=80):
    """Every weight is transposed and scaled on its way through."""
    block = np.random.default_rng(0).standard_normal((width, width), np.float32)
    layer = "t{i} = Transpose(w{i})  m{i} = MatMul(v{i}, t{i})  k{i} = Mul(m{i}, k)  v{j} = Relu(k{i})\n"
    body = "".join(layer.format(i=i, j=i + 1) for i in range(count))
    graph = (
        f"g (float[B,{width}] v0) => (float[B,{width}] v{count}) <float k = {{0.02}}> {{ {body} }}"
    )
    model = onnx.parser.parse_model(f"{HEADER} {graph}")
    with (folder / "big.onnx.data").open("wb") as data:
        for index in range(count):
            tensor = model.graph.initializer.add(name=f"w{index}", data_type=1, dims=block.shape)
            tensor.data_location = tensor.EXTERNAL
            for key, value in {"location": "big.onnx.data", "offset": data.tell()}.items():
                tensor.external_data.add(key=key, value=str(value))
            block[0, 0] = index
            block.tofile(data)
    (folder / "big.onnx").write_bytes(model.SerializeToString())
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    error, seconds, peak = run(command("passwright", folder / "big.onnx", folder / "out.onnx"))
    assert not error, error
    result = onnx.load(folder / "out.onnx", load_external_data=False)
    assert len(result.graph.node) == 2 * count
    return {"bytes": count * block.nbytes, "seconds": round(seconds, 1), "peak_mib": peak}


def least_seconds(measure, count):
    """For the count and for ten times that. More than linear growth may be noise, so it is retried."""
    readings = []
    for _ in range(READINGS):
        readings.append([round(measure(each), 2) for each in (count, 10 * count)])
        once, tenfold = map(min, zip(*readings))
        if tenfold <= 10 * once:
            break
    return [once, tenfold]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jsonl", type=argparse.FileType("a"), default=sys.stdout)
    output = parser.parse_args().jsonl
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for work, small, measure in [
            ("layers of 10 nodes", 600, lambda n: whole_process(layers, n, folder)),
            ("such layers with tied weights", 600, lambda n: whole_process(tied_layers, n, folder)),
            ("function calls", 3000, lambda n: whole_process(calls, n, folder)),
            ("Concats in a chain", 2000, lambda n: whole_process(concat_chain, n, folder)),
            ("outputs behind an Identity", 2000, lambda n: whole_process(many_outputs, n, folder)),
            ("Identities into one Sum", 3000, lambda n: whole_process(wide_sum, n, folder)),
            ("registered passes", 100, registered),
        ]:
            seconds = least_seconds(measure, small)
            print(
                json.dumps({"work": work, "count": small, "seconds": seconds}),
                file=output,
                flush=True,
            )
        print(json.dumps({"large": five_gigabytes(folder)}), file=output)


if __name__ == "__main__":
    main()
