"""Models for ONNX Runtime on WebGPU: `passwright optimize IN -o OUT --target webgpu --verify`."""

import passwright
from passwright_webgpu import faults, kernels, replacements
from passwright_webgpu.biases import SeparateBiases
from passwright_webgpu.half_attention import HalveAttention
from passwright_webgpu.runtime import WebGpu

PASSWRIGHT_API = 1
PASSWRIGHT_NEEDS = ["ort"]

TARGET = passwright.Target(
    "webgpu",
    "What ONNX Runtime runs on a GPU through WebGPU, natively and in browsers",
    includes=["ort"],
    add=["ort.fuse_skip_layer_normalization", "webgpu.separate_biases", "webgpu.halve_attention"],
    # They write Sum and FusedMatMul, which have no kernel, and GroupQueryAttention, which is wrong.
    skip=[
        "sum_residuals",
        "ort.fuse_matmul",
        "ort.fuse_cached_attention",
        "ort.update_cache_in_place",
    ],
    settings={
        "check_legality.strict": False,  # a node without a kernel runs on the CPU
        "quantize.settings.all_blocks": False,
    },
    runtime="webgpu",
    avoids=kernels.AVOIDS,
    conditions=kernels.CONDITIONS,
    faults=faults.FAULTS,
    portability={},
)


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    registry.add(SeparateBiases)
    registry.add(HalveAttention)


@passwright.hookimpl
def passwright_targets() -> list[passwright.Target]:
    return [TARGET]


@passwright.hookimpl
def passwright_decompositions() -> list[passwright.Rule]:
    return replacements.DECOMPOSITIONS


@passwright.hookimpl
def passwright_runtimes() -> list[passwright.Runtime]:
    return [WebGpu()]
