"""Wide windows, ConvTranspose and Resize, on seeded random cases."""

import numpy as np
import pytest

from legalizing import WIDE_WINDOWS, check_avoiding, legalized, legalizer
from passwright import attr, inputs, need, shape
from support import model, normal, operators

pytestmark = pytest.mark.slow


def narrow(widest):
    def is_narrow(node):
        widths = attr(node, "kernel_shape") or shape(inputs(node)[1])[2:]
        need(max(widths) <= widest, "the window is too wide")

    return {"Conv | MaxPool | AveragePool": is_narrow}


def image(sizes, node, **weights):
    result = ",".join("?" * (len(sizes) + 2))
    declared = f"float[2,4,{','.join(map(str, sizes))}] x"
    return model(f"g ({declared}) => (float[{result}] y) {{ y = {node} }}", **weights)


@pytest.mark.parametrize("seed", range(18))
def test_a_wide_convolution(seed):
    random, count = np.random.default_rng(seed), 1 + seed % 2
    widths = np.array([random.integers(8, 14), random.integers(1, 12)][:count])
    strides, dilations = random.integers(1, 3, (2, count))
    pads = random.integers(0, 12, 2 * count)
    sizes = np.maximum(widths * dilations - pads[:count] - pads[count:], 2) + seed % 4
    window = f"strides = {strides.tolist()}, dilations = {dilations.tolist()}"
    node = f"Conv<{window}, pads = {pads.tolist()}, group = 2>(x, w, b)"
    source = image(sizes, node, w=normal(6, 2, *widths), b=normal(6))
    legalized(source, conditions=narrow([7, 5, 3][seed % 3]))


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.parametrize("start", ["MaxPool<", "AveragePool<count_include_pad = 1, "])
def test_a_wide_pool(start, seed):
    random = np.random.default_rng(seed)
    widths = np.array([random.integers(8, 14), random.integers(1, 12)])
    pads = random.integers(0, [*widths, *widths])
    sizes = np.maximum(widths - pads[:2] - pads[2:], 1) + random.integers(0, 6, 2)
    window = f"pads = {pads.tolist()}, strides = {random.integers(1, 4, 2).tolist()}"
    source = image(sizes, f"{start}kernel_shape = {widths.tolist()}, {window}>(x)")
    legalized(source, conditions=narrow([7, 5, 3][seed % 3]))


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_pool_over_the_whole_image(pool):
    source = image([8, 9], f"{pool}<kernel_shape = [8, 9]>(x)")
    assert operators(legalized(source, conditions=narrow(7))) == [f"Global{pool}"]


@pytest.mark.parametrize("name", WIDE_WINDOWS)
def test_each_decomposition_of_a_wide_window_fires(name):
    widest, operator, width = WIDE_WINDOWS[name]
    window = f"kernel_shape = [{width}, {width}], strides = [1, 1], pads = [0, 0, 0, 0]"
    node = f"{operator}<{window}>({'x, w' if operator == 'Conv' else 'x'})"
    source = image([12, 12], node, w=normal(2, 4, width, width))
    legalize, _ = legalizer(conditions=narrow(widest)).run(source).passes
    assert name in {rule["name"] for rule in legalize["rules"] if rule["changes"]}


@pytest.mark.parametrize("seed", range(30))
def test_a_transposed_convolution(seed):
    random, count = np.random.default_rng(seed), 1 + seed % 3
    is_square = count == 2 and seed % 2
    strides = np.full(2, 2) if is_square else random.integers(1, 4, count)
    pads, extra = random.integers(0, 3, 2 * count), random.integers(0, strides)
    window = f"strides = {strides.tolist()}, pads = {pads.tolist()}"
    group, operands = [(1, "x, w"), (2, "x, w, b")][seed % 4 // 2]
    node = f"ConvTranspose<{window}, output_padding = {extra.tolist()}, group = {group}>"
    check_avoiding(
        f"y = {node}({operands})",
        "ConvTranspose",
        {"x": normal(2, 4, *[5, 6, 7][:count])},
        dynamic=[2, 5, 6] if is_square else [2] * (seed % 2),
        w=normal(4, 3, *random.integers(1, 6, count)),
        b=normal(6),
    )


@pytest.mark.parametrize(
    "mode",
    ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
@pytest.mark.parametrize(
    ("operands", "amounts"),
    [
        ('x, "", amounts', np.float32([1, 1, 2, 0.5])),
        ('x, "", "", amounts', np.array([2, 3, 3, 13])),
    ],
)
def test_a_linear_resize(mode, operands, amounts):
    nodes = f'y = Resize<mode = "linear", coordinate_transformation_mode = "{mode}">({operands})'
    check_avoiding(nodes, "Resize", {"x": normal(2, 3, 5, 6)}, opset=19, amounts=amounts)


@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric"])
def test_a_linear_resize_whose_sizes_are_rounded(mode):
    nodes = f'y = Resize<mode = "linear", coordinate_transformation_mode = "{mode}">(x, "", s)'
    check_avoiding(nodes, "Resize", {"x": normal(2, 3, 5, 6)}, [2], s=np.float32([1, 1, 1.7, 0.6]))
