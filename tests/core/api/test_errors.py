import pickle

import numpy as np
import onnx_ir as ir
import pytest

import passwright
from passwright import Builder, Value, rule
from support import normal, proto

RELU = "g (float[2,64] x) => (float[2,64] y) { y = Relu(x) }"


@rule("Relu(x)")
def wrong(op: Builder, x: Value) -> Value:
    return op.Abs(x)


@rule("Relu(x)")
def raising(op: Builder, x: Value) -> Value:
    raise KeyError("broken")


def invalid(model: ir.Model) -> int:
    model.graph.node(0).op_type = "Add"
    return 1


@pytest.mark.parametrize("faulty", [wrong, raising, invalid])
def test_an_error_survives_pickling(faulty):
    with pytest.raises(ir.passes.PassError) as caught:
        passwright.optimize(
            proto(RELU), pipeline=passwright.Pipeline([faulty]), verify=faulty is wrong
        )
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))
    assert getattr(copy, "blame", None) == getattr(caught.value, "blame", None)


def test_a_damaged_sample_is_bad_input(tmp_path):
    np.savez_compressed(tmp_path / "bad.npz", x=normal(2, 64))
    with open(tmp_path / "bad.npz", "r+b") as file:
        file.seek(55)
        file.write(b"\xff" * 16)
    with pytest.raises(passwright.UsageError, match=r"bad\.npz: damaged"):
        passwright.verify(proto(RELU), proto(RELU), feeds=tmp_path / "bad.npz")


def test_samples_in_subfolders_count(tmp_path):
    for name in ("a.npz", "day/b.NPZ", "day/night/c.npz", ".cache/d.npz"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with open(tmp_path / name, "wb") as file:
            np.savez(file, x=normal(2, 64))
    counts = []

    def count(model, context):
        counts.append(len(context.samples))
        return 0

    passwright.optimize(proto(RELU), pipeline=passwright.Pipeline([count]), samples=tmp_path)
    assert counts == [3]
