"""The code and the commands of the authors' pages are run as they stand there."""

import re
import shlex
import shutil
from typing import NamedTuple

import onnx
import pytest

import passwright
from packs.installing import MODEL, NPU_SOURCE, Site, install_project
from passwright.testing import golden_cases
from support import ROOT

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs" / "writing-a-pack.md").read_text(encoding="utf-8")
DEVICES = (ROOT / "docs" / "devices.md").read_text(encoding="utf-8")
EXTENDING = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
RULES = (ROOT / "docs" / "rules.md").read_text(encoding="utf-8")


class Block(NamedTuple):
    language: str
    file: str
    text: str


def blocks(page):
    found = re.findall(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```$', page, re.MULTILINE | re.DOTALL)
    assert 2 * len(found) == page.count("```")
    return [Block(*each) for each in found]


def loose(page, language):
    """The text of the blocks that are no file."""
    return "".join(b.text for b in blocks(page) if b.language == language and not b.file)


FILES = [block for block in blocks(DEVICES + EXTENDING) if block.file]


@pytest.mark.parametrize("block", FILES, ids=lambda block: block.file)
def test_the_pages_show_the_example_as_it_is(block):
    source = (NPU_SOURCE / block.file).read_text(encoding="utf-8")
    assert [part for part in block.text.split("\n\n\n") if part not in source] == []


class Reader:
    """Types commands in one folder. What pip installs goes offline into folders of its own."""

    def __init__(self, folder):
        self.folder, self.site = folder, Site()

    def types(self, line, status=0):
        program, *args = shlex.split(line)
        if program == "pip":
            [project] = [each.removesuffix("[test]") for each in args if each.startswith("./")]
            place = self.folder / f"install-{len(self.site.folders)}"
            self.site += install_project(place, self.folder / project)
            return ""
        if program == "pytest":
            return self.site.python("-m", "pytest", *args, cwd=self.folder).stdout
        assert program == "passwright"
        return self.site.passwright(*args, cwd=self.folder, status=status).stdout

    def saves(self, block):
        path = self.folder / block.file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block.text, encoding="utf-8")


def test_a_new_author_can_follow_the_guide(tmp_path):
    scaled = MODEL.replace("v = Identity(u)", "a = Sin(u)  v = Mul(a, b)")
    onnx.save(onnx.parser.parse_model(scaled), tmp_path / "model.onnx")
    reader, said = Reader(tmp_path), []
    for block in blocks(GUIDE):
        if block.file:
            reader.saves(block)
        elif block.language == "sh":  # the first command finds a fault
            said += [reader.types(line, status=int(not said)) for line in block.text.splitlines()]
        else:
            assert block.text in said[-1]
    assert "mine.scale_after_relu: ok" in said[1]
    assert "fired once" in said[3]
    assert "mychip runs" in said[-1]


def test_the_readmes_pack_works(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    section = (ROOT / "README.md").read_text("utf-8").partition("## The framework")[2]
    section, reader = section.partition("\n## ")[0], Reader(tmp_path)
    for block in (each for each in blocks(section) if each.file):
        reader.saves(block)
    for line in loose(section, "sh").splitlines():
        reader.types(line)
    assert onnx.load(tmp_path / "out.onnx").producer_name == "Acme"
    [lookup] = re.findall(r"`(passwright\.default_registry.*?)`", section)
    assert reader.site.python("-c", f"import passwright; print({lookup}.version)").stdout == "1.0\n"


_USE_THE_CONDITION = """
import onnx_ir
passwright.default_registry().add_target(SMALL)
model = onnx_ir.from_onnx_text('''
    <ir_version: 10, opset_import: ["" : 21]>
    g (float[2,3] x) => (float[2,3] y) { y = Softmax<axis = 0>(x) }
''')
[node] = passwright.build_pipeline(target="small").run(model).details["placement"]["cpu_nodes"]
assert node["reason"] == "Softmax is not over the last axis"
"""


def test_a_vendor_can_follow_the_pages(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    shutil.copytree(NPU_SOURCE, tmp_path / "plugins" / "npu_example")
    reader = Reader(tmp_path)
    said = "".join(map(reader.types, loose(DEVICES + EXTENDING, "sh").splitlines()))
    site = reader.site
    assert "npu-nhwc runs 100.0% of the FLOPs, in 1 partition" in said
    site.python("-c", loose(DEVICES, "python") + _USE_THE_CONDITION, cwd=tmp_path)
    printed = site.python("-c", loose(EXTENDING, "python"), cwd=tmp_path).stdout
    assert printed.splitlines() == ["1", "use_scaled_tanh: 1"]


def test_the_rules_of_the_reference_pass_its_golden_cases(tmp_path):
    defined = {}
    exec(loose(RULES, "python"), defined)
    registry = passwright.PassRegistry()
    for name in set(re.findall(r"^# run: (\w+)$", RULES, re.MULTILINE)):
        registry.add(defined[name])
    assert len(registry) == RULES.count("\n@rule(")
    (tmp_path / "cases.onnxtxt").write_text(loose(RULES, "text"), encoding="utf-8")
    for case in golden_cases(tmp_path):
        case.check(registry=registry)


# For each row of the table of patterns: nodes that it matches, and nodes that it does not.
EXAMPLES = [
    ("s = Sigmoid(x)  y = Mul(s, x)", "s = Sigmoid(x)  y = Mul(s, z)"),
    ("c = IsNaN(x)  y = Where(c, x, z)", "y = Add(x, z)"),
    ("y = Pow(x, two)", "y = Pow(x, half)"),
    ("y = Squeeze(x, leading)", "y = Squeeze(x, first)"),
    ('y = Clip(x, "", two)', "y = Clip(x, half, two)"),
    ("y = Softmax(x)", "y = Softmax<axis = 0>(x)"),
    ("y = Cast<to = 10>(x)", "y = Cast<to = 11>(x)"),
    ("y = Transpose<perm = [1, 0, 2]>(x)", "y = Neg(x)"),
    ("y = Conv<strides = [2]>(x, z, bias)", "y = Conv(x, z)"),
    (
        "t = Concat<axis = 0>(x, z)  y = Concat<axis = 0>(x, z, t)",
        "t = Concat<axis = 0>(x, z)  y = Concat<axis = 1>(t)",
    ),
    ("y = Mul(half, x)", "y = Div(two, x)"),
    ("y = Max(x, z)", "y = Max(x, z, z)"),
    ("t = Tanh(x)  y = Neg(t)", "t = Add(x, z)  y = Neg(t)"),
    (
        "e = Exp(x)  s = ReduceSum(e, first)  y = Div(e, s)",
        "e = Exp(x)  s = ReduceSum(x, first)  y = Div(e, s)",
    ),
    (
        "a, b = Split(x, leading)  y = Add(a, b)",
        "a, b = Split(x, leading)  y = Add(a, a)",
    ),
    ("a = MatMul(x, bias)  y = MatMul(x, bias)", "a = MatMul(z, bias)  y = MatMul(x, bias)"),
    ("y = com.microsoft.Gelu(x)", "y = Gelu(x)"),
]
PATTERNS = re.findall(r"^\| `(.*?)` \|", RULES.partition("| Option of")[0], re.MULTILINE)


@pytest.mark.parametrize(("pattern", "examples"), list(zip(PATTERNS, EXAMPLES, strict=True)))
def test_each_pattern_matches_what_the_reference_says(pattern, examples):
    def matches(nodes):
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
            g (float[1,1,1] x, float[1,1,1] z) => (y)
            <float two = {{2}}, float half = {{0.5}}, float[1] bias = {{3}},
             int64[1] first = {{0}}, int64[2] leading = {{0, 1}}>
            {{ {nodes} }}
        """)
        registry = passwright.PassRegistry()
        probe = passwright.rule(pattern.replace("\\|", "|"))(lambda op: passwright.need(0, "hit"))
        registry.add(probe, name="probe")
        findings = passwright.explain(model, "probe", passes=[], registry=registry)
        return any(finding.reason == "hit" for finding in findings)

    assert list(map(matches, examples)) == [True, False]
