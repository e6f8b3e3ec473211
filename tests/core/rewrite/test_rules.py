"""The safety that the engine carries for every rule."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import Builder, Const, Pipeline, Value, need, rule
from passwright.testing import check_pass
from support import model, operators

IO = "g (float[N,3] x) => (float[N,3] y)"


def apply(one, source):
    """The operators left, and the reasons for the misses."""
    pipeline = Pipeline([one])
    reasons = [f.reason for f in passwright.explain(source, one.name, pipeline=pipeline)]
    return operators(check_pass(pipeline, source)), " ".join(filter(None, reasons))


@rule("Add(Neg(a), b)")
def subtract(op: Builder, a: Value, b: Value):
    return op.Sub(b, a)


def test_a_refusal_tries_the_next_binding():
    @rule("Mul(a, b)")
    def square(op: Builder, a: Value, b: Value):
        need(a.name == "t", "wrong way round")
        return op.Div(b, op.Reciprocal(a))

    assert apply(square, model(IO + "{ t = Exp(x)  y = Mul(x, t) }"))[0] == [
        "Exp",
        "Reciprocal",
        "Div",
    ]


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (
            IO + "{ n = Neg(x)  a = Add(n, x)  y = Mul(a, n) }",
            "Neg's result is also read by Mul 'y'",
        ),
        (IO[:-1] + ", float[N,3] n) { n = Neg(x)  y = Add(n, x) }", "Neg's result is an output"),
        (
            """g (float[2] x, bool c) => (float[2] y) { n = Neg(x)  a = Add(n, x)  y = If(c) <
            then_branch = t () => (float[2] p) { p = Sin(n) }, else_branch = e () => (float[2] q) { q = Sin(a) }> }""",
            "also read by Sin 'p'",
        ),
    ],
)
def test_another_reader_blocks_a_rule(graph, reason):
    left, reasons = apply(subtract, model(graph))
    assert "Sub" not in left and reason in reasons


def test_rules_apply_in_functions_and_the_domain_is_part_of_a_name():
    source = model(
        IO
        + """{ n = local.Neg(x)  y = Add(n, x) }
        <domain: "local", opset_import: ["" : 18]> Neg (a) => (b) { e = Exp(a)  n = Neg(e)  b = Add(a, n) }""",
        imports=', "local" : 1',
    )
    result = check_pass(subtract, source)
    assert operators(result) == ["Neg", "Add"]
    assert [node.op_type for node in result.functions["local", "Neg", ""]] == ["Exp", "Sub"]


def test_unmentioned_attributes_must_have_their_defaults():
    @rule("LeakyRelu(x)")
    def spelt(op: Builder, x: Value):
        return op.Max(x, op.Mul(x, 0.01))

    assert apply(spelt, model(IO + "{ y = LeakyRelu<alpha = 0.01>(x) }"))[0] == ["Mul", "Max"]
    assert apply(spelt, model(IO + "{ y = LeakyRelu<alpha = 0.5>(x) }")) == (
        ["LeakyRelu"],
        "LeakyRelu has alpha=0.5",
    )


@pytest.mark.parametrize(
    ("constant", "tolerance", "fires"),
    [
        ("float k = {2}", 0, True),
        ("float k = {2.000001}", 0, False),
        ("float k = {2.000001}", 1e-5, True),
    ],
)
def test_literals_match_exactly_unless_told(constant, tolerance, fires):
    @rule("Mul(x, 2)", tolerance=tolerance)
    def double(op: Builder, x: Value):
        return op.Add(x, x)

    assert apply(double, model(f"{IO} <{constant}> {{ y = Mul(k, x) }}"))[0] == [
        "Add" if fires else "Mul"
    ]


@pytest.mark.parametrize("opset", [9, 11, 13, 18, 23])
def test_one_form_whatever_the_opset(opset):
    @rule("ReduceMean(x, [1])")
    def by_sum(op: Builder, x: Value):
        return op.Unsqueeze(op.Div(op.ReduceSum(x, [-1], keepdims=0), 3), [-1])

    node = "ReduceMean<axes = [1]>(x)" if opset < 18 else "ReduceMean(x, a)"
    source = model(
        f"g (float[N,3] x) => (float[N,1] y) <int64[1] a = {{1}}> {{ y = {node} }}", opset=opset
    )
    assert apply(by_sum, source)[0] == ["ReduceSum", "Div", "Unsqueeze"]


def test_an_overridable_initializer_is_no_const_and_consts_are_read_only():
    @rule("Mul(x, k)")
    def scribble(op: Builder, x: Value, k: Const):
        k.numpy()[...] = 0

    assert (
        "is not a constant"
        in apply(
            scribble, model("g (float[2] x, float k = {1}) => (float[2] y) { y = Mul(x, k) }")
        )[1]
    )
    with pytest.raises(ir.passes.PassError, match=r"in rule 'scribble' at Mul 'y'.*read-only"):
        Pipeline([scribble]).run(model(IO + "<float k = {1}> { y = Mul(x, k) }"))


def test_a_refusal_leaves_no_trace():
    @rule("Sin(x)")
    def hesitant(op: Builder, x: Value):
        op.Add(op.Neg(x), np.float32(1))
        need(False, "second thoughts")

    source = model(IO + "{ y = Sin(x) }")
    before = ir.to_proto(source)
    Pipeline([hesitant]).run(source)
    assert ir.to_proto(source) == before and len(source.graph.inputs[0].uses()) == 1


def test_a_replacement_of_another_shape_is_refused():
    @rule("Sin(x)")
    def wrong(op: Builder, x: Value):
        return op.Unsqueeze(x, [0])

    assert (
        "the shape would change from [N, 3] to [1, N, 3]"
        in apply(wrong, model(IO + "{ y = Sin(x) }"))[1]
    )


def test_names_and_metadata_are_carried_over():
    @rule("Sub(a, b)")
    def spelt(op: Builder, a: Value, b: Value):
        return op.Add(a, op.Mul(b, -1))

    source = model(
        "g (float[2] mul, float[2] const) => (float[2] add) { [last] add = Sub(mul, const) }"
    )
    source.graph[0].metadata_props["origin"] = "line 7"
    result = check_pass(spelt, source)
    assert [node.metadata_props for node in result.graph] == [{"origin": "line 7"}] * 2
    assert result.graph[-1].name == "last"


def test_several_results_need_their_inputs_in_time():
    @rule("Add(x, a), Sub(x, b)")
    def both(op: Builder, x: Value, a: Value, b: Value):
        return op.Sum(x, a), op.Sum(x, op.Neg(b))

    io = "g (float[2] x, float[2] z) => (float[2] p, float[2] q)"
    assert apply(both, model(io + "{ p = Add(x, z)  q = Sub(x, z) }"))[0] == ["Sum", "Neg", "Sum"]
    nested = model(io + "{ p = Add(x, z)  q = Sub(x, p) }")
    assert "reads a value that it replaces" in apply(both, nested)[1]
    late = model(io + "{ p = Add(x, z)  n = Sin(z)  q = Sub(x, n) }")
    assert "computed after the first" in apply(both, late)[1]


def test_new_constants_under_ir_version_3():
    source = model(
        "g (float[2] x, float k = {4}) => (float[2] y) { r = Sqrt(k)  y = Mul(x, r) }",
        opset=8,
        ir_version=3,
    )
    after = passwright.optimize(ir.to_proto(source))
    onnx.checker.check_model(after, full_check=True)
    assert (operators(after), [value.name for value in after.graph.input]) == (["Mul"], ["x"])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("Rleu(x)", "did you mean 'Relu'"),
        ("Relu(x", "was never closed"),
        ("Squeeze(x, axes=a)", "Squeeze has no attribute 'axes'"),
        ("Relu(z)", "the pattern has no 'x'"),
        ("x", "must end in an operator"),
    ],
)
def test_bad_patterns(pattern, message):
    with pytest.raises(passwright.UsageError, match=message):
        rule(pattern)(lambda op, x: x)


@pytest.mark.parametrize("code", [b"\xff\x00\x80", b"text"])
def test_an_attribute_of_bytes_is_saved_and_read_as_those_bytes(code, tmp_path):
    seen = set()

    @passwright.operator("acme")
    def Blob(op, x, *, code: bytes):
        seen.add(code)
        return op.Tanh(x)

    @passwright.rule("Tanh(x)")
    def compile_tanh(op, x):
        return op.call(Blob, x, code=code)

    text = '<ir_version: 10, opset_import: ["" : 21]> g (float[4] x) => (float[4] y) {y = Tanh(x)}'
    result = ir.from_onnx_text(text)
    passwright.Pipeline([compile_tanh]).run(result)
    passwright.save(result, tmp_path / "blob.onnx")
    assert onnx.load(tmp_path / "blob.onnx").graph.node[0].attribute[0].s == code
    assert passwright.verify(ir.from_onnx_text(text), tmp_path / "blob.onnx", operators=[Blob])
    assert seen == {code}
