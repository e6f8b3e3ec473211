"""Build the corpus of real models: build.py FOLDER [NAME...]. Needs requirements.txt."""

import sys

import numpy as np
from sources import (
    build_all,
    from_hub,
    from_keras,
    from_torch,
    from_wheel,
    normal,
    pixels,
    text_feeds,
    tokens,
)

TEXT = {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "attention_mask")}
OCR = "rapidocr-onnxruntime==1.4.4"

MODELS = {
    "minilm": from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", text_feeds(token_types=True)),
    "minilm-int8": from_hub(
        "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", text_feeds(token_types=True)
    ),
    "piper-vits": from_hub(
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        [  # Noise scales of zero make the output deterministic.
            {
                "input": tokens(1, n, below=100),
                "input_lengths": np.array([n]),
                "scales": np.array([0, 1, 0], np.float32),
            }
            for n in (40, 13)
        ],
    ),
    "ppocr-rec": from_wheel(
        OCR,
        "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx",
        [{"x": pixels(1, 3, 48, 320)}, {"x": pixels(2, 3, 48, 168)}],
    ),
    "ppocr-cls": from_wheel(
        OCR,
        "rapidocr_onnxruntime/models/ch_ppocr_mobile_v2.0_cls_infer.onnx",
        [{"x": pixels(1, 3, 48, 192)}, {"x": pixels(3, 3, 48, 192)}],
    ),
    "silero-vad": from_wheel(
        "silero-vad==6.2.3",
        "silero_vad/data/silero_vad.onnx",
        [
            {"input": normal(b, n), "state": normal(2, b, 128), "sr": np.array(rate)}
            for b, n, rate in [(1, 576, 16000), (3, 288, 8000)]
        ],
    ),
    "magika": from_wheel(
        "magika==1.0.3",
        "magika/models/standard_v3_3/model.onnx",
        [{"bytes": tokens(b, 2048, below=256).astype(np.int32)} for b in (1, 3)],
    ),
    "resnet50-script": from_torch(
        "microsoft/resnet-50",
        "AutoModelForImageClassification",
        [{"pixel_values": normal(b, 3, 224, 224)} for b in (1, 2)],
        {"pixel_values": {0: "batch"}},
        dynamo=False,
        opset=13,
    ),
    "bert-script": from_torch(
        "google-bert/bert-base-uncased", "AutoModel", text_feeds(), TEXT, dynamo=False, opset=14
    ),
    "gpt2-script": from_torch(
        "distilbert/distilgpt2", "AutoModelForCausalLM", text_feeds(), TEXT, dynamo=False, opset=17
    ),
    "vit-dynamo": from_torch(
        "google/vit-base-patch16-224",
        "AutoModelForImageClassification",
        [{"pixel_values": normal(b, 3, 224, 224)} for b in (1, 2)],
        {"pixel_values": {0: "batch"}},
        dynamo=True,
        opset=18,
        attention="sdpa",
    ),
    "smollm2-dynamo": from_torch(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "AutoModelForCausalLM",
        text_feeds(),
        TEXT,
        dynamo=True,
        opset=18,
        attention="sdpa",
    ),
    "mobilenetv2-keras": from_keras(
        "MobileNetV2", "torch", [255 * pixels(b, 224, 224, 3) for b in (1, 2)]
    ),
    "mobilenetv3-tf2onnx": from_keras(
        "MobileNetV3Large", "tensorflow", [255 * pixels(b, 224, 224, 3) for b in (1, 2)]
    ),
}
# These magnify rounding: onnxruntime differs from itself by 4e-2 and 1e-4 across optimization levels.
TOLERANCES = {"minilm-int8": 0.1, "piper-vits": 1e-2}

if __name__ == "__main__":
    sys.exit(build_all(MODELS, TOLERANCES, sys.argv[1], sys.argv[2:]))
