"""`passwright check` finds wrong rules, and leaves right ones in peace."""

import json
import textwrap

import onnx_ir as ir
import pytest

import passwright
from passwright.testing import check_pack, golden_cases

HEADER = "import numpy as np\nfrom passwright import *\n"

WRONG = {
    "a sign": """
        @rule("Relu(Mul(x, c))")
        def wrong(op, x, c: Const):
            return op.Mul(op.Relu(x), c)
    """,
    "integers": """
        @rule("Mul(Div(x, c), c)")
        def wrong(op, x, c: Const):
            need(c.ndim == 0 and not c.is_all(0), "the factor is no number")
            return x
    """,
    "the order of permutations": """
        @rule("Transpose(Transpose(x, perm=p), perm=q)")
        def wrong(op, x, p, q):
            need(p and q, "a perm is missing")
            return op.Transpose(x, perm=[q[axis] for axis in p])
    """,
    "a lost attribute": """
        @rule("Neg(Gemm(a, b, None, alpha=alpha, **others))")
        def wrong(op, a, b, alpha, others):
            return op.Gemm(a, b, alpha=-alpha)
    """,
    "padding": """
        @rule("MaxPool(Pad(x, pads), kernel_shape=window)")
        def wrong(op, x, pads: list[int], window):
            half = len(pads) // 2
            need(not any(pads[:2] + pads[half : half + 2]), "the channels are padded")
            spatial = pads[2:half] + pads[half + 2 :]
            need(all(0 <= pad < min(window) for pad in spatial), "the padding is too wide")
            return op.MaxPool(x, kernel_shape=window, pads=spatial)
    """,
    "ties": """
        @rule("Not(Less(a, b))")
        def wrong(op, a, b):
            return op.Greater(a, b)
    """,
    "overflow": """
        @rule("Sigmoid(x)")
        def wrong(op, x):
            return op.Div(op.Exp(x), op.Add(op.Exp(x), 1))
    """,
    "an error in the rule": """
        @rule("Mul(x, c)")
        def wrong(op, x, c: Const):
            need(float(c.numpy()) == 1, "the factor is not 1")
            return x
    """,
}
RIGHT = """
    @rule("Neg(Sub(a, b))")
    def swapped(op, a, b):
        need(dtype(a).kind in "fi", "the operands have no sign")
        return op.Sub(b, a)

    @rule("Mul(MatMul(x, w), c)", rounds=True)
    def scaled(op, x, w: Const, c: Const):
        need(w.dtype.kind == "f" and c.ndim == 0, "the factor is no float")
        return op.MatMul(x, op.Mul(w, c))

    @rule("Sin(x)")
    def shy(op, x):
        need(x.name == "never", "it has another name")
        return op.Sin(x)
"""


@pytest.fixture
def pack(tmp_path):
    def written(source):
        (path := tmp_path / "mine.py").write_text(HEADER + textwrap.dedent(source))
        return path

    return written


@pytest.mark.slow
@pytest.mark.parametrize("kind", WRONG)
def test_a_wrong_rule_gives_a_golden_case_that_fails(kind, pack, cli, tmp_path):
    path = pack(WRONG[kind])
    status, out, _ = cli("check", path, "--json")
    [outcome] = json.loads(out)
    assert (status, outcome["status"]) == (1, "fault")
    (tmp_path / "found.onnxtxt").write_text(outcome["case"])
    [case] = golden_cases(tmp_path)
    registry = passwright.default_registry().copy()
    registry.add_pack(path)
    with pytest.raises((AssertionError, ir.passes.PassError), match=r"wrong|differs"):
        case.check(registry=registry)


def test_right_rules_pass_and_one_that_never_fires_is_named(pack):
    outcomes = {each.name: each for each in check_pack(pack(RIGHT), effort=0.3)}
    assert [each.status for each in outcomes.values()] == ["ok", "ok", "not exercised"]
    assert outcomes["mine.shy"].detail == "it has another name"


def test_the_same_seed_gives_the_same_text(pack, cli):
    path = pack(WRONG["a sign"])
    assert cli("check", path) == cli("check", path)


def test_rules_that_undo_each_other_are_a_fault(pack):
    path = pack("""
        @rule("Neg(x)")
        def to_product(op, x):
            return op.Mul(x, -1)

        @rule("Mul(x, -1)")
        def to_negation(op, x):
            return op.Neg(x)
    """)
    with pytest.raises(AssertionError, match=r"undo each other.*to_product"):
        check_pack(path, effort=0.2)


def test_a_kernel_with_a_wrong_body_is_a_fault(pack):
    path = pack("""
        @operator("com.acme")
        def Leaky(op: Builder, x: Value) -> Value:
            return op.LeakyRelu(x)

        @rule("LeakyRelu(x, alpha=_)")
        def fuse(op, x):
            return op.call(Leaky, x)
    """)
    with pytest.raises(AssertionError, match="alpha"):
        check_pack(path)


def test_a_required_attribute_must_be_set(pack):
    path = pack("""
        class Bounded(RulePass, name="mine.bounded"):
            most: int

            @rule("Neg(Neg(x))")
            def twice(self, op, x):
                need(rank(x) <= self.most, "it has too many axes")
                return op.Identity(x)
    """)
    [outcome] = check_pack(path)
    assert (outcome.status, "most" in outcome.detail) == ("not exercised", True)
    [outcome] = check_pack(path, settings={"mine.bounded.most": 2}, effort=0.2)
    assert outcome.status == "ok"


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [("1 +", 1, "SyntaxError"), ("@rule('Rleu(x)')\ndef r(op, x): ...", 1, "Relu")],
)
def test_a_broken_pack_is_a_fault(source, status, said, pack, cli):
    found, out, _ = cli("check", pack(source))
    assert (found, said in out) == (status, True)


@pytest.mark.parametrize("name", ["missing.py", "standrad"])
def test_a_pack_that_is_not_there_is_bad_usage(name, cli):
    assert cli("check", name)[0] == 2
