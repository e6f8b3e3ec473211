"""What installing a distribution brings with it."""

import tomllib

import pytest
from packaging.requirements import Requirement

import passwright
from support import ROOT

TEMPLATE = ROOT / "core/passwright/_cli/template/pyproject.toml.in"
PACKS = sorted(ROOT.glob("plugins/*/pyproject.toml"))


def project(path):
    return tomllib.loads(path.read_text().replace("$", ""))["project"]


def requirements(path):
    """Those that are installed unasked, or for running the pack's tests."""
    found = project(path)
    tests = found.get("optional-dependencies", {}).get("test", [])
    return [Requirement(text) for text in [*found["dependencies"], *tests]]


@pytest.mark.parametrize("path", [*PACKS, TEMPLATE], ids=lambda path: path.parent.name)
def test_a_pack_replaces_no_build_of_a_runtime(path):
    for each in requirements(path):
        assert each.name not in ("onnxruntime", "onnxruntime-qnn") and not each.extras
        assert not each.name.startswith("opencv")


@pytest.mark.parametrize("path", [*PACKS, TEMPLATE], ids=lambda path: path.parent.name)
def test_a_pack_bounds_the_distributions_that_it_needs(path):
    ours = [each for each in requirements(path) if each.name.startswith("passwright")]
    assert "passwright" in [each.name for each in ours]
    for each in ours:
        assert passwright.__version__ in each.specifier
        assert "0.1.0" not in each.specifier and "1.0" not in each.specifier


def test_all_distributions_have_one_version():
    assert {project(path)["version"] for path in PACKS} == {passwright.__version__}
