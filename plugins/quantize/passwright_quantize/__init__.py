"""Quantization within an error budget: `passwright optimize IN -o OUT --target int8 ...`."""

import passwright
from passwright_quantize import operators, passes

PASSWRIGHT_API = 1
PASSWRIGHT_NEEDS = ["ort"]

_FLAGS = {
    "--max-error": "quantize.settings.max_error",
    "--max-kl": "quantize.settings.max_kl",
    "--keep-float": "quantize.settings.keep_float",
    "--qdq": "quantize.settings.qdq",
    "--plan": "quantize.settings.plan",
}


@passwright.hookimpl
def passwright_register_passes(registry: passwright.PassRegistry) -> None:
    own = [registry.add(each).name for each in (passes.Settings, passes.QuantizeLayers)]
    for bits, doc in [
        (8, "the fastest 8-bit model within --max-error, measured on --samples"),
        (4, "block-wise 4-bit weights within --max-error, for decoding one token at a time"),
    ]:
        settings = {"quantize.settings.bits": bits}
        registry.add_target(
            passwright.Target(f"int{bits}", doc, own, (), settings, includes=["ort"], flags=_FLAGS)
        )


@passwright.hookimpl
def passwright_operators() -> list[passwright.Operator]:
    return operators.OPERATORS
