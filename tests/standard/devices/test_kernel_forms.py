from typing import Annotated

import numpy as np
import pytest

from imaginary_devices import pipeline_for
from passwright import NHWC, Attrs, Blocked, Const, Target, Value, kernel
from passwright.testing import check_pass
from support import model, normal, operators

Blocks = Annotated[Value, Blocked(4)]


@kernel("total = Add(x, y); total, Relu(total)", domain="chip")
def AddRelu(x: NHWC, y: NHWC) -> tuple[NHWC, NHWC]:
    pass


@kernel("Conv(x, w, b, kernel_shape=_, **conv)", domain="chip")
def BlockedConv(x: Blocks, w: Const, b: Const | None, conv: Attrs) -> Blocks:
    pass


def lowered(source, runs, **fields):
    return check_pass(pipeline_for(Target("chip", runs=runs, partitions=False, **fields)), source)


IMAGES = "g (float[1,8,5,6] x, float[1,8,5,6] y) => (float[1,8,5,6] a, float[1,8,5,6] b)"


def test_a_kernel_with_two_results():
    source = model(f"{IMAGES} {{ t = Add(x, y)  b = Relu(t)  a = Sin(t) }}")
    result = lowered(source, [AddRelu, "Sin | Transpose"])
    [node] = [each for each in result.graph if each.domain]
    assert len(node.outputs) == 2 and not {"Add", "Relu"} & {*operators(result)}


def test_a_quantized_kernel_with_two_results():
    def through(name, source, scale):
        return f"q{name} = QuantizeLinear({source}, {scale}, z)  {name} = DequantizeLinear(q{name}, {scale}, z)"

    inputs = through("u", "x", "s"), through("v", "y", "s")
    nodes = *inputs, "t = Add(u, v)  r = Relu(t)", through("a", "t", "s"), through("b", "r", "f")
    numbers = {"s": np.float32(0.1), "f": np.float32(0.03), "z": np.int8(0)}
    runs = [AddRelu, "QuantizeLinear | DequantizeLinear | Transpose"]
    result = lowered(
        model(f"{IMAGES} {{ {'  '.join(nodes)} }}", **numbers), runs, quantized=["int8"]
    )
    [node] = [each for each in result.graph if each.domain]
    assert node.attributes["quantized"].value == 1 and len(node.inputs) == 10


@pytest.mark.parametrize("batch", ["2", "N"])
def test_a_blocked_layout_holds_from_the_first_kernel_to_the_last(batch):
    nodes = """a = Conv(x, u)  r = Relu(a)  b = Conv(r, v)  t = Tanh(b)  m = Mul(t, gain)
        s = Add(m, r)  e = Relu(s)  y = Conv(e, w)"""
    weights = {name: normal(8, 8, 1, 1, seed=seed) for seed, name in enumerate("uvw")}
    image = f"float[{batch},8,5,6]"
    source = model(f"g ({image} x) => ({image} y) {{ {nodes} }}", gain=normal(8, 1, 1), **weights)
    found = operators(lowered(source, [BlockedConv, "Relu | Tanh | Mul | Add"]))
    assert found[:3] == ["Reshape", "Transpose", "BlockedConv"]
    assert found[-3:] == ["BlockedConv", "Transpose", "Reshape"]
    assert sorted(found[3:-3]) == ["Add", "BlockedConv", "Mul", "Relu", "Relu", "Tanh"]


def test_channels_that_fill_no_whole_block():
    text = "g (float[1,3,5,6] x) => (float[1,8,5,6] y) { y = Conv(x, w) }"
    pipeline = pipeline_for(Target("chip", runs=[BlockedConv]))
    [left] = pipeline.run(model(text, w=normal(8, 3, 1, 1))).details["placement"]["cpu_nodes"]
    assert left["reason"] == "BlockedConv takes x only with a multiple of 4 channels"
