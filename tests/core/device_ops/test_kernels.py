import numpy as np
import pytest

import passwright
from passwright import (
    NHWC,
    Attrs,
    Const,
    PassRegistry,
    Target,
    UsageError,
    Value,
    is_scalar,
    kernel,
    need,
    shape,
)
from support import model, normal, operators

CONV = "y = Conv(x, w, b, kernel_shape=_, **conv)"


@kernel(f"{CONV}; Relu(y)", act="relu", domain="acme")
@kernel(f"{CONV}; HardSwish(y) | Mul(y, HardSigmoid(y, alpha={1 / 6}, beta=0.5))", act="swish")
@kernel(CONV, act="none")
def ConvAct(x: NHWC, w: Const, b: Const | None, conv: Attrs) -> NHWC:
    need(max(w.shape[2:]) <= 3, "the kernel is wider than 3")


@kernel("Mul(Softmax(x, axis=axis), k)", domain="acme")
def Scaled(x: Value, axis: int, k: Const) -> Value:
    need(is_scalar(k, x), "the factor is not one number")


def is_static(x):
    need(all(isinstance(size, int) for size in shape(x)), "the shape is dynamic")


def selected(source):
    """The model after kernel selection, verified, and why each node was illegal before."""
    reasons = []

    def select(model, context):
        reasons.extend(map(context.why_illegal, context.nodes()))
        return context.select_kernels()

    registry = PassRegistry()
    registry.add(select)
    runs = [ConvAct, Scaled, "Transpose", "QuantizeLinear | DequantizeLinear"]
    registry.add_target(Target("acme", runs=runs, tensors=is_static, quantized=["int8"]))
    passwright.optimize(source, passes="select", target="acme", registry=registry, verify=True)
    return source, reasons


def conv(tail, batch=1, width=3, opset=18):
    text = f"g (float[{batch},2,6,6] x) => (float[?,?,?,?] y) {{ c = Conv<strides = [2, 1]>(x, w)  {tail} }}"
    return model(text, opset=opset, w=normal(3, 2, width, width))


def test_the_largest_match_wins_and_gets_its_layout():
    result, reasons = selected(conv("y = Relu(c)"))
    assert operators(result) == ["Transpose", "ConvAct", "Transpose"]
    node = result.graph[1]
    assert (node.domain, node.attributes["act"].value, list(node.attributes["strides"].value)) == (
        "acme",
        "relu",
        [2, 1],
    )
    assert reasons == [None, "acme does not run Relu"]


def test_the_body_takes_the_spelling_that_the_opset_has():
    tail = "h = HardSigmoid<alpha = 0.16666667, beta = 0.5>(c)  y = Mul(h, c)"
    assert operators(selected(conv(tail, opset=11))[0])[1:] == ["ConvAct", "Transpose"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"batch": "N"}, "the shape is dynamic"), ({"width": 5}, "the kernel is wider than 3")],
)
def test_a_kernel_fires_only_where_the_device_could_run_it(options, reason):
    result, reasons = selected(conv("y = Relu(c)", **options))
    assert (operators(result), reasons[0]) == (["Conv", "Relu"], reason)


def test_a_named_attribute_reaches_the_body():
    source = model(
        "g (float[2,3] x) => (float[2,3] y) <float k = {3}> { s = Softmax<axis = 0>(x)  y = Mul(k, s) }"
    )
    assert operators(selected(source)[0]) == ["Scaled"]


@pytest.mark.parametrize(("codes", "takes_in"), [("int8", True), ("uint8", False)])
def test_a_quantized_kernel_takes_in_its_neighbours(codes, takes_in):
    source = model(
        f"""g (float[1,2,6,6] x) => (float[1,3,4,4] y) <float s = {{0.05}}, {codes} z = {{3}}, float[3] ws = {{0.01, 0.02, 0.03}}> {{
            q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  v = DequantizeLinear<axis = 0>(w, ws)
            c = Conv(d, v)  r = Relu(c)  p = QuantizeLinear(r, s, z)  y = DequantizeLinear(p, s, z) }}""",
        w=(normal(3, 2, 3, 3) * 30).astype(np.int8),
    )
    result, _ = selected(source)
    [node] = [each for each in result.graph if each.domain]
    assert ("quantized" in node.attributes, len(result.graph)) == (takes_in, 5 if takes_in else 8)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("Add(x, other)", "'other' must be a parameter"),
        ("Reshape(x, _)", "give each input of the pattern a name"),
        ("(Relu | Tanh)(x)", "could be several operators"),
        ("Relu(x), Tanh(x)", "has 2 result"),
    ],
)
def test_a_pattern_that_could_not_be_built_again_is_refused(pattern, message):
    def Unary(x: Value) -> Value: ...

    with pytest.raises(UsageError, match=message):
        kernel(pattern)(Unary)
