from pathlib import Path

import onnx_ir as ir
import pytest

import passwright
import passwright_standard
from passwright.testing import golden_cases

FOLDERS = sorted(Path(__file__).parent.rglob("golden"))
CASES = [case for each in FOLDERS if "standard" in each.parts for case in golden_cases(each)]


@pytest.mark.parametrize("case", [case for each in FOLDERS for case in golden_cases(each)], ids=str)
def test_golden(case):
    case.check()


def test_every_portable_rule_fires_in_some_case():
    registry = passwright.default_registry()
    passes = [registry.get(each._options["name"]) for each in passwright_standard._PORTABLE]
    unseen = {
        (each.name, rule.name)
        for each in passes
        if isinstance(each, passwright.RulePass)
        for rule in each._rules()
    }
    for case in CASES:
        model = ir.from_onnx_text(case.text.partition("# expect:")[0])
        report = passwright.build_pipeline(passes=case._directive("run")[0]).run(model)
        unseen -= {
            (p["name"], r["name"]) for p in report.passes for r in p["rules"] if r["changes"]
        }
    assert not unseen
