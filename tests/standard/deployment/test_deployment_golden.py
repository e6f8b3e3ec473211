from pathlib import Path

import pytest

from passwright.testing import golden_cases


@pytest.mark.parametrize("case", golden_cases(Path(__file__).parent / "golden"), ids=str)
def test_golden(case):
    case.check()
