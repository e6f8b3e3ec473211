import importlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import passwright
from passwright import Pipeline, Target, UsageError, VerificationError, operator, rule
from passwright._plugins.registry import catalog_of
from passwright.testing import probe, probe_cases
from support import model, normal, proto


def chain(*operators):
    body = " ".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(operators))
    return proto(f"g (float[N,3] v0) => (float[N,3] v{len(operators)}) {{ {body} }}")


@pytest.fixture
def flawed(monkeypatch, registry):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    module, catalog = importlib.import_module("flawed_runtimes"), catalog_of(registry)
    catalog.add_runtime(module.Flawed())
    catalog.add_runtime(module.Missing())
    return catalog.runtimes["flawed"]


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("Sin", "flawed first goes wrong at Sin 'v2'"),
        ("Abs", "no Abs here; flawed first refuses Abs 'v2'"),
        ("Exp", "it crashed (Aborted)"),
    ],
)
def test_a_runtimes_fault_is_a_verdict_that_names_the_node(flawed, op, words):
    source = chain("Neg", op, "Erf", "Relu")
    found = passwright.verify(source, source, runtime="flawed")
    assert found.verdict == "different" and words in found.reason
    assert passwright.verify(chain("Neg"), chain("Neg"), runtime="flawed").reason.endswith(
        "in flawed"
    )


def test_a_hang_is_a_verdict(flawed):
    assert not probe(flawed, {"a warm-up": "g (float[2] x) => (float[2] y) { y = Neg(x) }"})
    flawed.timeout = 1.0
    [fault] = probe(flawed, {"stuck": "g (float[2] x) => (float[2] y) { y = Tanh(x) }"})
    assert (fault.problem, fault.detail) == ("refuses", "it did not answer within 1 seconds")


def test_a_target_verifies_in_its_runtime_and_blames_the_rewrite_that_breaks_there(flawed):
    registry = passwright.default_registry()
    registry.add(rule("Max(x, Neg(x))")(lambda op, x: op.Abs(x)), name="to_abs")
    registry.add_target(Target("acme", add=["to_abs"], runtime="flawed"))
    source = proto("g (float[3] x) => (float[3] y) { i = Identity(x)  n = Neg(i)  y = Max(i, n) }")
    with pytest.raises(VerificationError) as caught:
        passwright.optimize(source, target="acme", verify=True)
    assert caught.value.blame.pass_name == "to_abs"
    with pytest.raises(VerificationError, match="the original already fails in flawed") as caught:
        passwright.optimize(chain("Identity", "Sin"), target="acme", verify=True)
    assert caught.value.blame is None


def test_a_runtime_that_is_not_there(flawed):
    source = chain("Neg")
    found = passwright.verify(source, source, runtime="missing")
    assert found.verdict == "could not check" and "pip install no-such-runtime" in found.reason
    assert (
        "has no provider 'abacus'"
        in passwright.verify(source, source, runtime="onnxruntime:abacus").reason
    )
    assert passwright.verify(source, source, runtime="onnxruntime:cpu")
    with pytest.raises(UsageError, match="did you mean 'flawed'"):
        passwright.verify(source, source, runtime="flawd")


def test_the_probe_lists_what_fails_or_differs(flawed):
    cases = {name: text for name, text in probe_cases().items() if name in ("Abs", "Sin", "Cos")}
    assert [(each.operator, each.problem) for each in probe("flawed", cases)] == [
        ("Abs", "refuses"),
        ("Sin", "differs"),
    ]


def clips_sums_of_bytes():
    """Whether onnxruntime clips them to 16 bits, as it does on an x86 CPU without VNNI."""
    text = "g (uint8[2,2] x) => (int32[2,2] y) { y = MatMulInteger(x, w) }"
    model = proto(text, opset=17, ir_version=8, w=np.full((2, 2), 127, np.int8))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": np.full((2, 2), 255, np.uint8)})[0][0, 0] != 2 * 127 * 255


@pytest.mark.slow
def test_onnxruntime_runs_every_case_of_the_probe():
    assert len(probe_cases()) > 150
    faults = {(fault.name, fault.problem) for fault in probe("onnxruntime", probe_cases())}
    # With its optimizations on, it rounds the activations of such a product to 8 bits too.
    rounded = {(f"MatMul with {kind} weights", "differs") for kind in ("uint8", "int8")}
    products = ["QLinearConv", "QLinearMatMul"]
    products += [name for name in probe_cases() if name.startswith("MatMulInteger of int8")]
    clipped = {(name, "differs") for name in products} if clips_sums_of_bytes() else set()
    assert faults - rounded == clipped


@operator("acme")
def Double(op, x):
    return op.Add(x, x)


def test_a_pass_sees_values_behind_a_custom_operator(tmp_path):
    for index in range(3):
        np.savez(tmp_path / f"{index}.npz", v0=np.full((1, 3), index, np.float64))
    seen = []

    def calibrate(model, context):
        seen.extend(arrays[0].max() for arrays in context.evaluate(model.graph[0].outputs))
        return 0

    pipeline = Pipeline([rule("Neg(x)")(lambda op, x: op.call(Double, x)), calibrate])
    passwright.optimize(chain("Neg", "Sin"), pipeline=pipeline, samples=tmp_path)
    assert seen == [0, 2, 4]


def test_bisection_does_not_calibrate_again():
    calls = []

    def calibrate(model, context):
        calls.append(len(list(context.evaluate(model.graph.outputs))))
        context.graph_attrs["calibrated"] = True
        return 0

    def use(model, context):
        assert context.graph_attrs["calibrated"]
        return 0

    pipeline = Pipeline(["eliminate_identity", rule("Sin(x)")(lambda op, x: op.Cos(x)), use])
    pipeline.append(calibrate, stage="prepare")
    samples = iter([{"v0": normal(2, 3)}, {"v0": normal(1, 3)}])
    with pytest.raises(VerificationError, match="Sin"):
        passwright.optimize(
            chain(*["Identity", "Neg"] * 9, "Sin"), pipeline=pipeline, samples=samples, verify=True
        )
    assert calls == [2]


@pytest.mark.parametrize(("name", "cause"), [("absent", "no such file"), ("", "has no .npz files")])
def test_samples_that_are_not_there(tmp_path, name, cause):
    with pytest.raises(UsageError, match=cause):
        passwright.optimize(
            model("g (float[2] x) => (float[2] y) { y = Neg(x) }"), samples=tmp_path / name
        )
