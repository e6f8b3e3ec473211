import re
import shlex

import numpy as np
import onnx
import pytest

import passwright
from support import ROOT, normal, proto

ONNXOPTIMIZER = """
    adjust_add rename_input_output set_unique_name_for_nodes nop eliminate_nop_cast
    eliminate_nop_dropout eliminate_nop_flatten extract_constant_to_initializer
    eliminate_consecutive_idempotent_ops eliminate_if_with_const_cond eliminate_nop_monotone_argmax
    eliminate_nop_pad eliminate_nop_concat eliminate_nop_split eliminate_nop_expand
    eliminate_shape_gather eliminate_slice_after_shape eliminate_nop_transpose
    fuse_add_bias_into_conv fuse_bn_into_conv fuse_consecutive_concats fuse_consecutive_log_softmax
    fuse_consecutive_reduce_unsqueeze fuse_consecutive_squeezes fuse_consecutive_transposes
    fuse_matmul_add_bias_into_gemm fuse_pad_into_conv fuse_pad_into_pool fuse_transpose_into_gemm
    replace_einsum_with_matmul lift_lexical_references split_init split_predict
    fuse_concat_into_reshape eliminate_nop_reshape eliminate_nop_with_unit
    eliminate_common_subexpression fuse_qkv fuse_consecutive_unsqueezes eliminate_deadend
    eliminate_identity eliminate_shape_op fuse_consecutive_slices eliminate_unused_initializer
    eliminate_duplicate_initializer adjust_slice_and_matmul rewrite_input_dtype rewrite_where
"""
PAGES = {name: (ROOT / "docs" / f"{name}.md").read_text() for name in ("deployment", "moving-over")}
TEXT = "\n".join(PAGES.values())
COMMANDS = [
    *re.findall(r"^passwright (.*)", TEXT, re.MULTILINE),
    *re.findall(r"`passwright ([^`]*)`", TEXT),
    *(
        f"optimize model.onnx -o out.onnx {flags}"
        for flags in re.findall(r"\| `(--[^`]*)`[^|]*\|$", PAGES["moving-over"], re.MULTILINE)
    ),
]
PROGRAMS = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The files that the pages speak of."""
    text = """g (float[batch,3,H,W] x) => (float[batch,2,H,W] y)
        { hidden = Conv(x, w)  features = Relu(hidden)  y = HardSwish(features) }"""
    onnx.save(proto(text, 17, w=normal(2, 3, 1, 1)), tmp_path / "model.onnx")
    static = "g (float[1,2,3] x) => (float[1,6] y) <int64[2] s = {1, 6}> { y = Reshape(x, s) }"
    onnx.save(proto(static, 17), tmp_path / "static.onnx")
    np.savez(tmp_path / "inputs.npz", x=normal(1, 3, 224, 224))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ONNXOPTIMIZER.split())
def test_each_name_of_onnxoptimizer_works_or_is_explained(name, folder, cli):
    status, _, error = cli("optimize", "model.onnx", "-o", "out.onnx", "--passes", name)
    if name in passwright.default_registry():
        assert status == 0
    else:
        assert status == 2
        assert f"there is no pass {name!r}: " in error
        assert f"`{name}`" in PAGES["moving-over"]


def test_nothing_was_missed():
    assert len(set(ONNXOPTIMIZER.split())) == 48
    assert len(COMMANDS) > 5
    assert PROGRAMS


@pytest.mark.parametrize("line", COMMANDS)
def test_commands_run(line, folder, cli):
    status, _, error = cli(*shlex.split(line, comments=True))
    assert status == 0, error


@pytest.mark.parametrize("code", PROGRAMS)
def test_python_runs(code, folder):
    exec(code, {"passwright": passwright, "model": onnx.load("model.onnx")})
