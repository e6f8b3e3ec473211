import onnx_ir as ir
import pytest

import passwright
from legalizing import RUNTIME_DECOMPOSITIONS, WIDE_WINDOWS
from passwright._passes.node_passes import rules_of
from passwright.testing import golden_cases
from passwright_qnn import replacements as qnn
from passwright_webgpu import replacements as webgpu
from support import ROOT

FOLDERS = sorted([*ROOT.glob("tests/**/golden"), *ROOT.glob("plugins/*/tests/golden")])
CASES = [case for folder in FOLDERS for case in golden_cases(folder)]
# Only a target's conditions call for these, so they fire in the tests of standard/legalize/.
NEED_CONDITIONS = {
    ("legalize", name)
    for name in (
        *("convolution_1d", "pool_1d", "explicit_broadcast", "fewer_axes", "between_reshapes"),
        *WIDE_WINDOWS,
    )
}
NEED_CONDITIONS.add(("fuse_pad_into_pool", "counted"))  # in standard/test_portability.py
# These serve the runtimes' targets, and fire in the tests of runtimes/.
FOR_RUNTIMES = {("legalize", rule.name) for rule in RUNTIME_DECOMPOSITIONS}
# These replace what a real provider gets wrong, and fire in the tests of qnn/ and webgpu/.
FOR_PROVIDERS = {
    ("webgpu.halve_attention", "between_casts"),
    ("qnn.group_lookups", "lookup_in_a_group"),
    *(("legalize", rule.name) for rule in (*qnn.DECOMPOSITIONS, *webgpu.DECOMPOSITIONS)),
}


def all_rules():
    registry = passwright.default_registry()
    passes = map(registry.get, registry)
    own = [
        (p.name, rule) for p in passes if isinstance(p, passwright.RulePass) for rule in rules_of(p)
    ]
    return [
        *own,
        *(("legalize", rule) for pack in registry.packs for rule in pack.decompositions()),
    ]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_golden(case):
    case.check()


def test_every_rule_of_every_pack_fires_in_some_case():
    unseen = {(name, rule.name) for name, rule in all_rules()}
    assert len(unseen) > 140
    for case in CASES:
        model = ir.from_onnx_text(case.text.partition("# expect:")[0])
        report = case._pipeline({}).run(model)
        unseen -= {
            (p["name"], r["name"]) for p in report.passes for r in p["rules"] if r["changes"]
        }
    assert not unseen - NEED_CONDITIONS - FOR_RUNTIMES - FOR_PROVIDERS


def test_every_rule_says_what_it_does():
    assert [rule.name for _, rule in all_rules() if "→" not in rule.__doc__] == []
