import pytest

import passwright
from passwright._plugins.registry import catalog_of


@pytest.fixture
def registry(monkeypatch):
    """The default registry, for as long as the test adds to it."""
    shared = passwright.default_registry()
    for table in ("passes", "targets", "runtimes"):
        monkeypatch.setattr(catalog_of(shared), table, dict(getattr(catalog_of(shared), table)))
    return shared
