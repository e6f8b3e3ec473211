import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import passwright
from support import assert_same, normal, operators, proto

X, W = normal(2, 64), normal(64, 64, seed=1)
STRUCTURES = """(T[2,64] x, bool c) => (T[2,64] y) <int64 first = {0}> {
    m = MatMul(x, w)  n = Shape(m)  ones = ConstantOfShape<value = T[1] {0}>(n)
    empty = SequenceEmpty<dtype=CODE>()  list = SequenceInsert(empty, m)  a = SequenceAt(list, first)
    k = Cast<to=CODE>(c)  b = my.Shift(a, k)
    y = If(c) <then_branch = t () => (T[2,64] p) { p = Add(b, ones) },
               else_branch = e () => (T[2,64] q) { q = Neg(b) }> }
    <domain: "my", opset_import: ["" : 17]> Shift (u, v) => (r) { r = Add(u, v) }"""


def converted(model, **choices):
    return passwright.optimize(model, add="convert_to_float32", **choices)


@pytest.mark.parametrize("passes", [None, []])
@pytest.mark.parametrize("name", ["float16", "bfloat16", "double"])
def test_every_tensor_becomes_float32(parse, run, name, passes):
    code = TensorProto.DataType.Value(name.upper())
    text = STRUCTURES.replace("T[", f"{name}[").replace("CODE", str(code))
    model = parse(text, imports=', "my" : 1')
    weight = W.astype(helper.tensor_dtype_to_np_dtype(code))
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    result = converted(onnx.shape_inference.infer_shapes(model), passes=passes)
    assert_same([X @ weight.astype(np.float32) + 1], run(result, x=X, c=np.array(True)))
    assert converted(result, passes=[]) == result


def test_it_undoes_the_casts_of_float16(parse):
    model = parse("(float[2] x) => (float[2] y) { y = Tanh(x) }")
    assert operators(converted(passwright.optimize(model, float16=True))) == ["Tanh"]


def test_a_default_is_converted_with_its_input(parse, run):
    model = parse("(double[1] x, double[1] k = {2.5}) => (double[1] y) { y = Mul(x, k) }")
    assert run(converted(model), x=np.float32([2]))[0] == 5


def test_extreme_doubles_stay_finite_and_above_zero(parse, run, tmp_path):
    model = parse("""(double[2] x) => (double[2] y, double[2] z)
        <double low = {-1e300}, double tiny = {1e-300}>
        { m = Add(x, low)  y = Softmax(m)  d = Max(x, tiny)  z = Div(x, d) }""")
    onnx.save(model, tmp_path / "in.onnx")
    out = tmp_path / "out.onnx"
    report = passwright.optimize_file(tmp_path / "in.onnx", out, add="convert_to_float32")
    assert np.array(run(onnx.load(out), x=np.float32([0, 0]))).tolist() == [[0.5, 0.5], [0, 0]]
    assert any("beyond the range of float32" in warning for warning in report.warnings)


def test_verification_allows_for_the_digits_that_doubles_lose():
    model = proto(
        "g (double[4,64] x) => (double[4,64] y) { m = MatMul(x, w)  y = Tanh(m) }",
        w=W.astype(float),
    )
    result = passwright.optimize(model, float32=True, verify=True)
    assert result.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("m = Mul(x, third)  y = Floor(m)", "Mul .*needs the digits of a double, since Floor"),
        ("y = Mul(x, huge)", "Mul .*beyond the range of float32"),
        ("y = my.Secret(x)", "Secret .*not known to take float32"),
    ],
)
def test_what_float32_may_get_wrong_is_converted_only_by_force(parse, nodes, message):
    constants = "<double third = {0.333}, double huge = {1e300}>"
    model = parse(f"(double[2] x) => (double[2] y) {constants} {{ {nodes} }}", imports=', "my" : 1')
    with pytest.raises(passwright.UsageError, match=message):
        converted(model)
    result = converted(model, settings={"convert_to_float32.force": True})
    assert result.graph.input[0].type.tensor_type.elem_type == TensorProto.FLOAT
