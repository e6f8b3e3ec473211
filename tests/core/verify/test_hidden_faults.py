"""Faults that a generous tolerance or an unlucky input would hide."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import Pipeline, VerificationError, rule
from support import normal, operators, proto

PAIR = "g (float[8,1] x) => (float[8,2] y) <float k = {200}, float s = {0.1}, int8 z = {0}>"
VECTOR = "g (float[1,64] x) => (float[1,64] y) <float low = {0}, float six = {6}, float far = {300}, float k = {0.01}>"
MASKED = "g (float[16] x) => (float[16] y) <bool[16] keep = {1,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0}, float low = {-1e4}>"
BRANCHES = "y = If(c) <then_branch = a () => (float[4] u) { u = %s(x) }, else_branch = b () => (float[4] v) { v = %s(x) }>"
FAKE = "a = QuantizeLinear(x, s, z)  q = DequantizeLinear(a, s, z)"


@pytest.mark.parametrize(
    ("head", "first", "second"),
    [
        (
            PAIR,
            f"{FAKE}  b = Mul(q, k)  p = Sigmoid(q)  y = Concat<axis = 1>(b, p)",
            f"{FAKE}  b = Mul(q, k)  p = Cos(q)  y = Concat<axis = 1>(b, p)",
        ),
        (
            PAIR,
            "t = Tanh(x)  y = Concat<axis = 1>(t, t)",
            "d = QuantizeLinear(x, s)  h = Cast<to = 10>(x)  f = Cast<to = 1>(h)  t = Sin(f)  y = Concat<axis = 1>(t, t)",
        ),
        (
            MASKED,
            "m = Add(x, low)  y = Where(keep, x, m)",
            "m = Add(x, low)  n = Neg(x)  y = Where(keep, n, m)",
        ),
        (VECTOR, "y = Clip(x, low, six)", "y = Relu(x)"),
        (VECTOR, "t = Mul(x, k)  y = Min(t, far)", "y = Mul(x, k)"),
        (
            VECTOR,
            "g = Greater(x, six)  y = Cast<to = 1>(g)",
            "g = GreaterOrEqual(x, six)  y = Cast<to = 1>(g)",
        ),
        (
            "g (float[4] x, bool c) => (float[4] y)",
            BRANCHES % ("Relu", "Neg"),
            BRANCHES % ("Relu", "Exp"),
        ),
        (
            "g (float[4] x, bool c) => (float[4] y)",
            BRANCHES % ("Relu", "Neg"),
            BRANCHES % ("Abs", "Neg"),
        ),
        (
            "g (float[4] x) => (float[4] y) <float t = {50}>",
            f"m = ReduceMean<keepdims = 0>(x)  c = Greater(m, t)  {BRANCHES % ('Relu', 'Neg')}",
            "y = Neg(x)",
        ),
        (
            "g (float[1,S] x, int64[1,S] m) => (float[1,S] y) <float low = {-1e4}>",
            "k = Cast<to = 9>(m)  w = Where(k, x, low)  y = Softmax(w)",
            "y = Softmax(x)",
        ),
        (
            "g (float[A,4] x, float[B,4] z) => (int64[1] y)",
            "y = Shape<end = 1>(x)",
            "y = Shape<end = 1>(z)",
        ),
        (
            "g (uint8[64] x) => (float[64] y)",
            "y = Cast<to = 1>(x)",
            "i = Cast<to = 3>(x)  y = Cast<to = 1>(i)",
        ),
        (
            "g (int64[64] x) => (int64[64] y)",
            "y = Neg(x)",
            "i = Cast<to = 6>(x)  j = Cast<to = 7>(i)  y = Neg(j)",
        ),
        (
            "g (float[2,4] x) => (float[?,?] y) <float s = {0.1}, int8 z = {0}>",
            f"{FAKE}  y = Relu(q)",
            f"{FAKE}  y = Transpose(q)",
        ),
    ],
)
def test_the_fault_is_found(head, first, second):
    models = [proto(f"{head} {{ {body} }}") for body in (first, second)]
    assert passwright.verify(*models).verdict == "different"
    assert passwright.verify(models[0], models[0]).verdict == "equal"


def test_an_underflow_in_the_original_is_no_difference():
    head = "g (float[4,64] x) => (float[4,64] y) <float k = {100}> { m = Mul(x, k)"
    assert passwright.verify(
        proto(head + " s = Softmax(m)  y = Log(s) }"), proto(head + " y = LogSoftmax(m) }")
    )


def test_what_was_not_exercised_is_said(tmp_path, cli):
    source = proto(
        f"""g (float[4] x) => (float[4] y, int64[1,?] none, float[4] zero) <float t = {{2}}> {{
        s = Sin(x)  m = ReduceMax<keepdims = 0>(s)  c = Greater(m, t)  {BRANCHES % ("Relu", "Neg")}
        g = Greater(s, t)  none = NonZero(g)  zero = Sub(x, x) }}"""
    )
    onnx.save(source, tmp_path / "a.onnx")
    status, out, _ = cli("verify", tmp_path / "a.onnx", tmp_path / "a.onnx")
    gaps = (
        "then_branch of If 'y', output 'none' was always empty, output 'zero' was always constant"
    )
    assert status == 0 and f"not exercised: {gaps}" in out and "tolerance: 0.001 of" in out


@pytest.mark.parametrize(
    ("text", "imports"),
    [
        (
            """g (float[B,S] x, float[B,T] keep, float[B,P] past) => (float[?,?] y)
            { all = Concat<axis = 1>(past, x)  y = Mul(all, keep) }""",
            "",
        ),
        (
            """g (float[B,S] x, float[B,T] mask, float[B,P] past) => (float[?,?] y) <int64 zero = {0}, int64 one = {1}>
            { all = Concat<axis = 1>(past, x)  s = Shape(all)  n = Gather(s, one)  r = Range(zero, n, one)
              m = Gather<axis = 1>(mask, r)  y = Mul(all, m) }""",
            "",
        ),
        ("g (float[A,K] x, float[L,B] z) => (float[?,?] y) { y = MatMul(x, z) }", ""),
        (
            'g (string[N] x) => (float[N,2] y) { y = ai.onnx.ml.OneHotEncoder<cats_strings = ["red", "blue"], zeros = 0>(x) }',
            ', "ai.onnx.ml" : 1',
        ),
    ],
)
def test_inputs_are_found_that_the_model_accepts(text, imports):
    source = proto(text, imports=imports)
    found = passwright.verify(source, source)
    assert (found.verdict, found.not_exercised) == ("equal", [])


def test_a_feed_that_the_model_rejects_is_not_dropped():
    source = proto("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    found = passwright.verify(source, source, feeds=[{"x": normal(2)}, {"x": normal(3)}])
    assert found.verdict == "could not check" and "rejects feed 2" in found.reason


def quantized_tower(bias=1.0, regrouped=False):
    """So deep that one flipped code changes the output more than a small fault does."""
    weights, body = {}, "v0 = Identity(x)"
    for i in range(24):
        weights |= {
            f"w{i}": normal(64, 64, seed=i) / 4,
            f"b{i}": normal(64, seed=100 + i) / np.float32(50),
        }
        product = f"h{i} = MatMul(d{i}, w{i})  a{i} = Add(h{i}, b{i})"
        if regrouped:
            product = f"g{i} = Mul(d{i}, k)  f{i} = MatMul(g{i}, w{i})  e{i} = Div(f{i}, k)  a{i} = Add(e{i}, b{i})"
        body += f"  q{i} = QuantizeLinear(v{i}, s, z)  d{i} = DequantizeLinear(q{i}, s, z)  {product}  v{i + 1} = Tanh(a{i})"
    weights["b3"] = weights["b3"] * np.float32(bias)
    head = "g (float[512,64] x) => (float[512,64] v24) <float s = {0.01}, int8 z = {0}, float k = {1.7}>"
    return proto(f"{head} {{ {body} }}", **weights)


def test_a_quantized_model_is_compared_region_by_region():
    found = passwright.verify(quantized_tower(), quantized_tower(regrouped=True))
    assert found.verdict == "equal" and "region by region" in found.tolerance
    assert found.errors["v24"] > 0.02
    found = passwright.verify(quantized_tower(), quantized_tower(bias=0, regrouped=True))
    assert found.verdict == "different" and "value 'a3'" in found.reason


SINE = "g (float[N,64] x) => (float[N,64] y) { n = Neg(x)  y = Sin(n) }"


def approximating(factor, error):
    return rule("Sin(x)", error=error)(lambda op, x: op.Mul(op.Cos(op.Sub(x, np.pi / 2)), factor))


def test_a_lossy_pass_is_held_to_the_bound_that_it_declares():
    passwright.optimize(proto(SINE), pipeline=Pipeline([approximating(1.02, 0.03)]), verify=True)
    for error, words in ((0.01, "relative L2 error is 0.02, above 0.01"), (0, "is allowed")):
        with pytest.raises(VerificationError, match=words):
            passwright.optimize(
                proto(SINE), pipeline=Pipeline([approximating(1.02, error)]), verify=True
            )


def test_a_close_approximation_is_not_blamed_for_the_models_own_noise():
    magnifying = """g (float[N,64] x) => (float[N,64] y) <float k = {2000}>
        { s = Sin(x)  far = Mul(s, k)  y = Cos(far) }"""
    pipeline = Pipeline([approximating(1.0, 1e-5)])
    passwright.optimize(proto(magnifying), pipeline=pipeline, verify=True)
    pipeline = Pipeline([approximating(1.0002, 1e-5)])
    with pytest.raises(VerificationError, match=r"relative L2 error is 0\.0002"):
        passwright.optimize(proto(SINE), pipeline=pipeline, verify=True)


def test_a_lossy_pass_does_not_excuse_an_earlier_one():
    @rule("Neg(x)")
    def sloppy(op, x):
        return op.Mul(x, -1.005)

    pipeline = Pipeline([sloppy])
    pipeline.append(approximating(1.0, 0.1), stage="lower")
    with pytest.raises(VerificationError, match="pass 'sloppy'"):
        passwright.optimize(proto(SINE), pipeline=pipeline, verify=True)


def test_a_pinned_run_is_checked_against_the_unpinned_original():
    def pin_badly(model):
        model.graph.inputs[0].shape = ir.Shape([2, 64])
        model.graph[0].op_type = "Abs"

    registry = passwright.PassRegistry()
    registry.add(pin_badly, stage="prepare", changes_interface=True)
    with pytest.raises(VerificationError, match="pass 'pin_badly'"):
        passwright.optimize(proto(SINE), passes="pin_badly", registry=registry, verify=True)


def test_float16_really_rounds_and_uses_samples():
    text = "g (float[N,64] x) => (float[N,64] y) { a = MatMul(x, w)  b = MatMul(a, v)  c = Relu(b)  y = MatMul(c, u) }"
    source = proto(
        text, w=normal(64, 64), v=normal(64, 64, seed=1), u=normal(64, 64, seed=2) / 1000
    )
    samples = [{"x": normal(4, 64) * 1000}]
    with pytest.raises(VerificationError, match="convert_to_float16"):
        passwright.optimize(source, float16=True, verify=True, feeds=samples)
    result = passwright.optimize(source, float16=True, verify=True, samples=samples)
    assert {each.data_type for each in result.graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert operators(result).count("MatMul") == 3


def test_an_exact_sigmoid_is_not_blamed_for_the_runtimes_approximate_one():
    model = proto("g (float[N,8] x) => (float[N,8] y) { y = Sigmoid(x) }")
    assert "Sigmoid" not in operators(passwright.optimize(model, avoid="Sigmoid", verify=True))


@pytest.mark.parametrize(("length", "parts"), [(2, 2), (12, 1), (25, 1)])
def test_an_exact_zero_is_not_blamed_for_the_runtimes_fast_fourier_transform(length, parts):
    model = proto(
        f"g (float[N,{length},{parts}] x) => (float[N,{length},2] y) {{ y = DFT(x) }}", 17
    )
    assert "DFT" not in operators(passwright.optimize(model, avoid="DFT", verify=True))


def test_a_slightly_wrong_fourier_transform_is_found():
    head = "g (float[N,12,1] x) => (float[N,12,2] y) <float k = {0.001}>"
    right = proto(f"{head} {{ y = DFT(x) }}", 17)
    wrong = proto(f"{head} {{ t = DFT(x)  y = Add(t, k) }}", 17)
    assert passwright.verify(right, wrong).verdict == "different"
