"""Each check of `passwright.testing` fails on a pass that breaks it."""

import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import rule
from passwright.testing import GoldenCase, check_pass, golden_cases

MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
g (float[N,3] x, float[1] unread) => (float[N,3] y)
{ a = Relu(x)  b = Relu(a)  c = Relu(b)  y = Neg(c) }
"""


@rule("Relu(once := Relu(x))")
def honest(op, once):
    return once


@rule("Neg(x)")
def wrong_outputs(op, x):
    return op.Abs(x)


def unknown_attribute(model):
    model.graph[0].attributes["slope"] = ir.AttrInt64("slope", 1)
    return 1


def out_of_order(model):
    model.graph.insert_before(model.graph[0], model.graph[-1])
    return 1


def silent_change(model):
    model.doc_string = "changed"
    return 0


def false_change(model):
    return 1


def renames_an_output(model):
    model.graph.outputs[0].name = "z"
    return 1


def drops_an_input(model):
    del model.graph.inputs[1]
    return 1


def pins_a_size(model):
    model.graph.inputs[0].shape = ir.Shape([2, 3])
    return 1


def one_at_a_time(model, context):
    for node in model.graph:
        if node.op_type == "Relu" and node.inputs[0].producer():
            context.replace(node.outputs[0], node.inputs[0])
            return 1
    return 0


@rule("Neg(x)")
def never_settles(op, x):
    return op.Neg(x)


def raises(model):
    raise KeyError("missing")


@rule("Neg(x)")
def cannot_be_run(op, x):
    return op.call(passwright.operator("com.acme", name="Opaque")(lambda op, x: None), x)


FAULTS = {
    wrong_outputs: "different: output 'y'",
    unknown_attribute: "left an invalid model.*slope",
    out_of_order: "left an invalid model",
    silent_change: "the model changed, but no change was reported",
    false_change: "changes were reported, but the model is the same",
    renames_an_output: "among the outputs, 'y' .* became 'z'",
    drops_an_input: "among the inputs, 'unread' .* became nothing",
    pins_a_size: r"among the inputs, 'x' .* became 'x' .*\[2,3\]",
    one_at_a_time: "a second run changes the model: one_at_a_time",
    never_settles: "keep firing: never_settles",
    raises: "pass 'raises' failed: KeyError",
    cannot_be_run: "outputs were not compared",
}


def test_an_honest_pass_passes_and_the_input_is_left_alone():
    model = ir.from_proto(onnx.parser.parse_model(MODEL))
    assert [node.op_type for node in check_pass(honest, model).graph] == ["Relu", "Neg"]
    assert len(model.graph) == 4


@pytest.mark.parametrize("faulty", FAULTS, ids=lambda f: getattr(f, "name", None) or f.__name__)
def test_a_faulty_pass_fails(faulty):
    with pytest.raises(AssertionError, match=FAULTS[faulty]):
        check_pass(faulty, MODEL)


def test_an_invalid_input_is_not_blamed_on_the_pass():
    with pytest.raises(AssertionError, match="the input is invalid"):
        check_pass(honest, MODEL.replace("Neg(c)", "Neg(c, c)"))


GEMM = """# run: fuse_matmul_add_bias_into_gemm
<ir_version: 10, opset_import: ["" : 21]>
g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {5, 6}>
{ t = MatMul(x, w)  y = Add(t, b) }
"""
NO_GEMM = GEMM.replace("y = Add(t, b)", "u = Add(t, b)  y = Mul(t, u)")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GEMM + "# expect:\n{ y = Gemm(x, w) }", "the result differs"),
        (GEMM + "# expect:\n{ y = Gemm<transB = 1>(x, w, b) }", "the result differs"),
        (GEMM + "# expect:\n<float[2] b = {5, 7}> { y = Gemm(x, w, b) }", "the result differs"),
        (NO_GEMM + "# expect:\n{ y = Gemm(x, w, b) }", "the result differs"),
        (GEMM + "# refuses: anything", "the result differs"),
        (NO_GEMM + "# refuses: another reason", "'another reason' is not among"),
        (GEMM, "needs '# expect:' or '# refuses:'"),
    ],
    ids=["input", "attribute", "constant", "missed", "fired", "reason", "no expectation"],
)
def test_a_golden_case_fails_on_another_result(text, message):
    with pytest.raises(AssertionError, match=message):
        GoldenCase("case", text).check()


def test_cases_are_named_by_file_and_line_and_ignore_inner_names(tmp_path):
    first = GEMM + "# expect:\n{ y = Gemm(x, w, b) }\n"
    second = NO_GEMM + "# expect:\n{ p = MatMul(x, w)  q = Add(p, b)  y = Mul(p, q) }\n"
    (tmp_path / "gemm.onnxtxt").write_text(first + second)
    cases = golden_cases(tmp_path)
    assert list(map(str, cases)) == ["gemm.onnxtxt:1", "gemm.onnxtxt:7"]
    for case in cases:
        case.check()


def test_a_folder_without_cases_does_not_pass_quietly(tmp_path):
    with pytest.raises(AssertionError, match="there are no golden files"):
        golden_cases(tmp_path)


CASE = GEMM + "# expect:\n{ y = Gemm(x, w, b) }\n"
HEADLESS = CASE.partition("\n")[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADLESS + CASE, "a model before its first '# run:'"),
        (CASE + HEADLESS, "lack a '# run:' line"),
        (NO_GEMM + "# refuses: also read\n" + HEADLESS, "lack a '# run:' line"),
        (CASE.replace("# expect:", "# sett: a.b=1\n# expect:"), "did you mean '# set:'"),
        (CASE + CASE.replace("# run:", "# Run:"), "did you mean '# run:'"),
    ],
    ids=["first", "second", "after a refusal", "misspelt", "capital"],
)
def test_no_case_or_directive_is_dropped_quietly(tmp_path, text, message):
    (tmp_path / "cases.onnxtxt").write_text("# see: the manual\n" + text)
    with pytest.raises(AssertionError, match=message):
        [case.check() for case in golden_cases(tmp_path)]
