"""Layers inside If, Loop and Scan."""

import numpy as np
import onnx
import pytest

from quantize.networks import errors, feeds, matrix, quantized, recipes
from support import normal, proto

pytestmark = pytest.mark.slow

pytest.importorskip("passwright_quantize")


def merged():
    """Both branches read the same weights, a tied table among them, and use the same names."""
    branch = """() => (float[N,96] out) {{
        e = Gather(words, ids)  h = MatMul(e, w)  r = {}(h)  t = Transpose(words)  out = MatMul(r, t) }}"""
    return proto(
        f"""g (int64[N] ids, bool cached) => (float[N,96] y) {{
            y = If(cached) <then_branch = a {branch.format("Relu")}, else_branch = b {branch.format("Tanh")}> }}""",
        words=normal(96, 256), w=matrix(256, 256),
    )  # fmt: skip


def steps(start=0, turns=(True, False)):
    rngs = map(np.random.default_rng, range(start, start + 12))
    return [{"ids": r.integers(0, 96, 32), "cached": np.array(turns[i % 2])} for i, r in enumerate(rngs)]  # fmt: skip


@pytest.mark.parametrize(
    ("target", "settings", "size"),
    [("int8", {}, 0.3), ("int8", {"qdq": True}, 0.3), ("int4", {"max_error": 0.3}, 0.21)],
)
def test_a_weight_that_both_branches_read_is_stored_once(tmp_path, target, settings, size):
    plan = tmp_path / "plan.json"
    result, report = quantized(merged(), steps(), tmp_path, target, {"report": plan}, **settings)
    found = [step["recipe"] for step in report.details["quantization"]["layers"]]
    assert found[:3] == found[3:] and found[0] == "tied"
    assert result.stat().st_size < size * merged().ByteSize()
    assert errors(merged(), result, steps(50))[0] < settings.get("max_error", 0.05)
    onnx.checker.check_model(result, full_check=True)
    first = result.read_bytes()
    assert quantized(merged(), [], tmp_path, target, plan=plan, **settings)[0].read_bytes() == first


def test_a_branch_that_no_sample_takes_stays_float(tmp_path):
    result, report = quantized(merged(), steps(turns=(True, True)), tmp_path)
    assert "no sample reaches 3 of the layers" in report.warnings[0]
    assert errors(merged(), result, steps(turns=(False, False)))[0] < 1e-5


@pytest.mark.parametrize(
    "body",
    [
        """y = Loop(n, "", x) <body = b (int64 i, bool go, float[8,64] v) => (bool on, float[8,64] o) {
            on = Identity(go)  h = MatMul(v, w)  o = Tanh(h) }>""",
        """y = Scan(x) <num_scan_inputs=1, body = b (float[64] row) => (float[64] o) {
            h = MatMul(row, w)  o = Tanh(h) }>""",
    ],
)
def test_layers_in_a_loop_are_quantized(tmp_path, body):
    model = proto(f"g (float[8,64] x, int64 n) => (float[8,64] y) {{ {body} }}", w=matrix(64, 64))
    samples = [feed | {"n": np.array(index % 4)} for index, feed in enumerate(feeds(8, 64, count=20))]  # fmt: skip
    result, report = quantized(model, samples[:12], tmp_path, options={"verify": True})
    assert recipes(report)["h"] != "float"
    assert 0.001 < errors(model, result, samples[12:])[0] < 0.05


def test_convolutions_in_branches_share_their_filters(tmp_path):
    model = proto(
        """g (float[1,32,8,8] x, bool c) => (float[1,64,8,8] y) {
            y = If(c) <then_branch = a () => (float[1,64,8,8] t) { u = Conv(x, w)  t = Relu(u) },
                       else_branch = b () => (float[1,64,8,8] e) { e = Conv(x, w) }> }""",
        w=normal(64, 32, 1, 1),
    )
    samples = [f | {"c": np.array(i % 2 == 0)} for i, f in enumerate(feeds(1, 32, 8, 8, count=20))]
    result, _ = quantized(model, samples[:12], tmp_path)
    assert [each.data_type for each in onnx.load(result).graph.initializer if len(each.dims) == 4] == [3]  # fmt: skip
    assert errors(model, result, samples[12:])[0] < 0.05
