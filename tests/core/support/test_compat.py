"""Each use of another library's private names still does what its public counterpart does."""

import onnx_ir as ir
import onnxruntime
import pytest

from passwright._support import compat
from support import model, operators


@pytest.fixture
def graph():
    return model("g (float[2] x) => (float[2] y) { dead = Neg(x)  y = Add(x, x) }").graph


def test_uses_of(graph):
    x = graph.inputs[0]
    view = compat.uses_of(x)
    graph[1].replace_input_with(0, None)
    assert list(view) == list(x.uses()) and len(view) == 2


def test_existing_meta(graph):
    x = graph.inputs[0]
    assert compat.existing_meta(x, "key") is None
    x.meta["key"] = 3
    assert compat.existing_meta(x, "key") == 3


def test_remove_node(graph):
    node = graph[0]
    compat.remove_node(graph, node)
    assert (node.graph, [each.op_type for each in graph]) == (None, ["Add"])


@pytest.mark.parametrize("count", [3, 1000])
def test_replace_input(count):
    source = model(
        f"g (float[2] x, float[2] z) => (float[2] y) {{ y = Sum({', '.join(['x'] * count)}) }}"
    )
    (x, z), node = source.graph.inputs, source.graph[0]
    before = node.inputs
    compat.replace_input(node, 1, z)
    between = node.inputs
    compat.replace_input(node, 2, z)
    assert before is not between is not node.inputs
    assert node.inputs == (x, z, z, *[x] * (count - 3)) and node.inputs[1:3] == (z, z)
    assert (len(x.uses()), list(z.uses())) == (count - 2, [(node, 1), (node, 2)])
    node.resize_inputs(count + 1)
    assert list(ir.to_proto(source.clone()).graph.node[0].input)[:3] == ["x", "z", "z"]
    assert operators(source) == ["Sum"]


def test_is_value_arithmetic(graph):
    with pytest.raises(ValueError) as caught:
        graph.inputs[0] + graph.inputs[0]
    assert compat.is_value_arithmetic(caught.value) and not compat.is_value_arithmetic(ValueError())


def test_onnxruntime_kernels():
    assert {("", "Add"), ("com.microsoft", "FusedMatMul")} <= compat.onnxruntime_kernels(
        onnxruntime, "CPUExecutionProvider"
    )
