"""Decompositions that only a target's conditions call for, since the operator itself stays."""

import numpy as np
import pytest

from legalizing import legalized, legalizer
from passwright import inputs, need, rank, shape
from support import model, normal, operators, proto


def is_on_images(node):
    need(rank(node.inputs[0]) == 4, "the input is not an image")


def has_few_axes(x):
    need(rank(x) <= 4, "a tensor has more than 4 axes")


def has_equal_shapes(node):
    need(len({shape(x) for x in inputs(node)}) == 1, "the operands differ in shape")


@pytest.mark.parametrize("opset", [10, 19])
@pytest.mark.parametrize(
    "node",
    [
        "Conv<pads = [2, 1], strides = [2], dilations = [2]>(x, w, b)",
        'Conv<auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]>(x, w)',
        "Conv<group = 2>(x, grouped)",
        "ConvTranspose<strides = [3], output_padding = [1], pads = [1, 0]>(x, w, b)",
        "MaxPool<kernel_shape = [3], strides = [2], pads = [0, 1], ceil_mode = 1>(x)",
        "AveragePool<kernel_shape = [3], pads = [1, 2], count_include_pad = 1>(x)",
        "LpPool<kernel_shape = [2], p = 2>(x)",
    ],
)
def test_a_window_along_one_axis_becomes_that_of_an_image(node, opset):
    name = node.partition("<")[0]
    weights = {"w": normal(4, 4, 3), "b": normal(4), "grouped": normal(4, 2, 3)}
    text = f"g (float[N,4,9] x) => (float[N,4,?] y) {{ y = {node} }}"
    result = legalized(model(text, opset=opset, **weights), conditions={name: is_on_images})
    assert operators(result) == ["Unsqueeze", name, "Squeeze"]


@pytest.mark.parametrize(
    ("a", "b", "expands"), [("2,3", "3", 1), ("2,1", "1,3", 2), ("N,3", "1,3", 1), ("N,3", "", 1)]
)
def test_a_broadcast_becomes_explicit(a, b, expands):
    second = f"float[{b}]" if b else "float"
    source = model(f"g (float[{a}] a, {second} b) => (float[?,3] y) {{ y = Sub(a, b) }}")
    result = legalized(source, conditions={"Sub": has_equal_shapes})
    assert operators(result).count("Expand") == expands
    assert operators(result)[-1] == "Sub"


@pytest.mark.parametrize("seed", range(20))
def test_a_transpose_of_many_axes(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 4, 5 + seed % 3)
    order, count = random.permutation(len(sizes)).tolist(), sizes.prod()
    step = ["Tanh(t)", "Softmax<axis = 2>(t)", "Mul(t, t)", "Add(t, row)"][seed % 4]
    source = model(
        f"""g (float[{count}] x) => (float[{count}] y) {{
            r = Reshape(x, sizes)  t = Transpose<perm = {order}>(r)  s = {step}
            y = Reshape(s, flat) }}""",
        sizes=sizes,
        flat=np.array([-1]),
        row=normal(sizes[order[-2]], 1),
    )
    legalized(source, tensors=has_few_axes)


def test_a_mask_that_is_computed_from_constants_is_stored():
    source = model(
        """g (float[16,16] x) => (float[16,16] y) {
            gap = Sub(row, column)  same = Equal(gap, zero)  mask = Where(same, zero, low)
            y = Add(x, mask) }""",
        row=np.arange(16, dtype=np.float32) // 4,
        column=np.arange(16, dtype=np.float32).reshape(16, 1) // 4,
        zero=np.float32(0),
        low=np.float32(-100),
    )
    assert operators(legalized(source, avoids={"Equal": "it lacks it"})) == ["Where", "Add"]


def test_onnx_defines_a_node_that_another_decomposition_has_made():
    source = model("g (float[2,3] x) => (float[2,3] y) { y = HardSigmoid(x) }")
    result = legalized(source, avoids={"HardSigmoid | Clip | Max | Min": "it lacks them"})
    assert "Where" in operators(result)


@pytest.mark.parametrize(("dtypes", "stays"), [(["float32"], False), (["float16"], True)])
def test_integer_sums_are_not_left_to_half_precision(dtypes, stays):
    source = model("g (uint8[2,9] a, uint8[9,2] b) => (int32[2,2] y) { y = MatMulInteger(a, b) }")
    legalizer(avoids={"MatMulInteger": "it lacks it"}, dtypes=dtypes).run(source)
    assert ("MatMulInteger" in operators(source)) == stays


def works_on_few_axes(node):
    need(max(rank(x) for x in (*node.inputs, *node.outputs)) <= 4, "it has more than 4 axes")


@pytest.mark.parametrize(
    "node",
    ["Tanh(x)", "Mul(x, x)", "Concat<axis = 1>(x, x)", "ReduceSum(x, axes)", "Transpose(x)"],
)
def test_one_node_of_many_axes_runs_between_reshapes(node):
    name = node.partition("(")[0].partition("<")[0]
    text = f"g (float[2,3,2,4,5] x) => (float[?,?,?,?,?] y) {{ y = {node} }}"
    source = proto(text, axes=np.int64([1, 2]))
    result = legalized(source, conditions={name: works_on_few_axes})
    assert set(operators(result)) == {"Reshape", name}
