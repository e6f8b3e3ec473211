"""Rules written for onnxscript's rewriter run as passes. Passwright does not depend on it."""

import pytest
from onnxscript.rewriter import pattern

import passwright
from packs.installing import Site
from passwright.testing import check_pass

MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
g (float[N] a, float[N] b) => (float[N] y)
{ minus = Neg(b)  copy = Identity(minus)  sum = Add(a, copy)  t = Abs(sum)  y = Abs(t) }
"""

SUBTRACT = pattern.RewriteRule(lambda op, a, b: op.Add(a, op.Neg(b)), lambda op, a, b: op.Sub(a, b))
ONE_ABS = pattern.RewriteRule(lambda op, x: op.Abs(op.Abs(x)), lambda op, x: op.Abs(x))


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (pattern.RewriteRuleSet([SUBTRACT, ONE_ABS]), ["Sub", "Abs"]),
        (SUBTRACT, ["Sub", "Abs", "Abs"]),
        ([SUBTRACT, ONE_ABS], ["Sub", "Abs"]),
    ],
    ids=["set", "rule", "list"],
)
def test_rules_are_registered_as_a_pass(rules, expected):
    registry = passwright.PassRegistry()
    registry.add(rules, name="acme.rules")
    pipeline = passwright.Pipeline(["eliminate_identity", registry.get("acme.rules")])
    assert [node.op_type for node in check_pass(pipeline, MODEL).graph] == expected


def test_a_wrong_rule_is_blamed_by_the_name_of_its_pass():
    registry = passwright.PassRegistry()
    wrong = pattern.RewriteRule(lambda op, x: op.Neg(x), lambda op, x: op.Relu(x))
    registry.add(pattern.RewriteRuleSet([wrong]), name="acme.wrong")
    with pytest.raises(AssertionError, match=r"(?s)different.*acme\.wrong"):
        check_pass(registry.get("acme.wrong"), MODEL)


def test_passwright_does_not_import_onnxscript(model):
    program = """
import sys, passwright, passwright.testing
passwright.optimize(passwright.load(sys.argv[1]), verify=True)
print("onnxscript" in sys.modules)
"""
    assert Site().python("-c", program, model).stdout == "False\n"
