"""Write realistic inputs: samples.py SAMPLES [NAME...] makes SAMPLES/NAME/{calibration,test}/NN.npz.

It needs pillow, and scikit-image and scikit-learn for their photos. The two parts share no photo
and no text. The detector is not in the corpus, so it is exported beside its samples.
"""

import importlib.util
import sys
from pathlib import Path
from pydoc_data.topics import topics

import detector
import numpy as np
from PIL import Image, ImageDraw, ImageFont

COUNT = 16
SPLITS = ("calibration", "test")
PHOTOS = [  # Even places calibrate, odd places test.
    "skimage/data/astronaut.png",
    "skimage/data/chelsea.png",
    "skimage/data/coffee.png",
    "skimage/data/motorcycle_left.png",
    "sklearn/datasets/images/china.jpg",
    "sklearn/datasets/images/flower.jpg",
    "skimage/data/coins.png",
    "skimage/data/rocket.jpg",
    "skimage/data/ihc.png",
    "skimage/data/camera.png",
    "skimage/data/brick.png",
    "skimage/data/grass.png",
]
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
HALVES = ([0.5] * 3, [0.5] * 3)


def planes(image, statistics):
    mean, deviation = np.array(statistics, np.float32)
    return (
        ((np.asarray(image, np.float32) / 255 - mean) / deviation).transpose(2, 0, 1)[None].copy()
    )


def crop(split, index, rng, size):
    """A random square of 60 to 100% of a photo's shorter side."""
    names = PHOTOS[split::2]
    package, member = names[index % len(names)].split("/", 1)
    image = Image.open(Path(importlib.util.find_spec(package).origin).parent / member).convert(
        "RGB"
    )
    side = int(min(image.size) * rng.uniform(0.6, 1))
    left, top = (int(rng.integers(0, extent - side + 1)) for extent in image.size)
    return image.resize((size, size), Image.BICUBIC, (left, top, left + side, top + side))


def passage(split, rng, length):
    """`length` consecutive words of prose from Python's own help topics."""
    lines = [line for name in sorted(topics)[split::2] for line in topics[name].splitlines()]
    other = {line for name in sorted(topics)[1 - split :: 2] for line in topics[name].splitlines()}
    prose = [line for line in lines if line not in other and sum(map(str.isalpha, line)) > 40]
    words = " ".join(prose).encode("ascii", "ignore").decode().split()
    start = int(rng.integers(0, len(words) - length))
    return " ".join(words[start : start + length])


def photos(statistics, size=224):
    return lambda split, index, rng: {
        "pixel_values": planes(crop(split, index, rng, size), statistics)
    }


def text(repo, *, token_types=False):
    """One row of 128 tokens for even feeds; two rows of up to 48, one padded, for odd ones."""

    def make(split, index, rng):
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
        tokenizer.enable_padding()
        tokenizer.enable_truncation(48 if index % 2 else 128)
        lengths = (60, int(rng.integers(8, 25))) if index % 2 else (160,)
        rows = tokenizer.encode_batch([passage(split, rng, length) for length in lengths])
        feed = {
            "input_ids": np.array([row.ids for row in rows], np.int64),
            "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        }
        return feed | ({"token_type_ids": np.zeros_like(feed["input_ids"])} if token_types else {})

    return make


def printed(split, rng, width, height, rows):
    """Lines of text, given as (top, font size), in dark ink on light, slightly noisy paper."""
    image = Image.new("RGB", (width, height), tuple(map(int, rng.integers(190, 256, 3))))
    for top, size in rows:
        font, words = ImageFont.load_default(size), passage(split, rng, 12)
        while font.getlength(words) > width - 16:
            words = words[:-1]
        ImageDraw.Draw(image).text((8, top), words, tuple(map(int, rng.integers(0, 90, 3))), font)
    return planes(np.clip(np.asarray(image) + rng.normal(0, 4, (height, width, 3)), 0, 255), HALVES)


def line(split, index, rng):
    return {"x": printed(split, rng, 320, 48, [(4, int(rng.integers(24, 35)))])}


MODELS = {
    "minilm": text("sentence-transformers/all-MiniLM-L6-v2", token_types=True),
    "gpt2-script": text("distilbert/distilgpt2"),
    "resnet50-script": photos(IMAGENET),
    "vit-dynamo": photos(HALVES),
    "ppocr-rec": line,
}


def write(home, make):
    for split, label in enumerate(SPLITS):
        (home / label).mkdir(parents=True, exist_ok=True)
        for index in range(COUNT):
            feed = make(split, index, np.random.default_rng([split, index]))
            np.savez(home / label / f"{index:02}.npz", **feed)


def write_detector(home):
    write(home, photos(IMAGENET, detector.SIZE))
    if not (home / "model.onnx").exists():
        detector.export(home / "model.onnx")


if __name__ == "__main__":
    for name in sys.argv[2:] or [*MODELS, detector.NAME]:
        if name == detector.NAME:
            write_detector(Path(sys.argv[1]) / name)
        else:
            write(Path(sys.argv[1]) / name, MODELS[name])
        print(f"{name}: written", flush=True)
