"""ResNet-50 in Q/DQ form, as onnxruntime's static quantizer makes it."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from onnxruntime import quantization


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, files):
        self.feeds = (dict(np.load(file)) for file in files)

    def get_next(self):
        return next(self.feeds, None)


def quantized_resnet(corpus) -> Path:
    """The folder `extra/resnet50-qdq` beside the corpus, which is made if it is missing."""
    source = Path(corpus) / "resnet50-script"
    folder = Path(corpus).resolve().parent / "extra" / "resnet50-qdq"
    if (folder / "model.onnx").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    feeds = sorted(source.glob("feed-*.npz"))
    for file in [*feeds, source / "tolerance"]:
        shutil.copy(file, folder)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        prepared, quantized = Path(scratch, "prepared.onnx"), Path(scratch, "quantized.onnx")
        quantization.quant_pre_process(source / "model.onnx", prepared, skip_symbolic_shape=True)
        quantization.quantize_static(prepared, quantized, Feeds(feeds[:1]), per_channel=True)
        quantized.rename(folder / "model.onnx")  # last, so that an interrupted run starts again
    return folder
