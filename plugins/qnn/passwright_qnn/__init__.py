"""Models for Qualcomm's NPU: `passwright optimize IN -o OUT --target qnn --pin N=1 --verify`."""

import passwright
from passwright_qnn import faults, operators, replacements
from passwright_qnn.compiling import compile_context
from passwright_qnn.runtime import Qnn
from passwright_qnn.settings import Settings
from passwright_qnn.shared_codes import UnshareCodes

PASSWRIGHT_API = 1

TARGET = passwright.Target(
    "qnn",
    "What Qualcomm's NPU runs, through ONNX Runtime's QNN provider",
    add=["qnn.settings", "qnn.group_lookups", "qnn.unshare_codes", "fuse_rms_normalization"],
    # The provider takes every node that it can, whether or not it is in a partition.
    settings={"partition.min_intensity": 0},
    flags={"--chip": "qnn.settings.chip", "--ep-context": "qnn.settings.context"},
    runtime="qnn",
    opsets=(21, None),  # the first with 16-bit Q/DQ; it also has Gelu and LayerNormalization
    dtypes=["float16"],
    quantized=["uint8", "uint16"],
    runs=operators.RUNS,
    tensors=operators.fits,
    conditions=operators.CONDITIONS,
    faults=faults.FAULTS,
    portability={},
    partitions=False,
    compile=compile_context,
)


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    registry.add(Settings)
    registry.add(UnshareCodes)
    registry.add(replacements.lookup_in_a_group, name="qnn.group_lookups", stage="lower")


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [TARGET]


@passwright.hookimpl
def passwright_decompositions() -> list[passwright.Rule]:
    return replacements.DECOMPOSITIONS


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [Qnn()]
