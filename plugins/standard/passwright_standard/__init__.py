"""The standard pack: portable passes, and the default pipeline."""

from types import ModuleType

import passwright
from passwright_standard import deployment, transformers
from passwright_standard.cleanup import (
    common_subexpressions,
    control_flow,
    dead_code,
    inlining,
    noops,
    sequences,
    stored_shapes,
)
from passwright_standard.folding import arithmetic, constants, layer_weights, scales, shape_ops
from passwright_standard.fusion import activations, matmul, normalization
from passwright_standard.layout import broadcasting, padding, reshapes, slicing, transposes
from passwright_standard.tuning import residuals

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
    activations, stored_shapes, arithmetic, control_flow, broadcasting, dead_code, common_subexpressions, constants,
    inlining, matmul, noops, normalization, padding, reshapes, residuals, scales, sequences, shape_ops,
    slicing, transposes, layer_weights,
)  # fmt: skip
_ON_REQUEST = [activations.FuseSwish, matmul.FuseQkv, noops.EliminateNopMonotoneArgmax]


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    names = {each: registry.add(each).name for each in _PORTABLE}
    deployment.register(registry)
    transformers.register(registry)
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
            add=["convert_opset", *transformers.OPSET_PASSES],
        )
    )


@passwright.hookimpl
def passwright_operators() -> list[passwright.Operator]:
    return transformers.OPERATORS
