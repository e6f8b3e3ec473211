"""The result keeps its budget on inputs that the search has not seen."""

import base64

import numpy as np
import onnx
import onnxruntime
import pytest

import passwright
from quantize.networks import (
    convnet,
    encoder,
    errors,
    feeds,
    matrix,
    mlp,
    quantized,
    recipes,
    tokens,
)  # fmt: skip
from support import normal, operators, proto, run

pytestmark = pytest.mark.slow

pytest.importorskip("passwright_quantize")

IMAGE = 1, 8, 16, 16


def fused_operators(path):
    """Those that onnxruntime runs, after its own fusions."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path.with_name("fused.onnx"))
    onnxruntime.InferenceSession(path, options)
    return operators(onnx.load(options.optimized_model_filepath))


@pytest.mark.parametrize("budget", [0.012, 0.05])
def test_a_transformer_keeps_its_budget(tmp_path, budget):
    result, report = quantized(encoder(), tokens(), tmp_path, max_error=budget)
    [error] = errors(encoder(), result, tokens(start=50))
    assert 0.002 < error < budget
    plan = report.details["quantization"]
    assert plan["samples"] == {"calibration": 9, "held_out": 9}
    assert plan["calibration_error"] == pytest.approx(errors(encoder(), result, tokens())[0], rel=0.02)  # fmt: skip
    assert plan["error"] == pytest.approx(error, rel=0.15)
    count = sum(feed["ids"].size for feed in tokens())
    assert plan["outputs"]["y"]["top1"] > 0.9 and f"on {count} predictions" in str(report.notes)


def test_the_error_is_that_of_samples_which_gave_no_range(tmp_path):
    """One sample is so loud that the ranges from the others clip it."""
    model = proto("g (float[1,8,16,16] x) => (float[1,32,14,14] y) { y = Conv(x, w) }", w=normal(32, 8, 3, 3))  # fmt: skip
    samples = [{"x": f["x"] * (1 if i else 3)} for i, f in enumerate(feeds(*IMAGE))]
    assert recipes(quantized(model, samples, tmp_path, max_error=0.15)[1]) == {"y": "float"}
    plan = quantized(model, samples, tmp_path, max_error=0.9)[1].details["quantization"]
    assert plan["calibration_error"] < 0.05 < 0.15 < plan["error"]


def test_small_scores_are_not_hidden_by_large_boxes(tmp_path):
    """The scores are a small difference of large numbers, so only their own layers lose much."""
    w = matrix(64, 64)
    model = proto(
        """g (float[N,64] x) => (float[N,128] y) {
            boxes = MatMul(x, u)  a = MatMul(x, v)  t = Tanh(x)  b = MatMul(t, w)
            scores = Sub(a, b)  y = Concat<axis=1>(boxes, scores) }""",
        u=matrix(64, 64, 1) * 600, v=w * np.float32(1.01), w=w,
    )  # fmt: skip
    _, report = quantized(model, [{"x": feed["x"] / 20} for feed in feeds(16, 64)], tmp_path)
    assert [name for name, recipe in recipes(report).items() if recipe != "float"] == ["boxes"]


def test_a_detector_with_nms_is_quantized_as_one_without(tmp_path):
    layers = """h = MatMul(x, w1)  r = Relu(h)  boxes = MatMul(r, wb)  logits = MatMul(r, ws)
        s = Sigmoid(logits)  scores = Transpose<perm=[0,2,1]>(s)"""
    weights = {"w1": matrix(64, 512), "wb": normal(512, 4), "ws": matrix(512, 2)}
    plain = proto(f"g (float[1,200,64] x) => (float[1,200,4] boxes, float[1,2,200] scores) {{ {layers} }}", **weights)  # fmt: skip
    selecting = proto(
        f"""g (float[1,200,64] x) => (int64[D,3] kept) <int64[1] most = {{200}}, float[1] bar = {{0.5}}> {{
            {layers}  kept = NonMaxSuppression(boxes, scores, most, bar, bar) }}""", **weights,
    )  # fmt: skip
    found = [recipes(quantized(m, feeds(1, 200, 64), tmp_path)[1]) for m in (plain, selecting)]
    assert found[0] == found[1] and "float" not in found[0].values()


def test_attention_and_tables_are_quantized(tmp_path):
    result, report = quantized(encoder(), tokens(), tmp_path, options={"verify": True})
    steps = report.details["quantization"]["layers"]
    assert [step["operator"] for step in steps[:2]] == ["Gather", "Attention"]
    assert "float" not in recipes(report).values()
    assert "MultiHeadAttention" in operators(onnx.load(result))
    assert result.stat().st_size < 0.4 * encoder().ByteSize()
    assert report.verification["verdict"] == "equal"


def test_convolutions_become_integer_kernels(tmp_path):
    result, report = quantized(convnet(), feeds(*IMAGE), tmp_path)
    assert errors(convnet(), result, feeds(*IMAGE, start=0))[0] < 0.05
    assert report.details["quantization"]["_channel_factors"]
    fused = fused_operators(result)
    assert (fused.count("QLinearConv"), fused.count("QLinearAdd")) == (3, 1)


def test_outlying_channels_are_balanced(tmp_path):
    sizes = np.where(np.arange(256) % 64, 1, 300).astype(np.float32)
    model = proto(
        "g (float[N,256] x) => (float[N,256] y) { y = MatMul(x, w) }",
        w=matrix(256, 256) / sizes[:, None],
    )
    samples = [{"x": feed["x"] * sizes} for feed in feeds(16, 256, count=12)]
    result, report = quantized(model, samples[:9], tmp_path)
    assert "balanced" in recipes(report)["y"]
    assert errors(model, result, samples[9:])[0] < 0.05


def test_an_offset_does_not_hide_wrong_classes(tmp_path):
    """Plain int8 is within the budget here, but only because all the logits are near 300."""
    offset = np.where(np.arange(256), 0, 100).astype(np.float32)
    weights = matrix(256, 1024)
    weights[0] = 3
    model = proto("g (float[N,256] x) => (float[N,1024] y) { y = MatMul(x, w) }", w=weights)
    samples = [{"x": feed["x"] + offset} for feed in feeds(64, 256)]
    result, _ = quantized(model, samples, tmp_path)
    [expected], [actual] = run(model, **samples[2]), run(result, **samples[2])
    assert (expected.argmax(1) == actual.argmax(1)).mean() > 0.9


def test_a_sensitive_layer_stays_float(tmp_path):
    """The second output is a small difference of large numbers."""
    w = matrix(64, 64)
    model = proto(
        """g (float[N,64] x) => (float[N,64] y, float[N,64] z) {
            y = MatMul(x, u)  a = MatMul(x, v)  t = Tanh(x)  b = MatMul(t, w)  z = Sub(a, b) }""",
        u=matrix(64, 64, 1), v=w * np.float32(1.01), w=w,
    )  # fmt: skip
    samples = [{"x": feed["x"] / 20} for feed in feeds(16, 64)]
    result, report = quantized(model, samples, tmp_path)
    assert [name for name, recipe in recipes(report).items() if recipe != "float"] == ["y"]
    assert max(errors(model, result, samples)) < 0.05


def test_a_layer_whose_error_is_rare_but_large_stays_float(tmp_path):
    """The Floor is near a step only in the held-out samples, on which nothing is probed."""
    w = matrix(64, 64, 1)
    model = proto(
        """g (float[N,64] x) => (float[N,64] y) {
            a = MatMul(x, u)  gate = MatMul(x, w)  peak = ReduceMax<keepdims=0>(gate)
            step = Floor(peak)  y = Mul(a, step) }""",
        u=matrix(64, 64), w=w,
    )  # fmt: skip
    peaks = [3.5, 3.5, 3.9999, 3.5, 3.5, 4.0001, 3.5, 3.5, 3.9999, 3.5, 3.5, 4.0001] * 2
    inputs = [feed["x"] for feed in feeds(8, 64, count=len(peaks))]
    samples = [{"x": x * np.float32(peak / (x @ w).max())} for x, peak in zip(inputs, peaks)]
    found = recipes(quantized(model, samples, tmp_path)[1])
    assert found["gate"] == "float" != found["a"]


def test_if_nothing_fits_the_float_model_is_written(tmp_path):
    result, report = quantized(convnet(), feeds(*IMAGE), tmp_path, max_error=1e-5)
    [warning] = report.warnings
    assert "stays float: nothing that saves time or size stays within 1e-05" in warning
    assert "the most sensitive nodes are" in warning
    passwright.optimize_file(tmp_path / "float.onnx", tmp_path / "ort.onnx", target="ort")
    assert onnx.load(result).graph == onnx.load(tmp_path / "ort.onnx").graph


def test_measured_times_give_a_model_that_is_no_slower(tmp_path):
    result, report = quantized(mlp(256), feeds(64, 256), tmp_path, timed=True)
    plan = report.details["quantization"]
    assert plan["reason"] or 0 < plan["time_ratio"] <= 1
    assert errors(mlp(256), result, feeds(64, 256, start=0))[0] < 0.05


def test_a_result_that_is_slower_is_not_written(tmp_path, monkeypatch):
    def time(session, feed):
        """Each layer alone gains, but the whole model loses."""
        kinds = operators(onnx.load(session._path))
        return 1e-3 * (1 if "DynamicQuantizeMatMul" not in kinds else 2 if "Tanh" in kinds else 0.5)

    monkeypatch.setattr(passwright.Session, "time", time)
    result, report = quantized(mlp(), feeds(8, 64), tmp_path, timed=True)
    assert "takes 2.00 of the float model's time" in report.warnings[0]
    assert "DynamicQuantizeMatMul" not in operators(onnx.load(result))


def test_no_error_is_spent_on_a_gain_too_small_to_measure(tmp_path, monkeypatch):
    def time(session, feed):
        """Each layer alone gains, but the whole model does not."""
        kinds = operators(onnx.load(session._path))
        return 1e-3 * (0.5 if "DynamicQuantizeMatMul" in kinds and "Tanh" not in kinds else 1)

    monkeypatch.setattr(passwright.Session, "time", time)
    model = proto(
        "g (float[N,64] x) => (float[N,2048] y) { a = MatMul(x, u)  b = Tanh(a)  y = MatMul(b, v) }",
        u=matrix(64, 64), v=matrix(64, 2048),
    )  # fmt: skip
    for kept, left_float in [("y", ["a", "y"]), ("a", ["a"])]:  # only `y` makes it much smaller
        found = recipes(quantized(model, feeds(8, 64), tmp_path, timed=True, keep_float=[kept])[1])
        assert [name for name, recipe in found.items() if recipe == "float"] == left_float


def test_layers_that_the_runtime_cannot_run_quantized_stay_float(tmp_path, monkeypatch):
    def run(session, feed, run=passwright.Session.run):
        kinds = operators(onnx.load(session._path))
        if "QuantizeLinear" in kinds and "If" not in kinds:  # a trial, and not a probe
            raise passwright.RuntimeFailure("no such kernel")
        return run(session, feed)

    monkeypatch.setattr(passwright.Session, "run", run)
    _, report = quantized(convnet(), feeds(*IMAGE), tmp_path)
    assert [recipe == "float" for recipe in recipes(report).values()] == [True] * 3 + [False]


def test_a_callers_metric_decides(tmp_path):
    def worst(expected, actual):
        return np.abs(expected["y"] - actual["y"]).max()

    counts = []
    for budget in (1e-4, 2.0):
        _, report = quantized(mlp(), feeds(8, 64), tmp_path, metric=worst, max_error=budget)
        plan = report.details["quantization"]
        assert plan["metric"] == "custom" and plan["error"] <= budget
        counts.append(sum(recipe != "float" for recipe in recipes(report).values()))
    assert counts == [0, 2]


@pytest.mark.parametrize("name", ["first", "fir*", "a"])
def test_a_named_node_stays_float(tmp_path, name):
    result, report = quantized(mlp(), feeds(8, 64), tmp_path, keep_float=[name])
    assert [recipe == "float" for recipe in recipes(report).values()] == [True, False]
    assert b"keep_float" not in result.read_bytes()


def test_a_node_stays_float_though_a_fusion_takes_its_name(tmp_path):
    _, report = quantized(encoder(), tokens(), tmp_path, keep_float=["query"])
    steps = report.details["quantization"]["layers"]
    assert [step["operator"] for step in steps if step["recipe"] == "float"] == ["Attention"]


@pytest.mark.parametrize(("budget", "kernel"), [(0.3, "blocks4"), (0.03, "blocks8")])
def test_int4_takes_more_bits_where_the_budget_needs_them(tmp_path, budget, kernel):
    model = mlp(80)  # no multiple of the block
    result, report = quantized(model, feeds(1, 80, count=24), tmp_path, "int4", max_error=budget)
    assert {recipe.partition("+")[0] for recipe in recipes(report).values()} == {kernel}
    assert operators(onnx.load(result)).count("MatMulNBits") == 2
    assert errors(model, result, feeds(1, 80, start=0))[0] < budget


def test_integer_outputs_and_subgraphs(tmp_path):
    model = proto(
        """g (float[N,64] x) => (int64[N] label, float[N,64] y) <float zero = {0}> {
            h = MatMul(x, u)  label = ArgMax<axis=1, keepdims=0>(x)
            total = ReduceSum<keepdims=0>(x)  is_up = Greater(total, zero)
            y = If(is_up) <then_branch = t () => (float[N,64] a) { a = MatMul(h, v) },
                           else_branch = e () => (float[N,64] b) { b = Neg(h) }> }""",
        u=matrix(64, 64), v=matrix(64, 64, 1),
    )  # fmt: skip
    result, report = quantized(model, feeds(8, 64), tmp_path)
    assert "float" not in recipes(report).values() and len(recipes(report)) == 2
    labels, y = errors(model, result, feeds(8, 64, start=0))
    assert labels == 0 and 0 < y < 0.05


@pytest.mark.parametrize(
    "body",
    [
        "y = ArgMax<axis=1, keepdims=0>(h)",
        """c = Cast<to=9>(n)  y = If(c) <then_branch = t () => (int64[N] a) { a = ArgMax<axis=1, keepdims=0>(h) },
            else_branch = e () => (int64[N] b) { b = ArgMin<axis=1, keepdims=0>(h) }>""",
    ],
)
def test_labels_are_judged_by_their_scores(tmp_path, body):
    text = f"g (float[N,64] x, int64 n) => (int64[N] y) {{ h = MatMul(x, w)  {body} }}"
    samples = [feed | {"n": np.array(1)} for feed in feeds(32, 64)]
    _, report = quantized(proto(text, w=matrix(64, 64)), samples, tmp_path)
    assert 0.002 < report.details["quantization"]["error"] < 0.02
    assert "on 288 predictions" in str(report.notes)


def test_labels_count_against_the_budget(tmp_path):
    """All classes score nearly alike, so any rounding changes the winner."""
    model = proto(
        "g (float[N,64] x) => (int64[N] y) { h = MatMul(x, w)  y = ArgMax<axis=1, keepdims=0>(h) }",
        w=normal(64, 1) + matrix(64, 64) / 1000,
    )
    assert recipes(quantized(model, feeds(32, 64), tmp_path)[1]) == {"h": "float"}


@pytest.mark.parametrize(("opset", "ir_version"), [(9, 4), (11, 6), (23, 11)])
def test_old_and_new_opsets(tmp_path, opset, ir_version):
    model = mlp(opset=opset, ir_version=ir_version)
    result, _ = quantized(model, feeds(8, 64), tmp_path)
    assert 0.001 < errors(model, result, feeds(8, 64, start=0))[0] < 0.05


def test_external_data_stays_external(tmp_path):
    source, result = tmp_path / "a.onnx", tmp_path / "b.onnx"
    onnx.save(mlp(), source, save_as_external_data=True, location="a.data")
    settings = {"quantize.settings.timed": False, "quantize.settings.max_error": 0.05}
    passwright.optimize_file(source, result, target="int8", samples=feeds(8, 64), settings=settings)
    assert 0 < (tmp_path / "b.onnx.data").stat().st_size < (tmp_path / "a.data").stat().st_size / 2
    assert errors(mlp(), result, feeds(8, 64))[0] < 0.05


@pytest.mark.parametrize(
    ("inputs", "body", "dtype", "reason"),
    [
        ("", "y = Relu(x)", np.float32, "no float32 layer"),
        (", float[64,64] w", "y = MatMul(x, w)", np.float32, "give --add freeze_initializers"),
        ("", "c = Cast<to=1>(w)  y = MatMul(x, c)", np.float16, "give --float32"),
        ("", "c = Cast<to=1>(w)  y = MatMul(x, c)", np.int8, "quantized already"),
        ("", "z = Sub(x, x)  y = MatMul(z, w)", np.float32, "its layers get only zeros"),
    ],
)
def test_a_model_without_layers_says_what_to_do(tmp_path, inputs, body, dtype, reason):
    text = f"g (float[N,64] x{inputs}) => (float[N,64] y) {{ {body} }}"
    model = proto(text, w=matrix(64, 64).astype(dtype))
    assert reason in quantized(model, feeds(8, 64), tmp_path)[1].warnings[0]
    if reason.startswith("give"):
        advice = {"float32": True} if dtype == np.float16 else {"add": "freeze_initializers"}
        assert recipes(quantized(model, feeds(8, 64), tmp_path, options=advice)[1])["y"] != "float"


def test_ranges_have_headroom_but_stay_within_a_clip(tmp_path):
    model = proto(
        """g (float[1,8,16,16] x) => (float[1,16,16,16] y) <float low = {0}, float high = {6}> {
            a = Conv(x, u)  b = Clip(a, low, high)  y = Conv(b, v) }""",
        u=normal(16, 8, 1, 1), v=normal(16, 16, 1, 1),
    )  # fmt: skip
    samples = [{"x": feed["x"] * 1.5**-index} for index, feed in enumerate(feeds(*IMAGE))]
    result, report = quantized(model, samples, tmp_path, max_error=0.2)
    ranges = report.details["quantization"]["layers"][0]["_numbers"]["ranges"]
    [_, high], clipped = np.frombuffer(base64.b64decode(ranges), "<f4").reshape(2, 2)
    assert high > 1.2 * max(feed["x"].max() for feed in samples)
    assert clipped.tolist() == [0, 6]
    assert fused_operators(result).count("QLinearConv") == 2


def test_a_decoder_with_a_cache_gets_four_bits(tmp_path):
    """The cache has another length in each sample, and is empty in the first."""
    model = proto(
        """g (int64[1] id, float[P,64] past) => (float[1,96] logits, float[T,64] present) {
            e = Gather(words, id)  k = MatMul(e, wk)  present = Concat<axis=0>(past, k)
            keys = Transpose(present)  q = MatMul(e, wq)  s = MatMul(q, keys)  p = Softmax(s)
            c = MatMul(p, present)  h = Add(c, e)  tied = Transpose(words)  logits = MatMul(h, tied) }""",
        words=normal(96, 64), wk=matrix(64, 64), wq=matrix(64, 64, 1) / 8,
    )  # fmt: skip
    steps = [{"id": np.array([i]), "past": normal(i, 64, seed=i)} for i in range(36)]
    result, report = quantized(model, steps[:24], tmp_path, "int4", max_error=0.2)
    assert "4 of 4 layers, 3 of them to 4 bits" in str(report.notes)
    assert recipes(report)["e"] == "tied"
    assert max(errors(model, result, steps[24:])) < 0.2


def test_the_targets_do_all_that_ort_does():
    def names(target):
        return {each.name for each in passwright.build_pipeline(target=target)}

    assert names("int8") == names("int4") == names("ort") | {"quantize.settings", "quantize.layers"}
