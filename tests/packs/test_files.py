"""A pack that is one file."""

import json
import os
import subprocess

import onnx
import pytest

import passwright
from support import PASSWRIGHT, operators, proto

RULE = """
from passwright import rule

@rule("Neg(x)")
def negation(op, x):
    return op.Mul(x, -1.0)
"""
HOOK = "import passwright\n@passwright.hookimpl\ndef passwright_%s(): return [%s]\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto("g (float[4] x) => (float[4] y) { y = Neg(x) }"), "in.onnx")


def write(text, name="mine.py", encoding="utf-8"):
    with open(name, "w", encoding=encoding, newline="") as file:
        file.write(text)
    return name


def optimized(cli, *flags):
    status, _, error = cli("optimize", "in.onnx", "-o", "out.onnx", *flags)
    assert status == 0, error
    return operators(onnx.load("out.onnx"))


def test_one_rule_is_a_pack_for_the_command_that_loads_it(cli):
    assert optimized(cli, "--load", write(RULE), "--verify") == ["Mul"]
    assert optimized(cli, "--load=mine.py", "--skip", "mine.negation") == ["Neg"]
    assert optimized(cli) == ["Neg"]
    assert "mine.negation" in cli("list", "--load", "mine.py")[1]
    assert "Neg(x)" in cli("show", "mine.negation", "--load", "mine.py")[1]
    assert (
        "negation fired once" in cli("explain", "in.onnx", "mine.negation", "--load", "mine.py")[1]
    )
    assert sorted(os.listdir()) == ["in.onnx", "mine.py", "out.onnx"]


def test_a_file_as_windows_saves_it(cli):
    name = write(RULE.replace("\n", "\r\n"), "My rules (2).py", "utf-8-sig")
    assert optimized(cli, "--load", name) == ["Mul"]


def test_a_pipeline_file_loads_nothing(cli):
    write(cli("pipeline", "--load", write(RULE))[1], "p.toml")
    status, _, error = cli("optimize", "in.onnx", "-o", "out.onnx", "--pipeline", "p.toml")
    assert status == 2 and "no pass 'mine.negation'" in error
    assert optimized(cli, "--pipeline", "p.toml", "--load", "mine.py") == ["Mul"]


def test_python_adds_a_file_to_a_copy_of_the_registry():
    registry = passwright.default_registry().copy()
    assert registry.add_pack(write(RULE)).default_passes == ["mine.negation"]
    assert operators(passwright.optimize(onnx.load("in.onnx"), registry=registry)) == ["Mul"]
    assert "mine.negation" not in passwright.default_registry()


def test_a_decomposition_comes_from_a_file(cli):
    other = RULE.replace("op.Mul(x, -1.0)", "op.Div(x, -1.0)")
    write(other + HOOK % ("decompositions", "negation"))
    assert optimized(cli, "--load", "mine.py") == ["Neg"]
    assert optimized(cli, "--load", "mine.py", "--avoid", "Neg") == ["Div"]


def test_a_target_and_its_flag_come_from_a_file(cli):
    write("""
import passwright

class Sign(passwright.Pass):
    author: str = ""

    def run(self, model, context):
        model.producer_name = self.author

DEMO = passwright.Target("demo", flags={"--author": "mine.Sign.author"})
""")
    optimized(cli, "--load", "mine.py", "--target", "demo", "--author", "me")
    assert onnx.load("out.onnx").producer_name == "me"


def test_a_runtime_from_a_file_runs_in_its_own_process(cli):
    write(
        """
import os, passwright

class Doubling(passwright.Runtime):
    name = "doubling"

    def load(self, path, options):
        return lambda feed: {"y": -2 * feed["x"] if os.getppid() == PARENT else -feed["x"]}
""".replace("PARENT", str(os.getpid()))
    )
    status, out, _ = cli(
        "verify", "in.onnx", "in.onnx", "--load", "mine.py", "--runtime", "doubling"
    )
    assert status == 1 and "doubling first goes wrong at Neg" in out


@pytest.mark.slow
def test_a_reproducer_loads_the_file_again(cli):
    write(RULE.replace("-1.0", "-2.0"))
    assert cli("optimize", "in.onnx", "-o", "out.onnx", "--load", "mine.py", "--verify")[0] == 1
    with open("out.onnx.repro/reproducer.json") as file:
        command = json.load(file)["command"]
    done = subprocess.run(
        [PASSWRIGHT, *command[1:]], cwd="out.onnx.repro", capture_output=True, text=True
    )
    assert done.returncode == 1 and "rule 'negation'" in done.stderr


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("mine.py", "x = 1", "defines no rule"),
        ("mine.py", "\n\n1 / 0", "mine.py:3"),
        ("mine.py", "def f(:", "SyntaxError"),
        ("mine.py", RULE.replace("Neg(", "Negg("), "did you mean 'Neg'"),
        ("mine.py", HOOK % ("target", ""), "no hook 'passwright_target'"),
        (
            "mine.py",
            RULE + "PASSWRIGHT_NEEDS = ['absent']",
            "needs the pack 'absent', which is not installed",
        ),
        ("standard.py", RULE, "already a pack 'standard'"),
        ("mine.txt", RULE, "ends in .py"),
    ],
)
def test_a_file_is_validated_like_any_pack(cli, name, text, message):
    status, _, error = cli("list", "--load", write(text, name))
    assert status == 2 and message in error and "Traceback" not in error


def test_an_optional_hook_need_not_be_known(cli):
    later = HOOK.replace("hookimpl", "hookimpl(optionalhook=True)") % ("later", "")
    assert cli("packs", "--load", write(later))[0] == 0


def test_a_deprecated_pass_says_what_to_use(cli):
    write(
        RULE
        + """
import passwright

@passwright.hookimpl
def passwright_register_passes(registry):
    registry.add(negation, deprecated="use mine.other")
"""
    )
    assert "Deprecated: use mine.other" in cli("list", "negation", "--load", "mine.py")[1]
    _, out, _ = cli(
        "optimize", "in.onnx", "-o", "out.onnx", "--load", "mine.py", "--add", "mine.negation"
    )
    assert "warning: pass 'mine.negation' is deprecated: use mine.other" in out
