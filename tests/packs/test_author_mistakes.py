"""What a newcomer writes either works, or is refused with a reason. It is never a wrong model."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright import Const, Pass, UsageError, need, operator, rule, shape
from passwright.testing import check_pass


def parse(body, inputs="float[N,4] x", outputs="float[N,4] y", constants="", opset=21):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    text = f"{header} g ({inputs}) => ({outputs}) <{constants}> {{ {body} }}"
    return ir.from_proto(onnx.parser.parse_model(text))


def fires(passes, model):
    before = [node.op_type for node in model.graph]
    return [node.op_type for node in check_pass(passes, model).graph] != before


@pytest.mark.parametrize(("parts", "expected"), [("a, b", True), ("a, b, c", False)])
def test_listed_results_are_all_of_the_results(parts, expected):
    @rule("a, b = Split(x, **_); Concat(a, b, axis=0)")
    def rejoin(op, x):
        return x

    body = f"{parts} = Split<num_outputs = {parts.count(',') + 1}>(x)  y = Concat<axis = 0>(a, b)"
    assert fires(rejoin, parse(body, outputs="float[M,4] y")) == expected


def test_a_single_number_may_add_an_axis():
    @rule("Mul(x, c)")
    def by_one(op, x, c: float):
        need(c == 1, "it is not one")
        return x

    body = "t = Mul(x, c)  y = Shape(t)"
    assert fires(by_one, parse(body, outputs="int64[K] y", constants="float[1,1] c = {1}"))
    assert not fires(by_one, parse(body, outputs="int64[K] y", constants="float[1,1,1] c = {1}"))


@pytest.mark.parametrize(("to", "kind", "expected"), [(1, "float", True), (7, "int64", False)])
def test_the_name_of_a_type_is_a_literal(to, kind, expected):
    @rule("Cast(x, to=FLOAT)")
    def copy(op, x):
        return op.Identity(x)

    model = parse(f"y = Cast<to = {to}>(x)", outputs=f"{kind}[N,4] y")
    findings = explained(copy, model)
    assert findings == ([None] if expected else ["expected to=1, found 7"])


def explained(the_rule, model):
    registry = passwright.PassRegistry()
    name = registry.add(the_rule).name
    return [f.reason for f in passwright.explain(model, name, passes=[], registry=registry)]


def test_an_inner_value_is_not_computed_twice():
    @rule("Add(MatMul(x, w), b)")
    def gemm(op, x, w, b):
        return op.Gemm(x, w, b)

    inputs = "float[N,4] x, float[4,4] w"
    assert fires(gemm, parse("t = MatMul(x, w)  y = Add(t, x)", inputs))
    assert not fires(gemm, parse("t = MatMul(x, w)  y = Add(t, t)", inputs))


@pytest.mark.parametrize(
    "fits", [lambda n: n <= 8, lambda n: n > 2, lambda n: n % 2 == 0, lambda n: int(n) == 4]
)
def test_a_question_about_a_dynamic_size_refuses(fits):
    @rule("Relu(x)")
    def by_max(op, x):
        need(fits(shape(x)[0]), "it does not fit")
        return op.Max(x, 0)

    assert fires(by_max, parse("y = Relu(x)", "float[4,4] x", "float[4,4] y"))
    assert not fires(by_max, parse("y = Relu(x)"))


def test_numpy_takes_a_constant():
    @rule("Mul(x, c)")
    def divide(op, x, c: Const):
        return op.Div(x, np.reciprocal(c))

    assert fires(divide, parse("y = Mul(x, c)", constants="float c = {4}"))


def test_an_attribute_of_an_operator_has_its_declared_type():
    @operator("com.acme")
    def Act(op, x, *, knots: list[float] = [0, 1], names: list[str] = []):  # noqa: B006
        return op.Relu(x)

    model = parse("y = Relu(x)")
    passwright.Pipeline([rule("Relu(x)")(lambda op, x: op.call(Act, x))]).run(model)
    assert [each.type.name for each in model.graph[0].attributes.values()] == ["FLOATS", "STRINGS"]


def test_verification_says_why_a_body_does_not_apply():
    @operator("com.acme")
    def Act(op, x):
        return op.Gelu(x)

    model = parse("y = Relu(x)", opset=13)
    fused = model.clone()
    passwright.Pipeline([rule("Relu(x)")(lambda op, x: op.call(Act, x))]).run(fused)
    verification = passwright.verify(model, fused, operators=[Act])
    assert verification.verdict == "could not check"
    assert "opset 13 has no Gelu" in verification.reason


def test_a_constructor_gets_the_latest_attributes():
    class Stamp(Pass, name="stamp"):
        def __init__(self, mark: str):
            self.text = mark.upper()

        def run(self, model, context):
            model.doc_string = self.text
            return 1

    registry = passwright.PassRegistry()
    registry.add(Stamp)
    stamp = registry.get("stamp")
    for mark in "ab":
        stamp.erase_attr("mark")
        stamp.set_attr("mark", mark)
        assert stamp(parse("y = Relu(x)")).model.doc_string == mark.upper()


def test_members_of_a_list_are_heard():
    def warns(model, context):
        context.warn("look out")
        return 0

    assert passwright.Pipeline([[warns]]).run(parse("y = Relu(x)")).warnings == ["look out"]


class NamedInItsBody(Pass):
    name = "acme.tile"

    def run(self, model, context):
        return 0


class RulesInAPlainPass(Pass):
    @rule("Relu(Relu(x))")
    def once(self, op, x):
        return op.Relu(x)


def attribute_among_inputs(op, x, alpha: float = 1.0):
    return op.LeakyRelu(x, alpha=alpha)


SAME = operator("com.acme", name="Same")(lambda op, x: op.Identity(x))

MISTAKES = {
    "return it from the hook passwright_operators": lambda: passwright.PassRegistry().add(SAME),
    "name is a class keyword": lambda: passwright.PassRegistry().add(NamedInItsBody),
    "derives from RulePass": lambda: passwright.PassRegistry().add(RulesInAPlainPass),
    "@rule takes a pattern": lambda: rule(lambda op, x: x),
    "first parameter must be the builder": lambda: rule("Relu(x)")(lambda x: x),
    "the pattern has no 'y'": lambda: rule("Relu(x)")(lambda op, y: y),
    r"as domain\.Name": lambda: rule("com.acme::Act(x)")(lambda op, x: x),
    "@operator takes a domain": lambda: operator(lambda op, x: x),
    "needs a type annotation": lambda: operator("com.acme")(lambda op, x, *, alpha=1.0: x),
    "put the attribute 'alpha' after": lambda: operator("com.acme")(attribute_among_inputs),
    "give its passes as add=": lambda: passwright.Target("acme", ["acme.tile"]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_where_it_is_declared(message):
    with pytest.raises(UsageError, match=message):
        MISTAKES[message]()


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda op, x: op.Relu(x + x), r"write op\.Add"),
        (lambda op, x: SAME(op, x), r"op\.call\(Same"),
        (lambda op, x: op.relu(x), "did you mean 'Relu'"),
    ],
)
def test_a_mistake_in_a_replacement_gets_advice(body, advice):
    with pytest.raises(ir.passes.PassError, match=advice):
        passwright.Pipeline([rule("Neg(x)")(body)]).run(parse("y = Neg(x)"))
