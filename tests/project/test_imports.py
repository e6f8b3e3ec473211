"""Imports run one way in core, packs use only public names, and start-up stays light."""

import ast
import re
import subprocess
import sys

import pytest

import passwright
import passwright.testing
from support import ROOT

LAYERS = "_startup _support _tensors _ir _io _shapes _folding _analysis _rewrite _passes _plugins _pipeline _verify _debug _api _cli testing".split()  # noqa: SIM905
CORE = sorted(
    path
    for path in (ROOT / "core" / "passwright").rglob("*.py")
    if path.parent.name != "passwright" or path.stem != "__init__"
)
PACKS = sorted(ROOT.glob("plugins/*/passwright_*/**/*.py"))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_in_core_run_one_way():
    assert len(CORE) > 50
    for path in CORE:
        own = LAYERS.index(
            path.relative_to(ROOT / "core" / "passwright").parts[0].removesuffix(".py")
        )
        for name in imports_of(path):
            assert not name.startswith("passwright_"), f"{path} imports a pack"
            if name.startswith("passwright."):
                assert LAYERS.index(name.split(".")[1]) <= own, f"{path} imports {name}"


def test_packs_use_only_public_names():
    assert len(PACKS) > 20
    public = {"passwright", *(f"passwright.{name}" for name in passwright.__all__)}
    for path in PACKS:
        own = path.relative_to(ROOT).parts[2]
        for name in imports_of(path):
            assert not name.startswith("passwright") or name in public or name.startswith(own), (
                f"{path}: {name}"
            )
        private = re.findall(r"\b(?:context|op|registry|passwright)\._\w+", path.read_text())
        assert not private, f"{path}: {private}"


def test_sympy_is_imported_only_when_onnx_ir_uses_it():
    script = """
import sys, passwright, onnx_ir as ir
assert "sympy" not in sys.modules and "rich" not in sys.modules
assert ir.SymbolicDim("max(N, 2) + 1").evaluate({"N": 5}) == 6
import sympy
assert isinstance(sympy.Max, type)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("switch", ["enable", "disable"])
def test_importing_leaves_the_garbage_collector_as_it_was(switch):
    script = f"""
import gc
gc.{switch}()
import passwright
assert (gc.isenabled(), gc.get_freeze_count()) == ({switch == "enable"}, 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
