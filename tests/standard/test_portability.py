"""What the default avoids for other runtimes' sake, and a runtime's own target does not."""

import numpy as np
import pytest

import passwright
from support import operators, proto

CASES = {
    "Pad into AveragePool": (
        "(float[1,2,6,6] x) => (float[1,2,6,6] y) <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}>"
        "{ p = Pad(x, pads)  y = AveragePool<kernel_shape = [3, 3]>(p) }"
    ),
    "Where that broadcasts": (
        "(bool[2,3] c, float[3] a, float[2,3] b) => (float[2,3] y) { n = Not(c)  y = Where(n, a, b) }"
    ),
    "Sum that broadcasts": (
        "(float[2,3] a, float[3] b) => (float[2,3] y) <int64[2] s = {2, 3}>"
        "{ e = Expand(b, s)  y = Sum(a, a, e) }"
    ),
    "bias of a float16 Gemm": (
        "(float16[2,2] x, float16[2] b) => (float16[2,2] y) { m = MatMul(x, x)  y = Add(m, b) }"
    ),
    "computed bias": (
        "(float[2,2] x, float[2,1] b) => (float[2,2] y) { m = MatMul(x, x)  y = Add(m, b) }"
    ),
    "gate of another value": (
        "(float[4] x, float[4] b) => (float[4] y) <float three = {3}, float zero = {0}, float six = {6}>"
        "{ a = Add(x, three)  c = Clip(a, zero, six)  g = Div(c, six)  y = Mul(g, b) }"
    ),
}


@pytest.mark.parametrize("text", CASES.values(), ids=CASES)
@pytest.mark.parametrize("target", ["ort", "openvino"])
def test_only_a_runtimes_target_makes_the_form(text, target):
    source = proto(f"g {text}")
    assert operators(passwright.optimize(source)) == operators(source)
    result = passwright.optimize(source, target=target, runtime="onnxruntime", verify=True)
    assert len(result.graph.node) < len(source.graph.node)


@pytest.mark.parametrize(
    ("target", "expected"),
    [((), ["MatMul", "Add"]), ("ort", ["Gemm"]), ("tract", ["MatMul", "Add"])],
)
def test_a_gemm_in_float16(target, expected):
    text = "g (float[2,2] x) => (float[2,2] y) { y = Gemm(x, w, b) }"
    source = proto(text, w=np.float32([[1, 2], [3, 4]]), b=np.float32([1, 2]))
    result = passwright.optimize(source, target=target, float16=True)
    assert [name for name in operators(result) if name != "Cast"] == expected


@pytest.mark.parametrize(
    "pool", ["pads = [1, 1, 1, 1]", "strides = [2, 2], ceil_mode = 1", "dilations = [2, 2]"]
)
def test_a_pad_stays_before_a_pool_that_would_average_otherwise(pool):
    text = f"""g (float[1,2,6,6] x) => (float[1,2,?,?] y) <int64[8] pads = {{0, 0, 1, 1, 0, 0, 1, 1}}>
        {{ p = Pad(x, pads)  y = AveragePool<kernel_shape = [3, 3], {pool}>(p) }}"""
    assert operators(passwright.optimize(proto(text, 19), target="ort")) == ["Pad", "AveragePool"]
