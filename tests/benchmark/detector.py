"""DETR, a real object detector: exporting it, and counting the detections that a result keeps."""

import itertools

import numpy as np

NAME = "detr"
REPO = "facebook/detr-resnet-50"
SIZE = 384
SURE, FOUND, OVERLAP = 0.7, 0.5, 0.75  # scores in the original and in the result; IoU


def backbone_names():
    for old, new, index in [("conv", "convolution", 0), ("bn", "normalization", 1)]:
        yield rf"model\.{old}1\.", f"model.embedder.embedder.{new}."
        for stage, block in itertools.product(range(4), range(6)):
            theirs, ours = (
                rf"layer{stage + 1}\.{block}\.",
                f"encoder.stages.{stage}.layers.{block}.",
            )
            yield rf"{theirs}downsample\.{index}", f"{ours}shortcut.{new}"
            for layer in range(3):
                yield f"{theirs}{old}{layer + 1}", f"{ours}layer.{layer}.{new}"


def export(path):
    """As many detectors do, it joins boxes in pixels and scores below 1 in one output."""
    import torch
    import transformers

    # The checkpoint names its ResNet-50 as timm does, which would need torchvision.
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    model, loaded = transformers.DetrForObjectDetection.from_pretrained(
        REPO,
        config=transformers.DetrConfig(backbone_config=backbone, num_labels=91),
        key_mapping=dict(backbone_names()),
        output_loading_info=True,
    )
    assert not loaded["missing_keys"], loaded["missing_keys"]

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, pixel_values):
            found = self.model(pixel_values)
            return torch.cat([found.pred_boxes * SIZE, found.logits.softmax(-1)[..., :-1]], -1)

    example = (torch.zeros(1, 3, SIZE, SIZE),)
    names = {"input_names": ["pixel_values"], "output_names": ["detections"]}
    torch.onnx.export(
        Detector().eval(), example, str(path), opset_version=17, dynamo=False, **names
    )


def overlaps(box, others):
    """The intersection over the union, for boxes given by their centres and sizes."""
    low = np.maximum(box[:2] - box[2:] / 2, others[:, :2] - others[:, 2:] / 2)
    high = np.minimum(box[:2] + box[2:] / 2, others[:, :2] + others[:, 2:] / 2)
    shared = (high - low).clip(0).prod(1)
    return shared / (box[2:].prod() + others[:, 2:].prod(1) - shared)


def figures(expected, actual):
    """From the outputs on each image. The error is that of the boxes or the scores, if larger."""
    kept = []
    for [old], [new] in zip(expected, actual):
        for row in old[old[:, 4:].max(1) >= SURE]:
            alike = new[new[:, 4 + row[4:].argmax()] >= FOUND]
            kept.append((overlaps(row[:4], alike[:, :4]) >= OVERLAP).any())
    old, new = (np.split(np.array(each), [4], axis=-1) for each in (expected, actual))
    error = max(np.linalg.norm(b - a) / np.linalg.norm(a) for a, b in zip(old, new))
    return {
        "error": round(float(error), 4),
        "detections": len(kept),
        "kept": round(np.mean(kept), 4),
    }
