import json
import os

import numpy as np
import onnx
import pytest

from support import assert_same, command, normal, proto

PACK = """
import passwright
from passwright import Builder, Value

PASSWRIGHT_API = 1

@passwright.operator("acme")
def Project(op: Builder, x: Value, w: Value, b: Value | None = None, *, gain: float = 1.0) -> Value:
    y = op.Mul(op.MatMul(x, op.Transpose(w)), gain)
    return y if b is None else op.Add(y, b)

@passwright.operator("acme")
def Twice(op: Builder, x: Value, w: Value) -> tuple[Value, Value]:
    return op.call(Project, op.call(Project, x, w), w), x

@passwright.operator("acme")
def Peak(op: Builder, x: Value, w: Value) -> Value:
    return op.Mul(x, float(passwright.const(w).numpy().max()))

@passwright.hookimpl
def passwright_register_passes(registry):
    registry.add_target(passwright.Target("acme", add=["embed_operator_bodies"]))

@passwright.hookimpl
def passwright_operators():
    return [Project, Twice, Peak]
"""
X, W = normal(2, 64), normal(64, 64, seed=1)


@pytest.fixture
def embed(tmp_path):
    """Runs the command with the pack installed, and gives the result and its warnings."""
    (tmp_path / "acme_pack.py").write_text(PACK)
    (record := tmp_path / "acme_pack-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: acme-pack\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[passwright]\nacme = acme_pack\n")

    def embed(body):
        text = f"g (float[N,64] x) => (float[N,64] y) {{ {body} }}"
        model = proto(text, 17, 8, ', "acme" : 1, "com.microsoft" : 1', w=W)
        onnx.save(model, tmp_path / "in.onnx")
        flags = ["--target", "acme", "--report", "report.json", "--verify", "--check-each"]
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = command("optimize", "in.onnx", "-o", "out.onnx", *flags, cwd=tmp_path, env=env)
        assert done.returncode == 0, done.stderr
        warnings = json.loads((tmp_path / "report.json").read_text())["warnings"]
        return onnx.load(tmp_path / "out.onnx"), warnings

    return embed


def test_different_bodies_are_overloads_and_hold_no_weights(embed, run):
    result, _ = embed(
        "a = acme.Project(x, w)  b = acme.Project(a, w)  y = acme.Project<gain=2.0>(b, w, x)"
    )
    nodes = [(node.domain, node.op_type, node.overload) for node in result.graph.node]
    assert nodes == [("acme", "Project", overload) for overload in ("v1", "v1", "v2")]
    assert sum(function.ByteSize() for function in result.functions) < W.nbytes / 4
    assert_same([2 * X @ W.T @ W.T @ W.T + X], run(result, x=X))


def test_bodies_may_call_operators_and_read_weights(embed, run):
    result, _ = embed("a, b = acme.Twice(x, w)  c = acme.Peak(b, w)  y = Add(a, c)")
    assert [(f.name, f.overload) for f in result.functions] == [("Twice", ""), ("Peak", "")]
    assert_same([X @ W.T @ W.T + X * np.max(W)], run(result, x=X))


def test_a_node_without_a_body_stays_and_is_named(embed):
    result, [warning] = embed("y = com.microsoft.Gelu(x)")
    assert ([node.op_type for node in result.graph.node], len(result.functions)) == (["Gelu"], 0)
    assert "Gelu 'y'" in warning
