"""A vendor's pack for an NPU. The hardware is imaginary."""

import passwright
from passwright_npu_example.fusion import FuseConvActivation
from passwright_npu_example.memory import WEIGHT_BYTES, MeasureWeights, report_memory
from passwright_npu_example.nhwc import NPU_NHWC
from passwright_npu_example.operators import ConvActivation

PASSWRIGHT_API = 1
STANDARD = "Add | Concat | Conv | GlobalAveragePool | HardSigmoid | MaxPool | Mul | Relu"


def is_float(x: passwright.Value) -> None:
    is_known = passwright.dtype(x).name in ("float32", "float16")
    passwright.need(is_known, "the device has only float32 and float16")


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    registry.add(FuseConvActivation)
    registry.add(MeasureWeights)
    report = registry.add(report_memory, stage="finish", kind="immutable")
    report.require_graph_attr(WEIGHT_BYTES, list[int], "The size of each fused layer's weights")
    for name in ("npu.find_unsupported", "npu.report_fallback"):
        registry.retire(name, "the target itself names the nodes that it cannot run")


@passwright.hookimpl
def passwright_operators() -> list[passwright.Operator]:
    return [ConvActivation]


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [
        passwright.Target(
            "npu",
            "An imaginary NPU with 512 KiB of on-chip memory",
            add=["npu.fuse_conv_activation", "npu.measure_weights", "npu.report_memory"],
            settings={"npu.fuse_conv_activation.sram_kb": 512},
            runs=[ConvActivation, STANDARD],
            tensors=is_float,
            partitions=False,
        ),
        NPU_NHWC,
    ]
