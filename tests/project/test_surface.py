import re

import pytest

from support import ROOT
from tools.public_surface import PINNED, broken_promises, surface


def test_the_public_surface_is_the_one_that_we_promised():
    assert surface() == PINNED.read_text().splitlines()


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        ("f(a, b=..., c=..., *, d=..., e=...)", True),
        ("f(a, c=..., b=..., *, d=...)", False),
        ("f(a, b=..., *, d=..., e)", False),
        ("f(a, b=...)", False),
        ("g(a, b=..., *, d=...)", False),
    ],
)
def test_a_signature_may_only_grow(now, is_kept):
    assert (not broken_promises(["f(a, b=..., *, d=...)"], [now])) == is_kept


def test_every_public_name_is_in_the_manual():
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`]*`", pages, re.DOTALL))
    words = set(re.findall(r"\w+", code)) | set(re.findall(r"-[\w-]+|\w+-\w+", code))
    lines = [line for line in surface() if not line.startswith("handed out")]
    names = {re.split(r"[ .]", re.sub(r"( \d+)?\(.*", "", line))[-1] for line in lines}
    assert sorted(name for name in names - words if not name.startswith("__")) == []
