"""Every decomposition, at the ends of its types: infinities, NaN, and large and tiny numbers."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import passwright
from passwright.testing import golden_cases, probe_cases
from passwright_standard.legalize.masks import FINITE_SCORES
from support import operators, proto, session
from whole_range import check_elementwise, check_planted

pytestmark = pytest.mark.slow

FLOATS, INTEGERS = (
    ["float", "double", "float16"],
    ["int64", "int32", "int16", "int8", "uint8", "uint64"],
)
UNARY = """Gelu HardSwish HardSigmoid Softplus Mish Elu Selu Celu LeakyRelu Sigmoid Erf Softsign
    ThresholdedRelu Reciprocal Round"""

# The node, and what to avoid beside its operator. `c` is a constant, given after the colon.
OF_FLOATS = [
    *(f"{name}(a)" for name in UNARY.split()),
    *('Gelu<approximate = "tanh">(a)', "LeakyRelu<alpha = 3.0>(a)", "Celu<alpha = 0.5>(a)"),
    *("Gelu(a) Erf", "Softplus(a) Log", "LeakyRelu(a) Max", "Abs(a) Max", "Relu(a) Max"),
    *("HardSwish(a) HardSigmoid,Clip", "Sigmoid(a) Div", "Min(a, c) Clip : 0.5"),
    *(f"Pow(a, c) : {c}" for c in (2, 3, 7, -1, -2, -3, 0.5, -0.5, 1.5, -2.5, 0.3, -1.7)),
    *(f"Pow(c, a) : {c}" for c in (2, 0.5, 1.001)),
    *(f"Div(a, c) : {c}" for c in (3, 0, 1e-7, 1e-40, 6e4, 3e38)),
    *(f"Mod<fmod = 1>(a, c) : {c}" for c in (1, -4)),
    *("Div(a, b)", "Sum(a, b)", "Mean(a, b)", "Min(a, b)", "IsNaN(a)", "IsInf(a)"),
    *("IsInf<detect_negative = 0>(a)", "IsInf<detect_positive = 0>(a)"),
]  # fmt: skip
OF_NUMBERS = [
    *("Abs(a)", "Neg(a)", "Sign(a)", "Relu(a)", "Sub(a, b)", "PRelu(a, b)", "PRelu(a, c) : 2"),
    *("Less(a, b)", "Greater(a, b)", "LessOrEqual(a, b)", "GreaterOrEqual(a, b)"),
    *("Max(a, c) : 0", "Max(a, c) : 3", "Min(a, c) : 3", "Where(k, a, b)", "Where(k, a, c) : 3"),
    *("Clip(a, c) : 0", 'Clip(a, "", c) : 3', "Clip(a, c, c) : 3", "Clip(a)"),
]  # fmt: skip


def elementwise(text, kind, opset=21):
    """The model, and the operators to avoid."""
    node, name, others, number = re.fullmatch(r"((\w+).*\)) ?([\w,]*) ?:? ?(.*)", text).groups()
    names = dict.fromkeys(re.findall(r"\b[abk]\b", node.partition("(")[2]))
    inputs = ", ".join(f"{'bool' if each == 'k' else kind}[N] {each}" for each in names)
    output = "bool" if re.match("Is|Less|Greater", name) else kind
    with np.errstate(over="ignore"):
        constants = {"c": np.array(float(number)).astype(dtype_of(kind))} if number else {}
    graph = f"g ({inputs}) => ({output}[N] y) {{ y = {node} }}"
    return proto(graph, opset, **constants), f"{name},{others}"


def dtype_of(kind):
    return np.dtype({"float": "float32"}.get(kind, kind))


def loads(model):
    try:
        session(model)
    except Exception:
        return False
    return True


def each_type(text, kinds, **choices):
    """For each type that onnxruntime runs: the source, and the result unless that is refused."""
    for kind in kinds:
        source, avoid = elementwise(text, kind)
        if loads(source):
            try:
                yield source, passwright.optimize(source, **choices or {"avoid": avoid})
            except passwright.UsageError:
                assert kind != "float" or choices


@pytest.mark.parametrize("text", [*OF_FLOATS, *OF_NUMBERS])
def test_an_elementwise_decomposition(text):
    floats = FLOATS[:2] if text == "Sign(a)" else FLOATS  # whose float16 kernel gives 0 for NaN
    pairs = list(each_type(text, floats + INTEGERS * (text in OF_NUMBERS)))
    assert pairs
    for source, result in pairs:
        check_elementwise(source, result)


@pytest.mark.parametrize("opset", [9, 11, 13])
def test_the_elementwise_conversions(opset):
    count = 0
    for text in [*OF_FLOATS, *OF_NUMBERS]:
        kinds = ["float", "double"] + ["int64", "uint8"] * (text in OF_NUMBERS)
        for source, result in each_type(text, kinds, opset=opset, passes=[]):
            check_elementwise(source, result)
            count += 1
    assert count > 100


@pytest.mark.parametrize("kind", INTEGERS)
@pytest.mark.parametrize("fmod", [0, 1])
def test_a_remainder_of_integers(kind, fmod):
    nodes = f"""is_zero = Equal(b, zero)  ones = CastLike(is_zero, b)  d = Add(b, ones)
        y = Mod<fmod = {fmod}>(a, d)"""
    source = proto(
        f"g ({kind}[N] a, {kind}[N] b) => ({kind}[N] y) {{ {nodes} }}", 21, zero=np.zeros((), kind)
    )
    with np.errstate(all="ignore"):  # onnxruntime's own goes through doubles
        check_elementwise(
            source,
            passwright.optimize(source, avoid="Mod"),
            lambda a, b: (np.fmod if fmod else np.mod)(a, b + (b == 0)),
        )


GOLDEN = [
    case for case in golden_cases(Path(__file__).with_name("golden")) if "# expect" in case.text
]


@pytest.mark.parametrize("case", GOLDEN, ids=str)
def test_each_golden_case(case):
    """Every decomposition fires in a golden case, or else in a test that calls `check_planted`."""
    source = onnx.parser.parse_model(case.text.partition("# expect:")[0])
    [avoid] = case._directive("avoid")
    result = ir.from_proto(onnx.ModelProto.FromString(source.SerializeToString()))
    report = passwright.build_pipeline(passes="legalize", avoid=avoid).run(result)
    check_planted(source, result, only_finite=FINITE_SCORES in report.assumptions)


@pytest.mark.parametrize("how", ["avoid", 9, 13])
def test_each_case_of_the_probe(how):
    count, faults = 0, []
    for name, text in probe_cases().items():
        source = (
            onnx.parser.parse_model(text) if text.startswith("<") else proto(text, ir_version=8)
        )
        choices = {"avoid": operators(source)[-1]} if how == "avoid" else {"opset": how}
        try:
            result = passwright.optimize(source, **choices)
        except passwright.UsageError:
            continue
        try:
            check_planted(source, result)
            count += 1
        except Exception as error:
            faults.append(f"{name}: {' '.join(str(error).split())[:100]}")
    assert not faults, "\n".join(faults)
    assert count > 200
