"""The standard pack's patterns are parsed on first use, against whichever onnx is installed."""

import passwright
from passwright._check.subjects import subjects_of
from passwright._plugins.registry import catalog_of


def test_every_pattern_of_every_pack_parses():
    catalog = catalog_of(passwright.default_registry())
    assert {pack.status for pack in catalog.packs} == {"loaded"}
    assert sum(len(list(subjects_of(pack, catalog, {}))) for pack in catalog.packs) > 250
