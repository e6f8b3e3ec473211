"""A vendor's pack for an NPU. The hardware is imaginary."""

import passwright
from passwright_npu_example.fallback import (
    STANDARD,
    UNSUPPORTED,
    FindUnsupported,
    is_float,
    report_fallback,
)
from passwright_npu_example.fusion import FuseConvActivation
from passwright_npu_example.nhwc import NPU_NHWC
from passwright_npu_example.operators import ConvActivation

PASSWRIGHT_API = 1


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    registry.add(FuseConvActivation)
    registry.add(FindUnsupported)
    registry.add(
        report_fallback, stage="finish", kind="immutable", after=["npu.find_unsupported"]
    ).require_graph_attr(UNSUPPORTED, dict[str, list[str]], "Nodes for the CPU, by operator")


@passwright.hookimpl
def passwright_operators() -> list[passwright.Operator]:
    return [ConvActivation]


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [
        passwright.Target(
            "npu",
            "An imaginary NPU with 512 KiB of on-chip memory",
            add=["npu.fuse_conv_activation", "npu.find_unsupported", "npu.report_fallback"],
            settings={"npu.fuse_conv_activation.sram_kb": 512},
            runs=[ConvActivation, *STANDARD],
            tensors=is_float,
            partitions=False,
        ),
        NPU_NHWC,
    ]
