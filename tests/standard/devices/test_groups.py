import numpy as np
import pytest

from imaginary_devices import partitions, pipeline_for
from legalizing import legalized, legalizer
from passwright import QDQ, Const, Target, UsageError, group, need
from passwright.testing import check_pass
from support import model, normal, operators

W = normal(8, 8)


@group("Mul(x, Sigmoid(x))")
def swish():
    pass


@group("Sqrt(Add(x, c))")
def guarded_root(c: Const):
    need(c.item() > 0, "the guard is not positive")


GROUPS = Target("chip", runs=["MatMul | Add", swish, guarded_root])


def graph(nodes, outputs="float[4,8] y", opset=18, **weights):
    return model(f"g (float[4,8] x) => ({outputs}) {{ {nodes} }}", opset=opset, w=W, **weights)


def cpu_nodes(target, source):
    found = pipeline_for(target).run(source).details["placement"]["cpu_nodes"]
    return {each["operator"]: each["reason"] for each in found}


SWISH = "a = MatMul(x, w)  s = Sigmoid(a)  y = Mul(s, a)"


def test_a_whole_group_runs_on_the_device():
    result = check_pass(pipeline_for(GROUPS), graph(SWISH))
    assert partitions(result) == [["MatMul", "Sigmoid", "Mul"]]


def test_a_group_whose_inner_value_is_needed_is_not_whole():
    found = cpu_nodes(GROUPS, graph(SWISH, "float[4,8] y, float[4,8] s"))
    assert found.keys() == {"Sigmoid", "Mul"} and "is an output" in found["Mul"]


def test_a_member_alone_is_illegal():
    found = cpu_nodes(GROUPS, graph("a = MatMul(x, w)  y = Mul(a, x)"))
    assert found == {"Mul": "Mul runs only in the group swish"}


@pytest.mark.parametrize(("guard", "left"), [(9, set()), (-9, {"Sqrt"})])
def test_the_conditions_of_a_group(guard, left):
    source = graph("a = MatMul(x, w)  b = Add(a, c)  y = Sqrt(b)", c=np.float32(guard))
    assert cpu_nodes(GROUPS, source).keys() == left


def test_a_decomposition_may_end_in_a_group():
    source = graph("a = MatMul(x, w)  y = Swish(a)", opset=24)
    assert partitions(legalized(source, runs=GROUPS.runs)) == [["MatMul", "Sigmoid", "Mul"]]


def test_no_rewrite_takes_a_node_out_of_its_group():
    nodes = "a = MatMul(x, w)  b = Add(a, c)  y = Sqrt(b)"
    source = model(f"g (float[4,8] x) => (float[4,8] y) {{ {nodes} }}", w=W, c=np.float32([90]))
    chip = Target("chip", runs=["MatMul | Gemm | Add", guarded_root], partitions=False)
    assert operators(check_pass(pipeline_for(chip), source)) == ["MatMul", "Add", "Sqrt"]


INTEGERS = Target("chip", runs=[QDQ("MatMul | Add")], quantized=["uint8"])
CODES = {"k": np.rint(W * 30).astype(np.int8), "s": np.float32(0.1), "z": np.uint8(128)}
LAYER = """
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  v = DequantizeLinear<axis = 1>(k, t)
    p = MatMul(d, v)  r = QuantizeLinear(p, s, z)  e = DequantizeLinear(r, s, z)
"""


def test_quantized_groups_stay_whole_though_they_share_a_dequantizer():
    nodes = """n = Sin(e)  m = QuantizeLinear(n, s, z)  f = DequantizeLinear(m, s, z)
        a = Add(f, d)  b = QuantizeLinear(a, s, z)  y = DequantizeLinear(b, s, z)"""
    pipeline = pipeline_for(INTEGERS, settings={"partition.min_intensity": 0})
    result = check_pass(pipeline, graph(LAYER + nodes, t=np.float32(0.03), **CODES))
    whole = ["DequantizeLinear", "DequantizeLinear", "{}", "QuantizeLinear"]
    assert partitions(result) == [[each.format(op) for each in whole] for op in ("MatMul", "Add")]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"t": np.full(8, 0.03, np.float32)}, "MatMul takes one scale for its weights"),
        ({"z": np.int8(0)}, "the target has no MatMul in int8"),
    ],
)
def test_the_limits_of_a_quantized_group(changes, reason):
    source = graph(LAYER + "y = Sin(e)", **CODES | {"t": np.float32(0.03)} | changes)
    assert cpu_nodes(INTEGERS, source)["MatMul"] == reason


def test_a_float_node_does_not_run_on_a_device_of_integers():
    found = cpu_nodes(INTEGERS, graph("y = MatMul(x, w)"))
    assert found == {"MatMul": "an operand of MatMul is not quantized"}


def test_mistakes_in_declaring_groups():
    with pytest.raises(UsageError, match="needs its types"):
        Target("chip", runs=[QDQ("Add")])
    with pytest.raises(UsageError, match="ONNX has no operator 'Ad'"):
        Target("chip", runs=[QDQ("Ad")], quantized=["int8"])
    with pytest.raises(UsageError, match="must have one result"):
        group("Relu(x), Tanh(x)")(lambda: None)


@pytest.mark.parametrize(("dtypes", "is_kept"), [(["float16"], True), ([], False)])
def test_integer_products_do_not_become_floats_that_overflow(dtypes, is_kept):
    text = "g (uint8[4,8] x) => (int32[4,8] y) { y = MatMulInteger(x, k) }"
    result = model(text, k=CODES["k"])
    legalizer(runs=["MatMul | Cast | Add | Sub | Mul"], dtypes=dtypes, partitions=False).run(result)
    assert ("MatMulInteger" in operators(result)) == is_kept
