from pathlib import Path

import pytest

from passwright.testing import golden_cases

CASES = golden_cases(Path(__file__).parent / "golden")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_golden(case):
    case.check()
