"""The decompositions that the runtimes' targets need, on seeded random cases in onnxruntime."""

import itertools

import numpy as np
import pytest

import passwright
from legalizing import check_avoiding, legalized
from passwright import attr, need
from support import assert_same, model, normal, operators, proto, run

pytestmark = pytest.mark.slow

COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
MODES = [f'mode = "nearest", nearest_mode = "{each}"' for each in ROUNDINGS]
MODES += ['mode = "linear"', 'mode = "cubic"', 'mode = "cubic", cubic_coeff_a = -0.5']


@pytest.mark.parametrize(("mode", "coordinates"), list(itertools.product(MODES, COORDINATES)))
def test_a_resize_by_any_factor(mode, coordinates):
    random = np.random.default_rng(len(mode + coordinates))
    node = f'y = Resize<{mode}, coordinate_transformation_mode = "{coordinates}">'
    for _ in range(3):
        feed = {"x": normal(1, 2, *random.integers(4, 12, 2))}
        sizes = np.array([1, 2, random.integers(12, 30), random.integers(1, 30)])
        scales = np.array([1, 1, random.choice([1.5, 1.75, 2.5]), random.choice([0.5, 0.75])], "f")
        check_avoiding(f'{node}(x, "", "", s)', "Resize", feed, s=sizes)
        check_avoiding(f'{node}(x, "", s)', "Resize", feed, s=scales)


def without_auto_pad(node):
    need(attr(node, "auto_pad") == "NOTSET", "the padding is automatic")


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("strides", [[1, 1], [2, 1], [3, 2]])
@pytest.mark.parametrize(
    "call", ["Conv<>(x, w)", "ConvTranspose<>(x, w)", "MaxPool<>(x)", "AveragePool<>(x)"]
)
def test_automatic_padding_is_written_out(call, strides, padding):
    node = call.replace(
        "<>", f'<kernel_shape = [4, 3], strides = {strides}, auto_pad = "{padding}">'
    )
    source = model(
        f"g (float[1,2,7,8] x) => (float[?,?,?,?] y) {{ y = {node} }}", w=normal(2, 2, 4, 3)
    )
    name = call.partition("<")[0]
    assert operators(legalized(source, conditions={name: without_auto_pad})) == [name]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot_with_negative_and_far_indices(axis):
    text = f"g (int64[2,3] i) => (float[?,?,?] y) {{ y = OneHot<axis = {axis}>(i, n, v) }}"
    source = proto(text, n=np.array(4), v=np.array([-2, 5], "f"))
    result, i = passwright.optimize(source, avoid="OneHot"), np.array([[0, 3, -1], [-4, 4, -9]])
    assert_same(run(source, i=i), run(result, i=i))


@pytest.mark.parametrize(
    "x", [normal(3, 50), abs(normal(3, 50)), -abs(normal(3, 50)), np.zeros((3, 50), "f")]
)
def test_dynamic_quantization_gives_the_same_codes(x):
    source = proto(
        "g (float[3,50] x) => (uint8[3,50] q, float s, uint8 z) { q, s, z = DynamicQuantizeLinear(x) }"
    )
    assert_same(
        run(source, x=x), run(passwright.optimize(source, avoid="DynamicQuantizeLinear"), x=x)
    )
