"""Once sizes are static, ONNX's inference must give the sizes that onnxruntime computes."""

import itertools

import numpy as np
import onnx
import pytest

import passwright
from support import normal, operators, proto, run

PIPELINE = passwright.build_pipeline(passes="disambiguate_sizes")


def inferred_shape(model):
    output = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output[0]
    return tuple(dim.dim_value or None for dim in output.type.tensor_type.shape.dim)


def is_mended(node, sizes, opset, tolerance=0.0, batch=1, **constants):
    """Whether the node was in conflict. Then it must be mended, and else be left alone."""
    declared, unknown = ",".join(map(str, (batch, *sizes))), ",".join("?" * (len(sizes) + 1))
    graph = f"g (float[{declared}] x) => (float[{unknown}] y) {{ y = {node} }}"
    before, x = proto(graph, opset, **constants), normal(2 if batch == "N" else 1, *sizes)
    [expected] = run(before, x=x)
    after = passwright.optimize(before, pipeline=PIPELINE)
    if inferred_shape(before)[1:] == expected.shape[1:]:
        assert onnx.printer.to_text(after) == onnx.printer.to_text(before)
        return False
    # Sizes that are computed at run time hide the result's from the inference.
    assert inferred_shape(after)[1:] in (expected.shape[1:], (None,) * len(sizes))
    np.testing.assert_allclose(run(after, x=x)[0], expected, rtol=0, atol=tolerance, strict=True)
    return True


@pytest.mark.slow
@pytest.mark.parametrize(
    "pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, ", "LpPool<"]
)
@pytest.mark.parametrize("opset", [19, 22])
def test_pools_that_round_up(pool, opset):
    paddings = ["pads = [0, 0, 0, 0]", "pads = [1, 1, 1, 1]", "pads = [0, 1, 1, 0]"]
    paddings += ['auto_pad = "VALID"', "pads = [1, 1, 1, 1], dilations = [2, 1]"]
    paddings += [] if "Max" in pool else ['auto_pad = "SAME_UPPER"']
    mended = [
        is_mended(
            f"{pool}kernel_shape = [2, 3], strides = {strides}, ceil_mode = 1, {padding}>(x)",
            (2, *sizes),
            opset,
            tolerance=1e-6,
        )
        for padding in paddings
        for strides in ([2, 2], [3, 4])
        for sizes in itertools.product(range(3, 7), repeat=2)
    ]
    assert any(mended) == (opset < 22)


def resize(opset, mode, coordinates):
    if opset < 11:
        return f'{"Upsample" if opset < 10 else "Resize"}<mode = "{mode}">(x, scales)'
    return (
        f'Resize<mode = "{mode}", coordinate_transformation_mode = "{coordinates}">(x, roi, scales)'
    )


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("opset", "coordinates", "batch"),
    [
        (9, "", 1),
        (10, "", "N"),
        (11, "asymmetric", 1),
        (13, "align_corners", "N"),
        (13, "pytorch_half_pixel", "N"),
        (19, "half_pixel", 1),
    ],
)
def test_resizes_by_a_ratio(opset, coordinates, batch, mode):
    if mode == "cubic" and opset < 11:
        pytest.skip("cubic came with opset 11")
    node, roi, mended = resize(opset, mode, coordinates), np.zeros(0, np.float32), 0
    for old, new in itertools.product((3, 6, 7, 10, 11), range(2, 24)):
        if opset == 9 and new < old:
            continue
        scales = np.array([1, 1, new / old, new / old], np.float32)
        # The second width does not give a whole number, so that sizes cannot say the same.
        for width in (old, old + 1):
            tolerance = 0 if mode == "nearest" else 2e-6
            mended += is_mended(
                node, (2, old, width), opset, tolerance, batch, scales=scales, roi=roi
            )
    assert mended > 30


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_reverse_slices_to_the_largest_end(dtype):
    mended = [
        is_mended(
            "Slice(x, starts, ends, axes, steps)",
            (5,),
            18,
            **{
                name: np.array([number], dtype)
                for name, number in {"starts": start, "ends": end, "axes": 1, "steps": step}.items()
            },
        )
        for start in (-9, -1, 2, 9)
        for end in (np.iinfo(dtype).max, 2**31 - 1, -9)
        for step in (-1, -2)
    ]
    assert sum(mended) == 16


def test_a_shape_that_pinning_makes_static_is_right():
    before = proto("""g (float[1,1,W] x) => (int64[3] sizes) <float[3] scales = {1, 1, 1.6666666}>
        { y = Resize(x, "", scales)  sizes = Shape(y) }""")
    after = passwright.optimize(before, input_shapes={"x": [1, 1, 3]})
    assert "Shape" not in operators(after)
    assert run(after, x=normal(1, 1, 3))[0].tolist() == [1, 1, 5]


def test_an_output_that_declares_the_inferred_size_gets_the_true_one():
    before = proto("""g (float[1,1,5] x) => (float[1,1,4] y) {
        p = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)
        y = Relu(p) }""")
    after = passwright.optimize(before)
    onnx.checker.check_model(after, full_check=True)
    assert inferred_shape(after) == run(before, x=normal(1, 1, 5))[0].shape == (1, 1, 3)
