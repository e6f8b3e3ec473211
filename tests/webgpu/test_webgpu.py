"""The target, in the real provider and in a real browser."""

import shutil

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import browser
import passwright
from passwright import RuntimeFailure, UsageError
from providers import error, error_on_device, named, on_device, tokens, transformer
from support import normal, operators, proto, run

pytestmark = pytest.mark.slow


def case(nodes, feed, opset=18, **weights):
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    rank = ",".join("?" * next(iter(feed.values())).ndim)
    text = f"g ({inputs}) => (float[{rank}] y) {{ {nodes} }}"
    return named(proto(text, opset, imports=', "com.microsoft" : 1', **weights)), feed


def heads(length):
    return {name: normal(2, length, 32, seed=seed) for seed, name in enumerate("qkv")}


ATTEND = "y = com.microsoft.MultiHeadAttention<num_heads = 2{}>(q, k, v{})"
PROJECT = "y = com.microsoft.Attention<num_heads = 2{}>(x, w, b{})"
PROJECTION = {"w": normal(32, 96) / 4, "b": normal(96)}
WRONG = {
    "Conv of 6 channels": case("y = Conv(x, w)", {"x": normal(1, 6, 5, 5)}, w=normal(8, 6, 3, 3)),
    "1-D Conv of 129 channels": case(
        "y = Conv(x, w)", {"x": normal(1, 129, 5)}, w=normal(4, 129, 3)
    ),
    "ReduceLogSumExp": case("y = ReduceLogSumExp(x)", {"x": normal(4, 8) * 100}),
    "MultiHeadAttention of 40": case(ATTEND.format("", ", b"), heads(40), b=normal(96)),
    "Attention of 40": case(PROJECT.format("", ""), {"x": normal(2, 40, 32)}, **PROJECTION),
    "antialias": case(
        'y = Resize<mode = "linear", antialias = 1>(x, "", s)',
        {"x": normal(1, 2, 8, 8)},
        s=np.float32([1, 1, 0.5, 0.5]),
    ),
}
WRONG_IN_JAVASCRIPT = {
    "a scale": case(ATTEND.format(", scale = 0.6", ""), heads(5)),
    "a broadcast bias": case(
        ATTEND.format("", ', "", "", m'), heads(5) | {"m": normal(2, 1, 5, 5)}
    ),
    "Attention with a bias": case(
        PROJECT.format(", scale = 0.3", ', "", "", m'),
        {"x": normal(2, 5, 32), "m": normal(2, 2, 5, 5)},
        **PROJECTION,
    ),
    "MatMulNBits with a bias": case(
        'y = com.microsoft.MatMulNBits<K = 32, N = 8, bits = 4, block_size = 32>(x, w, s, "", "", b)',
        {"x": normal(2, 32)},
        w=np.random.default_rng(0).integers(0, 256, (8, 1, 16), np.uint8),
        s=normal(8),
        b=normal(8, seed=1),
    ),
}

WIDE_BLOCKS = case(
    "y = com.microsoft.MatMulNBits<K = 64, N = 8, bits = 4, block_size = 64>(x, w, s)",
    {"x": normal(2, 64)},
    w=np.random.default_rng(0).integers(0, 256, (8, 1, 32), np.uint8),
    s=normal(8),
)


def optimized(source, target="webgpu", **options):
    return passwright.optimize(source, target=target, **options)


@pytest.mark.parametrize("name", WRONG)
def test_a_fault_of_the_provider_is_avoided(driver, name):
    source, feed = WRONG[name]
    try:
        before, _ = error_on_device("webgpu", source, source, feed)
    except RuntimeFailure:
        before = np.inf
    after, placement = error_on_device("webgpu", source, optimized(source), feed)
    assert after < 1e-5 and not placement.on_cpu
    assert before > 0.01 or "simulated" not in placement.device  # a GPU may take other kernels


@pytest.mark.parametrize(
    "node", ["Sum(x, x, x)", "Mean(x, x)", "LogSoftmax(x)", "Selu(x)", "Softsign(x)", "Mish(x)"]
)
def test_a_node_without_a_kernel_is_decomposed(driver, node):
    source, feed = case(f"t = Tanh(x)  y = {node.replace('(x', '(t')}", {"x": normal(3, 4)})
    after, placement = error_on_device("webgpu", source, optimized(source), feed)
    assert after < 1e-4 and not placement.on_cpu


def test_a_row_of_integers_is_looked_up_with_gather():
    text = "g (int64[1,S] i) => (int64[1,S] y) <int64[1,3] t = {5, 6, 7}> { y = GatherElements<axis = 1>(t, i) }"
    result = optimized(proto(text))
    assert operators(result) == ["Gather"]
    assert run(result, i=np.int64([[2, -3]]))[0].tolist() == [[7, 5]]


def test_attention_that_cannot_be_made_right_is_refused():
    nodes = "y, pk, pv = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v)"
    source, _ = case(nodes, heads(40))
    source.graph.output.append(onnx.helper.make_tensor_value_info("pk", 1, [2, 2, 40, 16]))
    with pytest.raises(UsageError, match="flash attention is wrong from 32 queries on"):
        optimized(source)


def test_blocks_that_a_browser_gets_wrong_are_refused():
    with pytest.raises(UsageError, match="only 4 bits, in blocks of 32"):
        optimized(WIDE_BLOCKS[0])


def test_a_node_that_has_no_kernel_and_no_decomposition_is_left_to_the_cpu():
    text = "g (float[S,1,3] x) => (float[S,1,1,3] y) { y = RNN<hidden_size = 3>(x, w, w) }"
    source = proto(text, w=normal(1, 3, 3))
    report = passwright.build_pipeline(target="webgpu").run(ir.from_proto(source))
    assert "so it runs on the CPU" in report.warnings[0]


def test_a_transformer_runs_fused_and_leaves_only_indices_to_the_cpu(driver):
    source, feed = transformer(), tokens(2, 40, padding=9)
    result = optimized(source, verify=True)
    _, before = on_device("webgpu", source, feed)
    found, after = error_on_device("webgpu", source, result, feed)
    assert found < 1e-5 and {*after.on_cpu} <= {"Shape", "Gather", "Concat", "Unsqueeze", "Cast"}
    assert len(after.on_device) <= len(before.on_device) / 2
    assert {"MultiHeadAttention", "SkipLayerNormalization", "BiasGelu"} <= {*after.on_device}


def test_with_float16_the_fused_operators_are_float16(driver):
    source, feed = transformer(), tokens(3, 40, padding=9)
    feed["mask"][0] = 0
    result = optimized(source, float16=True)
    types = {each.name: each.data_type for each in result.graph.initializer}
    fused = [node for node in result.graph.node if node.domain]
    assert {types[x] for node in fused for x in node.input if x in types} == {
        onnx.TensorProto.FLOAT16
    }
    if "swiftshader" not in driver:  # which has no float16
        assert 1e-5 < error_on_device("webgpu", source, result, feed)[0] < 1e-2


def test_four_bit_products_stay_on_the_gpu(driver):
    source, feed = transformer(), tokens(1, 3, seed=99)
    samples = [tokens(1, 6, seed=seed) for seed in range(8)]
    settings = {"quantize.settings.max_error": 0.3}
    result = optimized(source, "int4,webgpu", samples=samples, settings=settings)
    found, placement = error_on_device("webgpu", result, result, feed)
    assert "MatMulNBits" in placement.on_device and "MatMulNBits" not in placement.on_cpu
    assert found < 0.02
    blocks = {
        a.i for n in result.graph.node for a in n.attribute if a.name in ("bits", "block_size")
    }
    assert blocks == {4, 32}


def test_results_are_right_in_a_browser(tmp_path):
    if not (browser.chromium() and shutil.which("npm")):
        pytest.skip("it needs chromium and npm")
    jobs, expected = [], []

    def add(build, source, result, feed):
        onnx.save(result, path := tmp_path / f"{len(jobs)}.onnx")
        jobs.append((build, path, feed))
        expected.append(run(source, **feed))

    for source, feed in (WIDE_BLOCKS, *WRONG_IN_JAVASCRIPT.values()):
        add("javascript", source, source, feed)
    for source, feed in WRONG_IN_JAVASCRIPT.values():
        add("javascript", source, optimized(source), feed)
    for build in browser.BUILDS:
        add(build, transformer(), optimized(transformer()), tokens(2, 40, padding=9))
    results = browser.run_in_browser(browser.install_onnxruntime_web(tmp_path), jobs)
    are_right = [not isinstance(r, str) and error(e, r) < 1e-4 for e, r in zip(expected, results)]
    faults = 1 + len(WRONG_IN_JAVASCRIPT)
    assert are_right == [False] * faults + [True] * (len(jobs) - faults), results
