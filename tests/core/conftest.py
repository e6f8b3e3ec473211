import pytest

import passwright
from passwright._plugins.registry import catalog_of


@pytest.fixture
def registry(monkeypatch):
    """The default registry, for as long as the test adds to it."""
    shared = passwright.default_registry()
    for name, table in vars(catalog_of(shared.copy())).items():
        monkeypatch.setattr(catalog_of(shared), name, table)
    return shared
