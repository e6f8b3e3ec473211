"""The chips, and the provider's options for each."""

from typing import Literal

import onnx_ir as ir

Chip = Literal["sm8550", "sm8650", "sm8750", "sm8850", "x-elite"]
DEFAULT: Chip = "sm8650"
CHIP_KEY = "qnn.chip"  # in a model's metadata

# Qualcomm's number for the chip, and the version of its NPU. Without both, compiling fails.
CHIPS: dict[str, tuple[int, int]] = {
    "sm8550": (43, 73),  # Snapdragon 8 Gen 2
    "sm8650": (57, 75),  # Snapdragon 8 Gen 3
    "sm8750": (69, 79),  # Snapdragon 8 Elite
    "sm8850": (87, 81),  # Snapdragon 8 Elite Gen 5
    "x-elite": (60, 73),  # Snapdragon X Elite
}


def chip_of(model: ir.Model) -> str:
    named = model.metadata_props.get(CHIP_KEY)
    return named if named in CHIPS else DEFAULT


def options_for(chip: str) -> dict[str, str]:
    number, version = CHIPS[chip]
    # By default the provider leaves the first and the last conversion to the CPU.
    return {
        "soc_model": str(number),
        "htp_arch": str(version),
        "offload_graph_io_quantization": "0",
    }
