"""The shape of the project: its layers, its public surface, and docs that match it."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pass_reference
import passwright
import passwright.testing
from passwright._cli import arguments
from support import ROOT

LAYERS = "_startup _errors _attributes _model _analysis _rewriting _passes _registry _pipeline _verify _api _cli testing".split()  # noqa: SIM905
CORE = sorted(
    path
    for path in (ROOT / "core" / "passwright").rglob("*.py")
    if path.parent.name != "passwright" or path.stem != "__init__"
)
PACKS = sorted(ROOT.glob("plugins/*/passwright_*/**/*.py"))
SURFACE = Path(__file__).parent / "formats" / "public-surface.txt"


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


def surface():
    def signature(thing):
        parameters = inspect.signature(thing).parameters.values()
        bare = [
            p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
            for p in parameters
        ]
        return str(inspect.Signature(bare)).replace("Ellipsis", "...")

    for module in (passwright, passwright.testing):
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            yield f"{module.__name__}.{name}{signature(thing) if inspect.isfunction(thing) else ''}"
            if inspect.isclass(thing) and thing.__module__.startswith("passwright"):
                members = {**getattr(thing, "__annotations__", {}), **vars(thing)}
                for member in sorted(each for each in members if not each.startswith("_")):
                    found = members[member]
                    yield f"    {name}.{member}{signature(found) if inspect.isfunction(found) else ''}"
    [commands] = [action.choices for action in arguments.parser()._actions if action.choices]
    for command, parser in commands.items():
        yield from (
            f"passwright {command} {flag}"
            for action in parser._actions
            for flag in action.option_strings
        )
    registry = passwright.default_registry()
    for name in registry:
        if registry[name].pack in ("standard", "ort"):
            yield f"pass {name}({', '.join(registry[name].attributes)})"


def test_the_public_surface_is_the_one_that_we_promised():
    """Lines may be added to the file. None may go."""
    assert list(surface()) == SURFACE.read_text().splitlines()


def test_the_pass_reference_is_fresh():
    assert pass_reference.PAGE.read_text(encoding="utf-8") == pass_reference.render()


def test_ci_runs_the_readmes_test_command():
    [command] = [
        line for line in (ROOT / "README.md").read_text().splitlines() if "bin/pytest" in line
    ]
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()


def test_the_readme_shows_real_output(tmp_path, cli):
    out = cli("optimize", ROOT / "docs" / "example.onnxtxt", "-o", tmp_path / "b.onnx")[1]
    shown = (ROOT / "README.md").read_text().splitlines()
    assert [
        line for line in out.splitlines() if line not in shown and not line.startswith("time")
    ] == []


def test_the_api_pages_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    passwright.save(passwright.load(ROOT / "docs" / "example.onnxtxt"), "model.onnx")
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "python-api.md").read_text(), re.DOTALL
    )
    exec("\n".join(blocks), {})
    assert passwright.verify("model.onnx", "small.onnx")


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md")))]
)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert ((ROOT / page).parent / target).exists(), target


def test_sympy_is_imported_only_when_onnx_ir_uses_it():
    script = """
import sys, passwright, onnx_ir as ir
assert "sympy" not in sys.modules and "rich" not in sys.modules
assert ir.SymbolicDim("max(N, 2) + 1").evaluate({"N": 5}) == 6
import sympy
assert isinstance(sympy.Max, type)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
