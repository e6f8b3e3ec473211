"""onnxruntime's own quantizers on a folder: generation_rivals.py METHOD SOURCE RESULT"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from generation_decoders import HEAD_SIZE, HEADS, PAST, prose
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.quantization import quantize_dynamic

TEXTS, LENGTH = 4, 128  # GPTQ runs the whole model on each text for each of its products


def calibration(source, model):
    tokens = np.reshape(prose(source, "types")[: TEXTS * LENGTH], (TEXTS, 1, LENGTH))
    empty = np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32)
    cache = {value.name: empty for value in model.graph.input if value.name.startswith(PAST)}
    return [{"input_ids": row, "attention_mask": np.ones_like(row), **cache} for row in tokens]


def four_bits(method, source, result):
    model = onnx.load(source / "model.onnx")
    if method == "gptq":
        config = nbits.GPTQWeightOnlyQuantConfig(calibration(source, model), block_size=32)
    else:
        config = nbits.KQuantWeightOnlyQuantConfig()
    tool = nbits.MatMulNBitsQuantizer(model, block_size=32, accuracy_level=4, algo_config=config)
    tool.process()
    onnx.save(tool.model.model, result / "model.onnx")


def main(method, source, result):
    shutil.copytree(source, result, ignore=shutil.ignore_patterns("*.onnx*"), dirs_exist_ok=True)
    if method != "dynamic":
        four_bits(method, source, result)
        return
    for name in "encoder_model.onnx", "decoder_model_merged.onnx":
        options = {"per_channel": True, "extra_options": {"EnableSubgraph": True}}
        quantize_dynamic(source / name, result / name, ["MatMul", "Gather"], **options)


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
