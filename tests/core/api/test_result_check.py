import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import Pipeline, rule
from support import proto

CHAIN = "g (float[2] x) => (float[2] y) { i = Identity(x)  n = Neg(i)  y = Sin(n) }"


@rule("Sin(x)")
def bad_axis(op, x):
    return op.Concat(x, axis=5)


def misspell(model):
    model.graph[0].op_type = "Negate"


@pytest.mark.parametrize(("culprit", "name"), [(bad_axis, "bad_axis"), (misspell, "misspell")])
def test_an_invalid_result_is_never_written_and_its_pass_is_named(tmp_path, culprit, name):
    onnx.save(proto(CHAIN), tmp_path / "a.onnx")
    pipeline = passwright.build_pipeline()
    pipeline.append(culprit, stage="lower")
    with pytest.raises(ir.passes.PassError, match=f"(?s)result is not valid.*pass '{name}'"):
        passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "b.onnx", pipeline=pipeline)
    assert not (tmp_path / "b.onnx").exists()
    with pytest.raises(ir.passes.PassError, match=f"pass '{name}'"):
        passwright.optimize(proto(CHAIN), pipeline=pipeline)


def test_an_intermediate_operator_is_never_written(tmp_path, cli):
    text = """g (float[2] x) => (float[2] y) <float r = {1.4142135}, float one = {1}, float half = {0.5}>
        { d = Div(x, r)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half) }"""
    onnx.save(proto(text), tmp_path / "a.onnx")
    status, _, err = cli(
        "optimize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx", "--passes", "recognize_gelu"
    )
    assert status == 1 and "is an intermediate operator" in err and "pass 'recognize_gelu'" in err
    assert not (tmp_path / "b.onnx").exists()


def test_a_check_that_the_input_fails_too_gives_only_a_warning(tmp_path):
    onnx.save(
        proto(CHAIN.replace("Sin(n)", "LayerNormalization(n, x)"), opset=11), tmp_path / "a.onnx"
    )
    report = passwright.optimize_file(tmp_path / "a.onnx", tmp_path / "b.onnx")
    assert "the input fails ONNX's checker" in report.warnings[-1]
    # Inference still counts, since the input passes it.
    with pytest.raises(ir.passes.PassError, match="result is not valid"):
        passwright.optimize(
            proto(
                CHAIN.replace("y = Sin(n)", "y = Sin(n)  z = LayerNormalization(x, x)"), opset=11
            ),
            pipeline=Pipeline([bad_axis]),
        )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{ t = Concat<axis = 3>(x, x)  y = Concat<axis = 3>(t, x) }", "Concat 't' cannot run"),
        (
            "{ y = If(c) <then_branch = a () => () {}, else_branch = b () => () {}> }",
            "other outputs than its branches",
        ),
    ],
)
def test_a_model_that_could_never_run_is_bad_input(tmp_path, cli, body, cause):
    onnx.save(proto(f"g (float[2] x, bool c) => (float[?] y) {body}"), tmp_path / "a.onnx")
    status, _, err = cli("optimize", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx")
    assert (status, "the model is not valid" in err, cause in err) == (2, True, True), err


def test_no_pass_is_blamed_for_sizes_at_which_the_model_cannot_run():
    model = proto("g (float[N] x, float[M] z) => (float[N] y) { y = Add(x, z) }")
    with pytest.raises(passwright.UsageError, match="cannot run at the sizes that were given: Add"):
        passwright.optimize(model, input_shapes={"x": [3], "z": [4]})
