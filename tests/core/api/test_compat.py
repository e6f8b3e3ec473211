"""The calls that exporters make to other optimizers."""

import numpy as np
import onnx
import pytest

from passwright import UsageError
from passwright.compat import onnxoptimizer, onnxsim, onnxslim
from support import assert_same, normal, operators, proto, run

TEXT = """g (float[N,64] x, float[8] b) => (float[N,8] y, int64[2] size)
    { t = Identity(x)  m = MatMul(t, w)  y = Add(m, b)  size = Shape(x) }"""


@pytest.fixture
def source():
    return proto(TEXT, w=normal(64, 8), b=normal(8))


def test_simplify_freezes_defaults_and_checks(source):
    result, is_equal = onnxsim.simplify(source, check_n=1, test_input_shapes={"x": [5, 64]})
    assert is_equal and operators(result) == ["Gemm", "Shape"]
    assert [value.name for value in result.graph.input] == ["x"]
    assert "b" in [
        v.name for v in onnxsim.simplify(source, mutable_initializer=True)[0].graph.input
    ]
    assert operators(source)[0] == "Identity"


def test_simplify_pins_shapes_and_drops_outputs(source):
    result, _ = onnxsim.simplify(
        source, overwrite_input_shapes={None: [2, 0]}, unused_output=["size"]
    )
    assert [dim.dim_value for dim in result.graph.input[0].type.tensor_type.shape.dim] == [2, 64]
    assert operators(result) == ["Gemm"]
    skipping, _ = onnxsim.simplify(source, skipped_optimizers=["fuse_matmul_add_bias_into_gemm"])
    assert "MatMul" in operators(skipping)


def test_slim_takes_a_path_and_gives_the_weights_with_the_model(source, tmp_path):
    feed = {"x": normal(3, 64)}
    expected = run(source, **feed)
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True)
    assert_same(expected, run(onnxslim.slim(str(tmp_path / "m.onnx")), **feed))
    assert onnxslim.slim(tmp_path / "m.onnx", str(tmp_path / "out.onnx"), model_check=True) is None
    assert_same(expected, run(tmp_path / "out.onnx", **feed))
    assert onnxslim.__version__


def test_slim_honours_its_keywords(source):
    assert "MatMul" in operators(onnxslim.slim(source, skip_fusion_patterns=["FusionGemm"]))
    result = onnxslim.slim(source, input_shapes=["x:2,64"], outputs=["y"], dtype="fp16")
    [y] = run(result, x=normal(2, 64).astype(np.float16))
    assert (y.shape, y.dtype) == ((2, 8), np.float16)
    every = {
        "skip_fusion_patterns": onnxslim._PATTERNS,
        "skip_optimizations": [*onnxslim._OPTIMIZATIONS, "graph_fusion"],
    }
    assert operators(onnxslim.slim(source, **every)) == ["MatMul", "Add", "Shape"]


def test_optimize_runs_only_the_passes_that_are_named(source):
    result = onnxoptimizer.optimize(
        source, ["eliminate_identity", "eliminate_nop_cast ", "eliminate_shape_gather", "nop"]
    )
    assert operators(result) == ["MatMul", "Add", "Shape"]
    assert operators(onnxoptimizer.optimize(source, [])) == operators(source)
    assert "Identity" not in operators(
        onnxoptimizer.optimize(source, onnxoptimizer.get_available_passes())
    )


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda m: onnxsim.simplify(m, custom_rewriter=print), "custom_rewriter"),
        (
            lambda m: onnxsim.simplify(m, initializers_as_constants=False),
            "initializers_as_constants",
        ),
        (lambda m: onnxslim.slim(m, size_threshold=10), "size_threshold"),
        (lambda m: onnxslim.slim(m, dtype="int8"), "dtype"),
        (lambda m: onnxslim.slim(m, skip_fusion_patterns=["FusionGem"]), "FusionGem"),
        (lambda m: onnxoptimizer.optimize(m, ["split_init"]), "split_init"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused_by_name(source, call, name):
    with pytest.raises(UsageError, match=name):
        call(source)
