"""The README and the general pages match the product."""

import re

import pytest

import passwright
import passwright.testing
from support import ROOT
from tools import pass_reference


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
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        assert not anchor or anchor in anchors_in(target), f"{file}#{anchor}"


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
