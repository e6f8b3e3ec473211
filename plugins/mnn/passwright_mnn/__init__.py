"""Models for MNN: `passwright optimize IN -o OUT --target mnn --verify`."""

import passwright
from passwright_mnn import faults, gelu, slow_forms
from passwright_mnn.runtime import Mnn

PASSWRIGHT_API = 1

TARGET = passwright.Target(
    "mnn",
    "What MNN runs correctly and fastest",
    runtime="mnn",
    add=["recognize_gelu", "mnn.replace_gelu", "mnn.multiply_squares"],
    # Opset 20 has Gelu. MNN's own fusion of a spelled-out one goes wrong after a Conv.
    opsets=(20, None),
    avoids=faults.AVOIDS,
    conditions=faults.CONDITIONS,
    portability={},
)


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    registry.add(gelu.ReplaceGelu)
    registry.add(slow_forms.MultiplySquares)


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [TARGET]


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [Mnn()]
