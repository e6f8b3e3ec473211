"""Imports run one way, packs use only public names, and importing changes nothing in the host."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest

import passwright
import passwright.testing
from support import ROOT

pytestmark = pytest.mark.slow

CORE = ROOT / "core" / "passwright"
PACKS = sorted(ROOT.glob("plugins/*/passwright_*/**/*.py"))
# The manual's table of layers is the one list of them.
LAYERS = [
    name
    for row in re.findall(
        r"^\| (`\w+`(?:, `\w+`)*) \|",
        (ROOT / "docs" / "architecture.md")
        .read_text("utf-8")
        .partition("## Layers")[2]
        .partition("\n## ")[0],
        re.M,
    )
    for name in re.findall(r"\w+", row)
]


def imports_of(path):
    """Those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_in_core_run_one_way():
    assert sorted(LAYERS) == sorted(path.parent.name for path in CORE.glob("*/__init__.py"))
    for path in CORE.glob("*/**/*.py"):
        own = LAYERS.index(path.relative_to(CORE).parts[0])
        for name in imports_of(path):
            assert not name.startswith("passwright_"), f"{path} imports a pack"
            if name.startswith("passwright."):
                assert LAYERS.index(name.split(".")[1]) <= own, f"{path} imports {name}"


def test_no_modules_import_each_other():
    roots = [CORE, *ROOT.glob("plugins/*/passwright_*/")]
    modules = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for root in roots
        for path in root.rglob("*.py")
    }
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports_of(path)}
        & modules.keys()
        for module, path in modules.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules) > 200


def test_packs_use_only_public_names():
    assert len(PACKS) > 20
    public = {"passwright", *(f"passwright.{name}" for name in passwright.__all__)}
    for path in PACKS:
        own = path.relative_to(ROOT).parts[2]
        for name in imports_of(path):
            assert not name.startswith("passwright") or name in public or name.startswith(own), (
                f"{path}: {name}"
            )


@pytest.mark.parametrize("switch", ["enable", "disable"])
def test_importing_changes_nothing_in_the_host(switch):
    script = f"""
import gc, signal, sys
gc.{switch}()
gc.freeze = gc.disable = gc.enable = gc.set_threshold = signal.signal = None
import passwright, onnx_ir, sympy
assert all(module is sympy for module in vars(onnx_ir._core).values() if getattr(module, "__name__", "") == "sympy")
assert "rich" not in sys.modules and "onnxruntime" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_console_script_imports_sympy_only_when_onnx_ir_uses_it():
    script = """
import sys
from _passwright_script.imports import import_onnx_ir
import_onnx_ir()
import passwright, onnx_ir as ir
assert "sympy" not in sys.modules
assert ir.SymbolicDim("max(N, 2) + 1").evaluate({"N": 5}) == 6
import sympy
assert isinstance(sympy.Max, type)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_plain_run_loads_no_other_pack_and_no_verifier(tmp_path):
    words = ["optimize", str(ROOT / "docs" / "example.onnxtxt"), "-o", str(tmp_path / "out.onnx")]
    program = f"import sys, passwright._cli.main as m; m.main({words}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "passwright_standard" in loaded
    assert not {"passwright_ort", "passwright._verify.judge", "passwright._html"} & {*loaded}
