import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import passwright
from passwright.testing import check_pass
from support import assert_same, normal, operators

ROWS = "(float[N,4] x) => (float[N,4] y)"
NEAR_ONE = "<float top = {0.9999}, float one = {1}>"
MIXED = "<float[4] k = {1e-9, 0.5, 1, 2}>"
LOWEST = np.finfo(np.float32).min
X = np.float32([[0.5, -1, 2, 0.25]])
SCALER = """<float[4] mean = {47.6, 47.6, 47.6, 47.6}, float[4] spread = {0.02, 0.02, 0.02, 0.02},
    float[4] tiny = {1e-4, 1e-4, 1e-4, 1e-4}, float far = {2380}>"""
NEAR_MEAN = 47.6 + X / 50


def halved(model, **attrs):
    settings = {f"convert_to_float16.{name}": value for name, value in attrs.items()}
    return passwright.optimize(model, passes=[], float16=True, settings=settings)


def types_read(model, op_type):
    """The type of the first input of each such node, in subgraphs too."""
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    graphs, types, found = [inferred.graph], {}, []
    for graph in graphs:
        values = [*graph.input, *graph.value_info, *graph.output]
        types |= {value.name: value.type.tensor_type.elem_type for value in values}
        found += [types[node.input[0]] for node in graph.node if node.op_type == op_type]
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return found


@pytest.mark.parametrize(
    ("text", "feed"),
    [
        (ROWS + "<float k = {1e6}> { a = Mul(x, k)  b = Neg(a)  y = Div(b, k) }", {"x": X}),
        (ROWS + "<float k = {1e-9}> { a = Mul(x, k)  b = Neg(a)  y = Div(b, k) }", {"x": X}),
        (ROWS + "{ s = Mul(x, x)  m = ReduceMean(s)  r = Sqrt(m)  y = Div(x, r) }", {"x": X * 900}),
        (ROWS + "{ e = Exp(x)  s = ReduceSum(e)  y = Div(e, s) }", {"x": X * 20}),
        (ROWS + "<float e = {1e-12}> { n = Max(x, e)  y = Div(x, n) }", {"x": X * 0}),
        (ROWS + "<float e = {1e-12}> { a = Add(x, e)  y = Log(a) }", {"x": X * 0}),
        (
            "(float[N,4] x, float[N,4] mask) => (float[N,4] y) { a = Add(x, mask) y = Softmax(a) }",
            {"x": X, "mask": np.full((1, 4), LOWEST)},
        ),
        (
            ROWS + "{ n = Shape(x)  m = ConstantOfShape<value = float[1] {-1e9}>(n)"
            "a = Add(x, m)  y = Softmax(a) }",
            {"x": X},
        ),
        (
            "(int64[N] i) => (float[N] y) <float k = {0.7}>"
            "{ f = Cast<to=1>(i)  a = Mul(f, k)  y = Sin(a) }",
            {"i": np.array([4097, 100_001])},
        ),
        (
            "(float[N,1] t) => (float[N,2] y) <float[1,2] k = {0.7, 0.9}>"
            "{ a = MatMul(t, k)  y = Cos(a) }",
            {"t": np.float32([[4097]])},
        ),
        (
            ROWS
            + """<int64 n = {1}, bool yes = {1}, float k = {1e6}>
            { a = Mul(x, k)  b = Loop(n, yes, a) <
              body = b (int64 i, bool go, float[N,4] s) => (bool on, float[N,4] t)
              { on = Identity(go)  t = Neg(s) }>  y = Div(b, k) }""",
            {"x": X},
        ),
        # Bounds that would round onto the edge of a domain
        (ROWS + NEAR_ONE + "{ c = Min(x, top)  s = Sub(one, c)  y = Log(s) }", {"x": X}),
        (ROWS + NEAR_ONE + "{ c = Min(x, top)  s = Sub(one, c)  y = Div(c, s) }", {"x": X}),
        (ROWS + NEAR_ONE + "{ a = Neg(top)  c = Clip(x, a, top)  y = Atanh(c) }", {"x": X}),
        (ROWS + NEAR_ONE + "{ s = Sign(x)  c = Mul(s, top)  y = Acos(c) }", {"x": X}),
        (ROWS + "{ p = Sigmoid(x)  y = Log(p) }", {"x": X * 8}),
        (ROWS + "{ p = Softmax(x)  y = Log(p) }", {"x": X * 10}),
        (ROWS + "{ t = Tanh(x)  y = Atanh(t) }", {"x": X * 2.5}),
        # Tiny elements beside ordinary ones
        (ROWS + MIXED + "{ a = Abs(x)  m = Mul(a, k)  y = Log(m) }", {"x": X}),
        (ROWS + MIXED + "{ a = Mul(x, k)  b = Neg(a)  y = Div(b, a) }", {"x": X}),
        (ROWS + MIXED + "{ a = Add(x, k)  y = Div(x, a) }", {"x": X * 0}),
        (ROWS + MIXED + "{ a = Max(x, k)  y = Div(x, a) }", {"x": X * 0}),
        # Large offsets
        (ROWS + SCALER + "{ c = Sub(x, mean)  y = Div(c, spread) }", {"x": NEAR_MEAN}),
        (ROWS + SCALER + "{ a = Abs(x)  c = Div(a, spread)  y = Sub(c, far) }", {"x": NEAR_MEAN}),
        (
            ROWS + "<float m = {1.0003}, float k = {1e4}> { c = Sub(x, m)  y = Mul(c, k) }",
            {"x": 1 + X / 1e4},
        ),
        (
            ROWS + SCALER + "{ y = BatchNormalization(x, spread, spread, mean, tiny) }",
            {"x": NEAR_MEAN},
        ),
        (
            "(float[N,1] x) => (float[N,1] y) <float[1,1] w = {50.1}, float b = {-2384.9}>"
            "{ p = MatMul(x, w)  y = Add(p, b) }",
            {"x": NEAR_MEAN.T},
        ),
        (ROWS + "<float k = {900}> { a = Sub(x, k)  y = Softmax(a) }", {"x": X / 3}),
        # Indices and comparisons
        (
            "(float[1,4] x) => (bool[1,4] y) <float k = {2049}> { y = Equal(x, k) }",
            {"x": np.float32([[2048, 2049, 2050, 0]])},
        ),
        (
            "(float[1,4] x) => (int64[1,4] y) <float k = {1600.3}>"
            "{ m = Mul(x, k)  r = Relu(m)  y = Cast<to=7>(r) }",
            {"x": X * 7.77},
        ),
        (
            "(float[1,4] x) => (int64[1] y) { a = Abs(x)  y = ArgMax<axis=1, keepdims=0>(a) }",
            {"x": np.float32([[4096, 4097, 0, 0]])},
        ),
        (
            ROWS + "<float k = {1.0002}> { a = Neg(x)  c = Less(a, k)  y = Where(c, x, a) }",
            {"x": np.float32([[-1, -1.0001, -1.0003, 0]])},
        ),
    ],
)
def test_what_would_overflow_or_vanish_does_not(parse, run, text, feed):
    # onnxruntime's CPU computes in float32 behind the scenes, which would hide the fault.
    model = parse(text)
    result = halved(model)
    [actual], [expected] = ReferenceEvaluator(result).run(None, feed), run(model, **feed)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-4, equal_nan=False)
    else:
        np.testing.assert_array_equal(actual, expected)
    assert halved(result) == result


@pytest.mark.parametrize(
    "text",
    [
        """(float[N,4] x, bool c) => (float[N,4] y) { a = Tanh(x)  b = If(c) <
            then_branch = t () => (float[N,4] p) { p = Relu(a) },
            else_branch = e () => (float[N,4] q) { q = Relu(x) }>  y = Relu(b) }""",
        """(float[N,4] x, bool c) => (float[N,4] y) { y = If(c) <
            then_branch = t () => (float[N,4] p) { p = Relu(x) },
            else_branch = e () => (float[N,4] q) { q = Exp(x) }> }""",
        ROWS
        + """<int64 n = {3}> { a = Tanh(x)  b = Loop(n, "", a) <
            body = b (int64 i, bool go, float[N,4] s) => (bool on, float[N,4] t)
            { on = Identity(go)  u = Add(s, a)  t = Relu(u) }>  y = Relu(b) }""",
        ROWS
        + """{ y = my.F(x) }
            <domain: "my", opset_import: ["" : 17]> F (a) => (b) { b = Relu(a) }""",
        ROWS + "<int64 k = {2}> { f = CastLike(k, x)  a = Add(x, f)  y = Relu(a) }",
        ROWS + "{ n = Shape(x)  z = ConstantOfShape(n)  a = Add(x, z)  y = Relu(a) }",
        "(float[N,4] x) => (float[N,4] y, float[N,4] a, float[N,4] x) { a = Neg(x)  y = Relu(a) }",
        "(float[N,4] x) => (float[N,4] y, float[N,4] a) { a = Identity(x)  y = Relu(a) }",
        """(float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1,1,2,2}>
            { r = Resize(x, "", s)  y = Relu(r) }""",
        ROWS
        + """<int64 i = {0}> { a = Neg(x)  s = SequenceConstruct(a, x)
            b = SequenceAt(s, i)  y = Relu(x) }""",
        ROWS
        + """<int64[1,1] i = {0}, float[1,1] u = {1}>
            { s = ScatterElements<reduction="add">(x, i, u)  y = Relu(s) }""",
    ],
)
def test_structures_convert_and_run(parse, text):
    model = parse(text, imports=', "my" : 1')
    check_pass(passwright.default_registry().get("convert_to_float16"), model)
    result = halved(model)
    assert set(types_read(result, "Relu")) == {TensorProto.FLOAT16}
    assert halved(result) == result


@pytest.mark.parametrize(
    "nodes",
    [
        "f = Cast<to=1>(i)  c = Concat<axis=0>(x, f)",
        "f = Cast<to=1>(i)  c = Max(x, f)",
        "f = Cast<to=1>(i)  c = Add(x, f)",
        "f = Cast<to=1>(i)  c = ScatterElements(x, first, f)",
        "c = Concat<axis=0>(x, ids)",
        "c = Gather(ids, first)",
    ],
)
def test_large_integers_stay_whole_among_other_data(parse, run, nodes):
    model = parse(f"""(float[2] x, int64[2] i, int64[2] first) => (float[N] y)
        <float[2] ids = {{4099, 20001}}> {{ {nodes}  a = Abs(c)  y = Neg(a) }}""")
    feed = {"x": np.float32([1, 2]), "i": np.array([4099, 70001]), "first": np.array([1, 0])}
    assert_same(run(model, **feed), ReferenceEvaluator(halved(model)).run(None, feed), 0)


@pytest.mark.parametrize("name", ["Softplus", "Mish", "ReduceLogSumExp"])
def test_an_operator_with_an_exponential_inside_stays_in_float32(parse, name):
    model = parse(f"(float[1,1] x) => (float[1,1] y) {{ a = Neg(x)  y = {name}(a) }}", 18)
    assert types_read(halved(model), name) == [TensorProto.FLOAT]


def with_weight(model):
    weight = np.random.default_rng(0).standard_normal((4, 4096), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model


@pytest.mark.parametrize("first", ["Neg", "Exp"])
def test_a_weight_halves_under_its_name_whatever_reads_it(parse, first):
    text = f"(float[N,4] x) => (float[N,4096] y) {{ a = {first}(x)  y = MatMul(a, w) }}"
    model = with_weight(parse(text))
    check_pass(passwright.build_pipeline(float16=True), model)
    [weight] = halved(model).graph.initializer
    assert (weight.name, weight.data_type) == ("w", TensorProto.FLOAT16)


def test_the_interface_can_halve_too(parse):
    settings = {"convert_to_float16.keep_io_types": False}
    model = parse(ROWS + "{ y = Relu(x) }")
    result = passwright.optimize(model, float16=True, settings=settings, verify=True)
    values = [*result.graph.input, *result.graph.output]
    assert {value.type.tensor_type.elem_type for value in values} == {TensorProto.FLOAT16}
    assert len(result.graph.node) == 1


def test_named_operators_stay(parse):
    model = parse(ROWS + "{ a = Neg(x)  y = Relu(a) }")
    result = halved(model, keep_float32=["Relu"])
    assert types_read(result, "Neg") + types_read(result, "Relu") == [
        TensorProto.FLOAT16,
        TensorProto.FLOAT,
    ]
    with pytest.raises(passwright.UsageError, match="'Rellu'; did you mean 'Relu'"):
        halved(model, keep_float32=["Rellu"])


def test_quantized_operators_keep_their_neighbours(parse):
    text = """<float s = {0.1}> { q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)
        r = Relu(d)  p = QuantizeLinear(r, s)  y = DequantizeLinear(p, s) }"""
    model = parse(ROWS + text)
    assert operators(halved(model)) == operators(model)


def test_an_unknown_operator_reads_what_it_did(parse):
    model = parse(ROWS + "{ a = Neg(x)  y = my.Secret(a) }", imports=', "my" : 1')
    assert types_read(halved(model), "Secret") == [TensorProto.FLOAT]


def test_a_branch_may_give_one_value_in_both_precisions(parse, run):
    model = parse("""(float[1,4] x, bool c) => (float[1,4] y, float[1,4] z) { y, z = If(c) <
        then_branch = t () => (float[1,4] a, float[1,4] a) { a = Tanh(x) },
        else_branch = e () => (float[1,4] b, float[1,4] d) { b = Relu(x)  d = Exp(x) }> }""")
    np.testing.assert_allclose(run(halved(model), x=X, c=np.array(True)), [np.tanh(X)] * 2, 2e-3)


def test_a_trained_layer_before_a_step_is_converted(parse):
    text = "(float[N,4] x) => (int64[N,1] y) { a = MatMul(x, w)  y = ArgMax<axis=1>(a) }"
    result = halved(with_weight(parse(text)))
    assert types_read(result, "MatMul") == [TensorProto.FLOAT16]
    assert types_read(result, "ArgMax") == [TensorProto.FLOAT]


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize("attributes", ["", "<transB=1>", "<transA=1>", "<alpha=0.5>"])
def test_no_float16_gemm_has_a_bias_or_a_scale(parse, run, opset, attributes):
    model = parse(f"(float[4,4] x) => (float[4,4] y) {{ y = Gemm{attributes}(x, x, x) }}", opset)
    result = halved(model)
    gemms = [node for node in result.graph.node if node.op_type == "Gemm"]
    for node, element in zip(gemms, types_read(result, "Gemm")):
        assert (element == TensorProto.FLOAT) == ("alpha" in attributes) == (len(node.input) == 3)
    assert_same(run(model, x=normal(4, 4)), run(result, x=normal(4, 4)), 1e-2)


def test_functions_stay_if_inlining_is_skipped(parse, run):
    function = """<domain: "my", opset_import: ["" : 17]> F (a) => (b) { b = Relu(a) }"""
    model = parse(ROWS + "{ n = Neg(x)  y = my.F(n) }" + function, imports=', "my" : 1')
    result = passwright.optimize(model, float16=True, skip="inline_functions")
    assert operators(result) == ["Cast", "Neg", "Cast", "F"]
    assert_same([np.maximum(-X, 0)], run(result, x=X))


BRANCHED = """(float[4,4] x, bool c) => (float[4,4] y) { y = If(c) <
    then_branch = t () => (float[4,4] p) { a = MatMul(x, w)  b = MatMul(a, w)  p = Tanh(b) },
    else_branch = e () => (float[4,4] q) { q = Relu(x) }> }"""


def test_generated_inputs_show_an_overflow_in_a_branch(parse, tmp_path):
    model = parse(BRANCHED)
    model.graph.initializer.append(numpy_helper.from_array(normal(4, 4) * 900, "w"))
    onnx.save(model, tmp_path / "in.onnx")
    report = passwright.optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx", float16=True)
    result = onnx.load(tmp_path / "out.onnx")
    assert types_read(result, "MatMul") == [TensorProto.FLOAT16, TensorProto.FLOAT]
    assert types_read(result, "Relu") == [TensorProto.FLOAT16]
    assert ["no real input was seen" in each for each in report.warnings] == [True]


def test_a_branch_that_no_sample_takes_is_named(parse, tmp_path):
    model = parse(BRANCHED)
    model.graph.initializer.append(numpy_helper.from_array(normal(4, 4), "w"))
    onnx.save(model, tmp_path / "in.onnx")
    for flag, count in ([False], 1), ([False, True], 0):
        samples = [{"x": normal(4, 4), "c": np.array(each)} for each in flag]
        report = passwright.optimize_file(
            tmp_path / "in.onnx", tmp_path / "out.onnx", float16=True, samples=samples
        )
        assert ["no sample reaches" in each for each in report.warnings] == [True] * count


def test_samples_show_a_difference_that_cancels(parse, run):
    model = parse(ROWS + "{ a = Abs(x)  m = ReduceMean(a)  y = Sub(a, m) }")
    result = passwright.optimize(model, float16=True, samples=[{"x": NEAR_MEAN}])
    assert_same(
        run(model, x=NEAR_MEAN), ReferenceEvaluator(result).run(None, {"x": NEAR_MEAN}), 1e-2
    )


def test_an_opset_that_is_left_alone_is_refused(parse):
    with pytest.raises(passwright.UsageError, match="no Cast can be added at opset 6"):
        halved(parse(ROWS + "{ y = Relu(x) }", 6))
