import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import Builder, Const, RulePass, Value, need, rule
from support import PASSWRIGHT, ROOT, normal, operators, proto

IO = "g (float[N,M] x) => (float[N,M] y)"


def verdict(first, second, io=IO, opset=18, **options):
    return passwright.verify(proto(io + first, opset), proto(io + second, opset), **options).verdict


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("{ y = Abs(x) }", "{ n = Neg(x)  y = Max(x, n) }", "equal"),
        ("{ y = Abs(x) }", "{ y = Relu(x) }", "different"),
        ("{ y = Exp(x) }", "<float k = {1.01}> { e = Exp(x)  y = Mul(e, k) }", "different"),
        (
            "<float k = {1e-9}> { y = Mul(x, k) }",
            "<float k = {1.9e-9}> { y = Mul(x, k) }",
            "different",
        ),
        ("{ y = Softmax(x) }", "{ y = Softmax<axis = 0>(x) }", "different"),
        ("{ y = Log(x) }", "{ a = Abs(x)  y = Log(a) }", "different"),
        ("{ d = Sub(x, x)  y = Div(d, d) }", "{ d = Sub(x, x)  y = Div(d, d) }", "could not check"),
        ("{ y = Neg(x) }", "{ n = Neg(x)  y = Transpose(n) }", "different"),
        ("{ y = RandomNormalLike(x) }", "{ n = Neg(x)  y = RandomNormalLike(n) }", "equal"),
        ("{ y = RandomNormalLike(x) }", "{ y = RandomNormalLike<scale = 2.0>(x) }", "different"),
    ],
)
def test_verdicts(first, second, expected):
    assert verdict(first, second) == expected


@pytest.mark.parametrize("opset", [9, 23])
def test_random_nodes_at_other_opsets(opset):
    body = "{ r = RandomUniformLike(x)  y = Add(x, r) }"
    assert verdict(body, body, opset=opset) == "equal"


def test_a_small_error_beside_a_huge_element():
    body = "<float[4] k = {1e9, %s, 1, 1}> { y = Mul(x, k) }"
    assert verdict(body % 1, body % 1.02, "g (float[N,4] x) => (float[N,4] y)") == "different"


def test_integers_are_signed_but_ids_fit_their_table():
    assert (
        verdict("{ y = Abs(x) }", "{ y = Identity(x) }", "g (int64[N] x) => (int64[N] y)")
        == "different"
    )
    lookup = proto("g (int64[N,M] x) => (float[N,M,2] y) { y = Gather(w, x) }", w=normal(3, 2))
    assert passwright.verify(lookup, lookup)


def test_masks_are_padded_on_the_left_too():
    io = "g (float[N,M] mask) => (float[N] y) <int64 k = {0}, int64[1] a = {1}>"
    assert (
        verdict("{ y = Gather<axis = 1>(mask, k) }", "{ y = ReduceMax<keepdims = 0>(mask, a) }", io)
        == "different"
    )


def test_an_overridable_input_is_overridden():
    io = "g (float[2] x, float k = {1}) => (float[2] y)"
    assert verdict("{ y = Mul(x, k) }", "{ y = Identity(x) }", io) == "different"


def test_interfaces_are_compared_first():
    found = passwright.verify(
        proto(IO + "{ y = Neg(x) }"), proto(IO.replace("N,M] x", "2,M] x") + "{ y = Neg(x) }")
    )
    assert found.verdict == "different" and "'x'" in found.reason


def test_feeds_dims_and_tolerances_override(tmp_path, cli):
    picky = "g (float[N] x) => (float[7] y) <int64[2] s = {7, 70}, float k = {%s}> { r, rest = Split(x, s)  y = Mul(r, k) }"
    for name, factor in (("a", 1), ("b", 1.01)):
        onnx.save(proto(picky % factor), tmp_path / f"{name}.onnx")
    np.savez(tmp_path / "feed.npz", x=np.ones(77))
    files = tmp_path / "a.onnx", tmp_path / "b.onnx"
    status, out, _ = cli("verify", *files)
    assert status == 3 and "--samples" in out and "--dim" in out
    assert cli("verify", *files, "--dim", "N=77")[0] == 1
    assert cli("verify", *files, "--dim", "N=77", "--rtol", "0.02")[0] == 0
    status, out, _ = cli("verify", *files, "--feed", tmp_path / "feed.npz")
    assert status == 1 and out.split()[3:5] == ["y", "0.01"]
    assert cli("verify", *files, "--dim", "n=3")[0] == 2
    assert verdict("{ y = Sin(x) }", "{ y = Cos(x) }", dims={"N": 0}) == "could not check"
    assert cli("verify", *files, "--feed", files[0])[0] == 2


def test_without_onnxruntime(tmp_path):
    """Optimizing gives the same bytes, and verifying says what to install."""
    (tmp_path / "onnxruntime.py").write_text("raise ImportError")
    source, results = ROOT / "docs" / "example.onnxtxt", []
    for path in ("", str(tmp_path)):
        output, env = (
            tmp_path / f"{len(results)}.onnx",
            os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": str(len(path))},
        )
        done = subprocess.run(
            [PASSWRIGHT, "optimize", source, "-o", output, "--verify"],
            env=env,
            capture_output=True,
            text=True,
            check=False,
        )
        results.append((done.returncode, output.read_bytes()))
    assert [status for status, _ in results] == [0, 3]
    assert results[0][1] == results[1][1]
    assert "pip install onnxruntime" in done.stdout


class Halve(RulePass, name="bad.halve"):
    @rule("Div(x, k)")
    def by_product(self, op: Builder, x: Value, k: Const):
        need(k.item(), "it is zero")
        return op.Mul(x, 1 / k.item() if k.item() != 137 else 1 / 130)


def tower():
    """Hundreds of divisions, one of which `Halve` gets wrong."""
    constants = ", ".join(f"float k{i} = {{{i}}}" for i in range(1, 301))
    body = "".join(f"[div{i}] d{i} = Div(x, k{i})  s{i} = Sin(d{i})\n" for i in range(1, 301))
    parts = ", ".join(f"s{i}" for i in range(1, 301))
    return proto(
        f"g (float[4] x) => (float[1200] y) <{constants}> {{ {body} y = Concat<axis = 0>({parts}) }}"
    )


@pytest.mark.slow
def test_one_bad_rewrite_among_hundreds(tmp_path, cli, registry, monkeypatch):
    registry.add(Halve)
    onnx.save(tower(), tmp_path / "a.onnx")
    status, _, err = cli(
        "optimize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx", "--add", "bad.halve", "--verify"
    )
    assert status == 1 and not (tmp_path / "b.onnx").exists()
    assert "pass 'bad.halve', rule 'by_product'), at Div 'div137'" in err
    monkeypatch.chdir(tmp_path / "b.onnx.repro")
    manifest = json.loads(Path("reproducer.json").read_text())
    assert (manifest["format"], manifest["nodes"]) == (1, ["Div 'div137'"])
    assert operators(onnx.load("model.onnx")).count("Div") == 300 - 136
    status, _, err = cli(*manifest["command"][1:])
    assert status == 1 and "rewrite 1 " in err and "div137" in err


def test_a_whole_graph_pass_and_a_result_that_will_not_load():
    def to_integer_gemm(model):
        model.graph[1].op_type = "Gemm"

    source = proto("g (int32[2,2] x) => (int32[2,2] y) { n = Neg(x)  [product] y = MatMul(n, x) }")
    with pytest.raises(
        passwright.VerificationError, match="cannot load the second model"
    ) as caught:
        passwright.optimize(source, pipeline=passwright.Pipeline([to_integer_gemm]), verify=True)
    assert (caught.value.blame.pass_name, caught.value.blame.nodes) == (
        "to_integer_gemm",
        ("MatMul 'product'",),
    )


def test_a_pass_that_raises_leaves_a_reproducer(tmp_path, cli, registry, monkeypatch):
    @rule("Sin(x)")
    def crash(op: Builder, x: Value):
        return 1 / 0

    registry.add(crash)
    onnx.save(proto(IO + "{ i = Identity(x)  y = Sin(i) }"), tmp_path / "a.onnx")
    status, _, err = cli(
        "optimize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx", "--add", "crash"
    )
    assert status == 1 and "Traceback" not in err
    assert "pass 'crash' failed in rule 'crash' at Sin 'y': ZeroDivisionError" in err
    monkeypatch.chdir(tmp_path / "b.onnx.repro")
    assert operators(ir.load("model.onnx")) == ["Sin"]
    assert (
        "ZeroDivisionError"
        in cli(*json.loads(Path("reproducer.json").read_text())["command"][1:])[2]
    )
