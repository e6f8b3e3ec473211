"""The example pack, built by setuptools and installed by pip."""

import ast

import pytest

from packs.installing import NPU_SOURCE

pytestmark = pytest.mark.slow


def test_it_passes_its_own_tests(npu):
    done = npu.python("-m", "pytest", "-p", "no:cacheprovider", "-q", NPU_SOURCE / "tests")
    assert "skipped" not in done.stdout


def test_it_ships_its_types(npu):
    assert (npu.folders[0] / "passwright_npu_example" / "py.typed").exists()


def test_it_uses_only_public_names():
    for path in (NPU_SOURCE / "passwright_npu_example").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute):
                assert not node.attr.startswith("_"), path
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not any(s in ast.unparse(node) for s in ("._", "passwright_standard")), path


def test_the_channels_last_target_is_short_and_needs_no_onnx_ir():
    source = (NPU_SOURCE / "passwright_npu_example" / "nhwc.py").read_text(encoding="utf-8")
    assert len(source.splitlines()) < 100
    assert "onnx_ir" not in source


def test_verify_compares_two_files_by_the_body_only_if_the_pack_is_there(npu, model):
    output = model.with_name("npu.onnx")
    done = npu.passwright("optimize", model, "-o", output, "--target", "npu", "--check-each")
    assert "com.example.npu::ConvActivation" in done.stdout
    assert "equal" in npu.passwright("verify", model, output).stdout
    blind = npu.passwright("verify", model, output, disable="npu", status=3)
    assert "could not check" in blind.stdout + blind.stderr
