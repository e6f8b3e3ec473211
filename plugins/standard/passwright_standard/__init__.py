"""The standard pack's hooks. `pipeline` lists its passes, in order."""

from collections.abc import Sequence

import passwright
from passwright_standard import pipeline
from passwright_standard.onnxoptimizer_names import ONNXOPTIMIZER
from passwright_standard.other_packs import INSTALL_HINTS
from passwright_standard.transformers.operators import OPERATORS

PASSWRIGHT_API = 1


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    names = {each: registry.add(each).name for each in pipeline.PASSES}
    for target in pipeline.targets(names):
        registry.add_target(target)
    for name, message in (ONNXOPTIMIZER | INSTALL_HINTS).items():
        registry.add_hint(name, message)


@passwright.hookimpl
def passwright_operators() -> list[passwright.Operator]:
    return OPERATORS


@passwright.hookimpl
def passwright_decompositions() -> Sequence[passwright.Rule]:
    from passwright_standard.legalize.table import DECOMPOSITIONS  # only a run that lowers asks

    return DECOMPOSITIONS
