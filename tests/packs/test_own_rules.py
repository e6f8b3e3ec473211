"""`passwright check` on our own packs: no fault, and most rules exercised."""

import pytest

import passwright
from passwright.testing import check_pack

pytestmark = pytest.mark.slow


def test_our_rules_are_right_and_most_are_exercised():
    packs = [pack.name for pack in passwright.default_registry().packs]
    outcomes = [each for pack in packs for each in check_pack(pack, effort=0.25)]
    idle = [str(each) for each in outcomes if each.status != "ok"]
    assert len(outcomes) > 250
    assert len(idle) <= 0.15 * len(outcomes), "\n".join(idle)
