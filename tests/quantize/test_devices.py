"""Whole Q/DQ groups for an imaginary device that has only integers."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import QDQ, Target, UsageError
from providers import error, tokens, transformer
from support import normal, operators, proto, run

pytestmark = pytest.mark.slow

OTHERS = "Add | Div | Gelu | LayerNormalization | Relu | Reshape | Softmax | Split | Transpose"
CONVERSIONS = {"QuantizeLinear", "DequantizeLinear"}


@pytest.fixture
def quantize(tmp_path):
    """The result, the recipes by operator, and the operators that stay on the CPU."""

    def quantize(source, samples, settings, types=("uint8", "uint16"), **limits):
        registry = passwright.default_registry().copy()
        runs = [QDQ(OTHERS), QDQ("Conv | Gemm | MatMul", **limits)]
        registry.add_target(Target("chip", runs=runs, quantized=types))
        settings = {f"quantize.settings.{key}": value for key, value in settings.items()}
        result = passwright.optimize(
            source,
            target="int8,chip",
            registry=registry,
            samples=samples,
            settings=settings | {"partition.min_intensity": 0},
            report=tmp_path / "report.json",
        )
        onnx.checker.check_model(result, full_check=True)
        report = json.loads((tmp_path / "report.json").read_text())
        recipes = {step["name"]: step["recipe"] for step in report["quantization"]["layers"]}
        return result, recipes, {each["operator"] for each in report["placement"]["cpu_nodes"]}

    return quantize


def two_branches():
    """In the second, one loud channel leaves the others few levels."""
    loud = np.float32([40] + [1] * 15)
    text = """g (float[8,16] x) => (float[8,16] y) {
        a = MatMul(x, u)  b = MatMul(x, v)  h = Gelu(b)  c = MatMul(h, w)  y = Add(a, c) }"""
    quiet = normal(16, 16, seed=2) / 4
    quiet[0] = 0
    return proto(text, 20, u=normal(16, 16) / 16, v=normal(16, 16, seed=1) / 4 * loud, w=quiet)


SAMPLES = [{"x": normal(8, 16, seed=seed)} for seed in range(1, 13)]


def unseen_error(source, result, **feed):
    feed = feed or {"x": normal(8, 16, seed=99)}
    return error(run(source, **feed), run(result, **feed))


def test_only_what_needs_sixteen_bits_gets_them(quantize):
    result, recipes, on_cpu = quantize(
        two_branches(), SAMPLES, {"max_error": 0.04}, per_channel=True
    )
    assert (recipes["a"], recipes["b"], recipes["c"]) == (
        "uint8*int8",
        "uint16*int8",
        "uint16*int8",
    )
    assert on_cpu <= CONVERSIONS and unseen_error(two_branches(), result) < 0.04


def test_the_costs_come_from_the_target(quantize):
    costs = {"uint16": 0.5}
    _, recipes, _ = quantize(
        two_branches(), SAMPLES, {"max_error": 0.04}, per_channel=True, costs=costs
    )
    assert recipes["a"] == "uint16*int8"


def test_weights_keep_to_the_limits_of_the_target(quantize):
    settings = {"max_error": 0.04}
    result, recipes, on_cpu = quantize(two_branches(), SAMPLES, settings, weights=["int8", "int16"])
    assert recipes["b"] == "uint16*int16" and on_cpu <= CONVERSIONS
    assert not [each for each in result.graph.initializer if each.data_type == 1 and each.dims]


def test_what_no_integers_serve_stays_float(quantize):
    result, recipes, on_cpu = quantize(two_branches(), SAMPLES, {"max_error": 0.04}, types=["int8"])
    assert (recipes["a"], recipes["b"]) == ("int8*int8", "float") and "MatMul" in on_cpu
    assert unseen_error(two_branches(), result) < 0.04


def test_a_relu_is_left_to_the_quantizer_and_a_split_keeps_its_levels(quantize):
    text = """g (float[8,16] x) => (float[8,8] y) {
        a = Gemm(x, w, b)  r = Relu(a)  p, q = Split<axis = 1, num_outputs = 2>(r)  y = Add(p, q) }"""
    source = proto(text, 21, w=normal(16, 16) / 4, b=normal(16))
    result, _, on_cpu = quantize(source, SAMPLES, {"max_error": 0.05}, per_channel=True)
    [body] = ir.from_proto(result).functions.values()
    assert [n.op_type for n in body if n.op_type not in CONVERSIONS] == ["Gemm", "Split", "Add"]
    assert on_cpu <= CONVERSIONS and unseen_error(source, result) < 0.05


def test_a_mask_still_hides_though_no_sample_had_padding(quantize):
    source, samples = transformer("1,12"), [tokens(1, 12, seed=seed) for seed in range(9)]
    result, recipes, _ = quantize(source, samples, {"max_error": 0.03}, per_channel=True)
    assert recipes["s"].startswith("uint")
    assert unseen_error(source, result, **tokens(1, 12, padding=7, seed=50)) < 0.03


def test_a_plan_gives_the_same_bytes_and_fits_no_other_model(quantize, tmp_path):
    first, _, _ = quantize(two_branches(), SAMPLES, {"max_error": 0.04}, per_channel=True)
    plan = (tmp_path / "report.json").rename(tmp_path / "plan.json")
    again, _, _ = quantize(two_branches(), [], {"plan": plan}, per_channel=True)
    assert [t.raw_data for t in again.graph.initializer] == [
        t.raw_data for t in first.graph.initializer
    ]
    assert len(operators(again)) == len(operators(first))
    with pytest.raises(UsageError, match="is in uint8\\*int8, which the target lacks"):
        quantize(two_branches(), [], {"plan": plan}, types=["int8", "int16"])
    other = two_branches()
    other.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(normal(16, 16, seed=7), "u"))
    with pytest.raises(UsageError, match="'a' has other weights"):
        quantize(other, [], {"plan": plan})
