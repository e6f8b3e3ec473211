"""Every kind of broken pack is installed at once, beside one that works."""

import json
import re
import textwrap
from pathlib import Path

import pytest

from packs.installing import pip_install, wheel

pytestmark = pytest.mark.slow

# Each pack gets as far as registering NAME.fine, which must not outlive the fault.
HEAD = """
import sys
from passwright import *

def fine(model):
    return 0

class Base(Pass):
    def run(self, model, context):
        return 0

def more(registry):
    pass

@hookimpl
def passwright_register_passes(registry):
    registry.add(fine)
    more(registry)
"""


def registering(*lines):
    return "def more(registry):\n" + textwrap.indent("\n".join(lines), "    ")


def declaring(field, keywords=""):
    return registering(f"class P(Base, {keywords}):", f"    {field}", "registry.add(P)")


def hook(name, result):
    return f"@hookimpl\ndef passwright_{name}():\n    return {result}\n"


OPERATOR = "@operator('com.acme')\ndef Same(op, x):\n    return op.Identity(x)\n"

BROKEN = {
    "import_error": ("import the_vendors_sdk", "No module named 'the_vendors_sdk'"),
    "syntax_error": ("def (", "SyntaxError"),
    "exits": ("sys.exit('no licence')", "SystemExit: no licence"),
    "hook_exits": (registering("sys.exit(3)"), "SystemExit: 3"),
    "hook_raises": (registering("raise OSError('no\\ndevice')"), "OSError: no device"),
    "late_hook_raises": (hook("instruments", "1 / 0"), "ZeroDivisionError"),
    "misspelt_hook": (hook("target", "[]"), "did you mean 'passwright_targets'"),
    "no_decorator": (
        "def passwright_targets():\n    return []",
        "passwright_targets lacks the @passwright.hookimpl decorator",
    ),
    "no_hooks": ("del passwright_register_passes", "it implements no hook"),
    "wrong_signature": ("@hookimpl\ndef passwright_register_passes(reg):\n    pass", "{'reg'}"),
    "wrong_result": (hook("operators", "['Same']"), "passwright_operators returned 'Same'"),
    "api_version": ("PASSWRIGHT_API = 99", "it needs API version 99"),
    "bad_type": (declaring("size: 3"), "attribute 'size' has 3 for a type"),
    "unknown_type": (declaring("size: 'Missing'"), "name 'Missing' is not defined"),
    "bad_default": (declaring("size: int = 'big'"), "attribute 'size' must be int, got str 'big'"),
    "bad_chained_default": (
        registering("registry.add(Base).default_attr('size', 0.5, int)"),
        "attribute 'size' must be int, got float 0.5",
    ),
    "uncopyable_default": (declaring("log: object = sys.stdout"), "'log' cannot be copied"),
    "reserved_name": (declaring("requires: int = 1"), "cannot be called 'requires'"),
    "bad_keyword": (declaring("pass", "stgae='fuse'"), "did you mean 'stage'"),
    "bad_order": (declaring("pass", "after=['bad_order.fien']"), "did you mean 'bad_order.fine'"),
    "bad_stage": (declaring("pass", "stage='lowre'"), "did you mean 'lower'"),
    "no_run": (registering("class P(Pass): pass", "registry.add(P)"), "has no run method"),
    "bad_run": (declaring("def run(self, model): pass"), "run must take (model, context)"),
    "no_rules": (registering("class P(RulePass): pass", "registry.add(P)"), "has no rules"),
    "bad_pattern": ("@rule('Rleu(x)')\ndef r(op, x):\n    pass", "did you mean 'Relu'"),
    "not_a_pass": (registering("registry.add(3, name='not_a_pass.three')"), "3 is not a pass"),
    "no_prefix": (declaring("pass", "name='tile'"), "must have the pack's prefix, 'no_prefix.'"),
    "foreign_prefix": (declaring("pass", "name='good.tile'"), "prefix, 'foreign_prefix.'"),
    "twice": (registering("registry.add(fine)"), "'twice.fine' is registered twice"),
    "takes_a_pass": (
        declaring("pass", "name='fold_constants'"),
        "'fold_constants' must have the pack's prefix",
    ),
    "a_default_target": (
        hook("targets", "[Target('default')]"),
        "target 'default' already belongs to pack 'standard'",
    ),
    "bad_target": (
        hook("targets", "[Target('t', add=['bad_target.fien'])]"),
        "did you mean 'bad_target.fine'",
    ),
    "operator_twice": (OPERATOR + hook("operators", "[Same, Same]"), "declared twice"),
    "standard_domain": (OPERATOR.replace("com.acme", ""), "needs a domain of its own"),
}
ENTRY_POINTS = {
    "no_module": "[passwright]\nno_module = pack_nowhere\n",
    "a_usurper": "[passwright]\nstandard = pack_a_usurper\n",
    "mangled": "[passwright]\nmangled = pack_mangled\n",
    "unrelated": "[another.group]\nplugin = pack_unrelated\n",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    wheels = [wheel(folder, name, HEAD + source) for name, (source, _) in BROKEN.items()]
    wheels += [wheel(folder, name, HEAD, text) for name, text in ENTRY_POINTS.items()]
    site = pip_install(folder / "site", wheel(folder, "good", HEAD), *wheels)
    for name in ("mangled", "unrelated"):  # afterwards, since pip reads this file too
        with (folder / f"site/pack_{name}-1.0.dist-info/entry_points.txt").open("a") as file:
            file.write("a line with no equals sign\n")
    return site


@pytest.fixture(scope="module")
def packs(site):
    records = json.loads(site.passwright("packs", "--json").stdout)
    return {record["distribution"].removeprefix("pack-"): record for record in records}


@pytest.fixture(scope="module")
def passes(site):
    return site.listed("list")


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_pack_is_left_out_whole_with_its_reason(name, packs, passes):
    record = packs[name]
    assert record["status"] == "broken"
    assert BROKEN[name][1] in record["reason"]
    assert "\n" not in record["reason"]
    assert record["passes"] == record["targets"] == record["operators"] == []
    assert f"{name}.fine" not in passes


def test_an_entry_point_may_name_a_missing_module(packs):
    assert "No module named 'pack_nowhere'" in packs["no_module"]["reason"]


def test_no_pack_takes_the_name_of_the_standard_one(packs, passes):
    assert "both passwright and pack-a_usurper provide" in packs["a_usurper"]["reason"]
    assert packs["passwright"]["status"] == "loaded"
    assert passes["fold_constants"]["pack"] == "standard"


def test_malformed_entry_points_harm_only_their_own_package(packs):
    assert "its entry points are malformed" in packs["mangled"]["reason"]
    assert "unrelated" not in packs
    assert packs["good"]["passes"] == ["good.fine"]


def test_the_table_has_a_line_for_each_pack(site):
    lines = site.passwright("packs").stdout.splitlines()
    assert len(lines) == len(json.loads(site.passwright("packs", "--json").stdout)) + 1
    assert any(line.startswith("exits ") and "broken: SystemExit" in line for line in lines)


def test_the_other_packs_work(site, model):
    output = model.with_name("out.onnx")
    done = site.passwright("optimize", model, "-o", output, "--add", "good.fine", "--verify")
    assert "equal" in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize("choice", ["--add=exits.fine", "--target=exits"])
def test_asking_for_a_broken_pack_says_why_it_is_missing(site, choice):
    [line] = site.passwright("pipeline", choice, status=2).stderr.splitlines()
    assert "the pack 'exits' is broken: SystemExit: no licence" in line


def test_the_reason_names_the_line_of_the_pack(packs):
    path, line = re.search(r"\(at (.*):(\d+)\)$", packs["import_error"]["reason"]).groups()
    assert Path(path).read_text().splitlines()[int(line) - 1] == "import the_vendors_sdk"
