"""The standard pack: portable passes, and the default pipeline."""

from types import ModuleType

import passwright
from passwright_standard import (
    activations,
    annotations,
    arithmetic,
    branches,
    broadcasting,
    cleanup,
    deployment,
    duplicates,
    folding,
    functions,
    intermediates,
    matmul,
    noops,
    normalization,
    padding,
    reshapes,
    residuals,
    scales,
    sequences,
    sizes,
    slicing,
    transposes,
    weights,
)

PASSWRIGHT_API = 1


def _passes_in(*themes: ModuleType) -> list[type[passwright.Pass]]:
    """The public pass classes that these modules define."""
    return [
        each
        for theme in themes
        for name, each in vars(theme).items()
        if isinstance(each, type) and each.__module__ == theme.__name__
        if issubclass(each, passwright.Pass) and not name.startswith("_")
    ]


_PORTABLE = _passes_in(
    activations, annotations, arithmetic, branches, broadcasting, cleanup, duplicates, folding,
    functions, matmul, noops, normalization, padding, reshapes, residuals, scales, sequences, sizes,
    slicing, transposes, weights,
)  # fmt: skip
_ON_REQUEST = [activations.FuseSwish, matmul.FuseQkv, noops.EliminateNopMonotoneArgmax]


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    names = {each: registry.add(each).name for each in _PORTABLE}
    deployment.register(registry)
    intermediates.register(registry)
    usual = [name for each, name in names.items() if each not in _ON_REQUEST]
    registry.add_target(
        passwright.Target(
            "default",
            "Every portable pass that pays",
            add=[*usual, "restore_intermediates", "suggest_freezing"],
            settings={"inline_functions.may_grow": False},
        )
    )
    registry.add_target(
        passwright.Target(
            "opset",
            "What --opset turns on: the conversion, and the fusions that a newer opset allows",
            add=["convert_opset", *intermediates.OPSET_PASSES],
        )
    )


@passwright.hookimpl
def passwright_operators() -> list[passwright.Operator]:
    return intermediates.OPERATORS
