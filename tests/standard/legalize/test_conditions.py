"""Decompositions that only a target's conditions call for, since the operator itself stays."""

import numpy as np
import pytest

import passwright
import passwright_standard
from passwright import Target, inputs, need, rank, shape
from passwright._plugins.catalog import Pack
from passwright._plugins.registry import catalog_of
from passwright.testing import check_pass
from support import model, normal, operators


def legalized(source, **support):
    registry = passwright.PassRegistry()
    catalog_of(registry).pack = "standard"
    passwright_standard.passwright_register_passes(registry)
    decompositions = passwright_standard.passwright_decompositions()
    catalog_of(registry).packs.append(Pack("standard", decompositions=decompositions))
    registry.add_target(Target("chip", **support))
    pipeline = passwright.build_pipeline(passes="legalize", target="chip", registry=registry)
    result = check_pass(pipeline, source)
    assert pipeline.run(result).warnings == []  # of illegal nodes that remain
    return result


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
