"""The target, with Qualcomm's compiler and simulator."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import RuntimeFailure, UsageError
from passwright_qnn import chips
from providers import error_on_device, named, tokens, transformer
from support import normal, operators, proto

pytestmark = pytest.mark.slow

IMAGE = {"x": normal(2, 4, 7, 6)}
VOLUME = {"x": normal(2, 3, 2, 4, 6)}
LARGE = {"x": IMAGE["x"] * 100}


def case(nodes, feed=IMAGE, opset=21, **weights):
    shape = feed["x"].shape
    text = f"g (float{list(shape)} x) => (float[{','.join('?' * len(shape))}] y) {{ {nodes} }}"
    return named(proto(text, opset, **weights)), feed


def pool(attributes, window="3, 2"):
    return case(f"y = AveragePool<kernel_shape = [{window}], {attributes}>(x)")


def resize(attributes, *scales, feed=IMAGE):
    return case(f'y = Resize<{attributes}>(x, "", s)', feed, s=np.float32([1, 1, *scales]))


WRONG = {
    "hard swish": case("g = HardSigmoid<alpha = 0.16666667>(x)  y = Mul(x, g)"),
    "Softplus": case("y = Softplus(x)", LARGE),
    "Exp": case("a = Abs(x)  n = Neg(a)  y = Exp(n)", LARGE),
    "ReduceLogSumExp": case("y = ReduceLogSumExp(x, a)", LARGE, a=np.int64([-1])),
    "shared codes": case(
        """q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  a = DequantizeLinear(c, s, z)
        m = Mul(d, a)  r = QuantizeLinear(m, s, z)  e = DequantizeLinear(r, s, z)
        b = DequantizeLinear(c, t, z)  n = Mul(e, b)  u = QuantizeLinear(n, s, z)  y = DequantizeLinear(u, s, z)""",
        s=np.float32(2**-12), t=np.float32(2**-13), z=np.uint16(2**15), c=np.uint16([2**15 + 2**12]),
    ),
    "Mish": case("y = Mish(x)", LARGE),
    "LogSoftmax": case("y = LogSoftmax(x)", LARGE),
    "GroupNormalization": case("y = GroupNormalization<num_groups = 2>(x, s, s)", s=normal(4)),
    "uneven pads": pool("pads = [0, 0, 1, 1]"),
    "SAME": pool('auto_pad = "SAME_UPPER"', "2, 2"),
    "ceil_mode": pool("strides = [3, 2], ceil_mode = 1, count_include_pad = 1"),
    "edge": case('y = Pad<mode = "edge">(x, p)', p=np.int64([0, 0, 1, 2, 0, 0, 2, 1])),
    "nearest": resize('nearest_mode = "floor"', 2, 2),
    "fractions": resize('mode = "linear"', 1.7, 0.7),
    "3-D": resize('mode = "linear"', 2, 2, 2, feed={"x": normal(1, 2, 4, 4, 4)}),
    "a Gather of five axes": case(
        "i = Cast<to = 6>(x)  g = Gather<axis = 2>(i, places)  t = Cast<to = 1>(g)  y = ReduceSum<keepdims = 0>(t, a)",
        LARGE, places=np.int64([[6, 4, 2], [1, 3, 5]]), a=np.int64([1]),
    ),
    "a Where of five axes": case(
        "n = Neg(x)  y = Where(mask, x, n)", VOLUME, mask=np.arange(6).reshape(1, 1, 1, 1, 6) % 2 == 0
    ),
    "a sum of integers of five axes": case(
        "i = Cast<to = 7>(x)  s = ReduceSum(i, a)  y = Cast<to = 1>(s)",
        {"x": np.round(VOLUME["x"] * 9)}, a=np.int64([0]),
    ),
    "RMS": case(
        "p = Pow(x, two)  m = ReduceMean(p, last)  a = Add(m, tiny)  s = Sqrt(a)  d = Div(x, s)  y = Mul(d, w)",
        {"x": IMAGE["x"] * 300},
        two=np.float32(2), last=np.int64([-1]), tiny=np.float32(1e-6), w=normal(6),
    ),
}  # fmt: skip
LEFT_TO_THE_CPU = {
    "five axes": case("t = Tanh(x)  m = Max(t, x)  h = HardSwish(m)  y = Exp(h)", VOLUME),
    "Erf": case("y = Erf(x)"),
    "Gemm with alpha": case("y = Gemm<alpha = 0.5>(x, w)", {"x": normal(3, 8)}, w=normal(8, 4)),
    "LayerNormalization of two axes": case("y = LayerNormalization<axis = 2>(x, w)", w=normal(7, 6)),
    "a table of bytes": case(
        "i = ArgMax<axis = 3, keepdims = 0>(x)  r = Gather(t, i)  y = DequantizeLinear(r, s, z)",
        t=np.arange(48, dtype=np.uint8).reshape(6, 8), s=np.float32(0.1), z=np.uint8(3),
    ),
}  # fmt: skip


def optimized(source, target="qnn", **options):
    return passwright.optimize(source, target=target, **options)


@pytest.mark.parametrize("name", [*WRONG, *LEFT_TO_THE_CPU])
def test_what_the_npu_gets_wrong_or_lacks_is_replaced(name):
    source, feed = (WRONG | LEFT_TO_THE_CPU)[name]
    try:
        before, placement = error_on_device("qnn", source, source, feed)
        assert before > 0.02 if name in WRONG else placement.on_cpu
    except RuntimeFailure:
        assert name in ("GroupNormalization", *LEFT_TO_THE_CPU)
    after, placement = error_on_device("qnn", source, optimized(source), feed)
    assert after < 0.01 and not placement.on_cpu


@pytest.mark.parametrize(
    ("source", "feed"),
    [
        case("m = Less(x, zero)  y = Cast<to = 1>(m)", VOLUME, zero=np.float32(0)),
        case("y = Sign(x)", VOLUME),
        case(
            "m = Mul(x, c)  f = Reshape(m, flat)  t = Tanh(f)  y = Reshape(t, sizes)",
            VOLUME,
            c=np.float32(3),
            flat=np.int64([48, 6]),
            sizes=np.int64(VOLUME["x"].shape),
        ),
        case("i = ArgMax<axis = 2>(x)  y = Cast<to = 1>(i)", VOLUME),
        case(
            "i = Cast<to = 7>(x)  t = Slice(i, s, e, a, k)  y = Cast<to = 1>(t)",
            {"x": np.round(normal(2, 4, 6) * 9)},
            **{name: np.int64([n]) for name, n in {"s": 3, "e": 99, "a": 2, "k": 2}.items()},
        ),
    ],
)
def test_what_the_npu_takes_and_cannot_load_is_replaced(source, feed):
    with pytest.raises(RuntimeFailure):
        error_on_device("qnn", source, source, feed)
    found, placement = error_on_device("qnn", source, optimized(source), feed)
    assert found < 0.01 and not placement.on_cpu


def test_a_fault_that_nothing_replaces_is_refused():
    source, feed = case("q, s, z = DynamicQuantizeLinear(x)  y = Cast<to = 1>(q)")
    assert error_on_device("qnn", source, source, feed)[0] > 0.5
    with pytest.raises(UsageError, match="cannot convert for qnn: the NPU's Cast gives"):
        optimized(source)


def test_a_transformer_runs_wholly_on_the_npu():
    result = optimized(transformer(), pin={"B": 2, "S": 12}, verify=True)
    found, placement = error_on_device("qnn", transformer(), result, tokens(2, 12, padding=5))
    assert found < 0.01 and not placement.on_cpu
    assert placement.dtype == "float16" and "simulated" in placement.device


def test_a_fault_stops_neither_the_pinning_of_the_original_nor_an_explanation():
    source = named(
        proto("g (float[N,4] x) => (float[N,4] y) { t = Identity(x)  y = Softplus(t) }", 21)
    )
    assert "Softplus" not in operators(optimized(source, pin={"N": 2}, verify=True))
    [finding] = passwright.explain(source, "eliminate_identity", target="qnn", pin={"N": 2})
    assert finding.reason is None


def test_dynamic_shapes_get_a_warning():
    report = passwright.build_pipeline(target="qnn").run(ir.from_proto(transformer()))
    assert report.warnings[0].startswith("the NPU takes only fixed shapes")


@pytest.mark.parametrize("chip", chips.CHIPS)
def test_the_chip_goes_with_the_model(chip):
    source, feed = case("y = Tanh(x)")
    result = optimized(source, settings={"qnn.settings.chip": chip})
    found, placement = error_on_device("qnn", source, result, feed)
    assert found < 0.01 and placement.settings["soc_model"] == str(chips.CHIPS[chip][0])


def test_compiled_contexts_are_saved_and_verified(cli, tmp_path):
    nodes = "a = Conv(x, w)  s = Sinh(a)  b = Conv(s, w)  y = Add(a, b)"
    source, _ = case(nodes, w=normal(4, 4, 1, 1) / 4)
    onnx.save(source, tmp_path / "in.onnx")
    (out := tmp_path / "out").mkdir()
    flags = "--target", "qnn", "--ep-context", "--chip", "sm8750", "--verify"
    status, text, problem = cli("optimize", tmp_path / "in.onnx", "-o", out / "m.onnx", *flags)
    assert status == 0 and "equal" in text + problem, problem
    assert operators(onnx.load(out / "m.onnx")) == ["EPContext", "Sinh", "EPContext"]
    assert len(list(out.glob("*.bin"))) == 2
    assert passwright.verify(tmp_path / "in.onnx", out / "m.onnx", runtime="qnn")


def test_int8_keeps_its_budget_in_the_simulator_though_no_sample_had_padding(tmp_path):
    samples = [tokens(1, 12, seed=seed) for seed in range(9)]
    options = {"pin": {"B": 1, "S": 12}, "settings": {"quantize.settings.max_error": 0.03}}
    result = optimized(
        transformer(), "int8,qnn", samples=samples, report=tmp_path / "r.json", **options
    )
    found, placement = error_on_device("qnn", transformer(), result, tokens(1, 12, 5, seed=50))
    assert 0.002 < found < 0.03 and not placement.on_cpu
    steps = json.loads((tmp_path / "r.json").read_text())["quantization"]["layers"]
    assert [step["operator"] for step in steps if step["recipe"] == "float"] == ["Sub", "Mul"]


def test_sixteen_bit_weights_with_a_dead_channel():
    weights = normal(8, 4, 3, 3) / 6
    weights[0] *= 1e-7
    nodes = "a = Conv(x, w, b)  h = HardSwish(a)  m = Mul(k, h)  y = Add(m, c)"
    numbers = {"k": np.float32([1.39]), "c": np.float32([-0.7])}
    source, feed = case(nodes, w=weights, b=normal(8), **numbers)
    samples = [{"x": normal(2, 4, 7, 6, seed=seed)} for seed in range(1, 7)]
    result = optimized(
        source, "int8,qnn", samples=samples, settings={"quantize.settings.max_error": 0.002}
    )
    assert operators(result).count("Conv") == 2  # one for each byte of the weights
    found, placement = error_on_device("qnn", source, result, feed)
    assert found < 0.003 and not placement.on_cpu


GROUPED = [
    *("Conv(x, w, b)", "Conv<group = 4>(x, depthwise, b)", "ConvTranspose(x, w, b)"),
    *("MatMul(x, m)", "Gemm(rows, m, row)", "Gemm<transB = 1>(rows, m, row)"),
    *("LayerNormalization(x, row, row)", "InstanceNormalization(x, b, b)", "PRelu(x, row)"),
    *("AveragePool<kernel_shape = [3, 2]>(x)", "MaxPool<kernel_shape = [2, 2]>(x)"),
    *("Gather<axis = 1>(x, axes)", "ReduceMean(x, axes)", "ReduceMax(x, axes)", "Pad(x, pads)"),
    *("Add(x, row)", "Mul(row, x)", "Sub(row, x)", "Max(x, row)", "Concat<axis = 0>(x, x)"),
    *(f"{name}(x)" for name in ("Gelu", "HardSwish", "Sigmoid", "Tanh", "Softmax", "LeakyRelu")),
]


@pytest.mark.parametrize(("max_error", "codes"), [(0.3, np.uint8), (0.004, np.uint16)])
def test_groups_of_both_widths_are_whole_and_right_in_the_simulator(max_error, codes):
    nodes = "  ".join(f"y{index} = {node}" for index, node in enumerate(GROUPED))
    outputs = ", ".join(f"y{index}" for index in range(len(GROUPED)))
    source = named(proto(
        f"g (float[2,4,7,6] x, float[9,6] rows) => ({outputs}) {{ {nodes} }}",
        21, w=normal(4, 4, 3, 3), depthwise=normal(4, 1, 3, 3), b=normal(4), m=normal(6, 6),
        row=normal(6), axes=np.int64([1, 3]), pads=np.int64([0, 0, 1, 1] * 2),
    ))  # fmt: skip
    source = onnx.shape_inference.infer_shapes(source)
    feeds = [{"x": normal(2, 4, 7, 6, seed=n), "rows": normal(9, 6, seed=n)} for n in range(7)]
    settings = {"quantize.settings.max_error": max_error}
    result = optimized(source, "int8,qnn", samples=feeds[1:], settings=settings)
    graph = ir.from_proto(result).graph
    for node in graph:
        if "uantizeLinear" not in node.op_type:
            assert {each.op_type for each in node.predecessors()} == {"DequantizeLinear"}
            assert {each.op_type for each in node.successors()} == {"QuantizeLinear"}
    zeros = [n.inputs[2].const_value.numpy().dtype for n in graph if n.op_type == "QuantizeLinear"]
    found, placement = error_on_device("qnn", source, result, feeds[1])
    assert np.dtype(codes) in zeros and found < min(max_error, 0.1) and not placement.on_cpu
