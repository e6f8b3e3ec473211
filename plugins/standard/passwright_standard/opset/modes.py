"""Training modes, constants and control flow that changed. Each conversion works both ways."""

from typing import Any

from passwright import Builder, const, need, shape
from passwright_standard.opset.history import Old, converts, given
from passwright_standard.opset.operands import numbers


@converts("Dropout", 10, 12)
def dropout(op: Builder, old: Old) -> Any:
    if old.input(2) is not None:
        need(numbers(op, old.inputs[2], "its mode") == [False], "it cannot train there")
    if not any(old.needed[1:]):
        return op.Dropout(old.inputs[0])
    # onnxruntime fills the mask only from opset 12.
    need(max(old.opset, op.opset) < 10 or min(old.opset, op.opset) >= 10, "its mask changes type")
    need((old.opset < 12) == (op.opset < 12), "its mask is read, and is defined only from opset 12")
    return None


@converts("BatchNormalization", 9, 14)
def batch_normalization(op: Builder, old: Old) -> None:
    is_training = old.settings.get("training_mode") or len(given(old.node.outputs)) > 1
    need(not is_training, "its results in training differ between versions")


@converts("MeanVarianceNormalization", 13, 29)
def stated_axes(op: Builder, old: Old) -> Any:
    """From version 13 to 28, ONNX's checker fails on the default."""
    is_stated = "axes" in old.node.attributes
    return None if is_stated else old.again(op, *old.inputs, axes=old.settings["axes"])


@converts("Constant", 12)
def constant(op: Builder, old: Old) -> Any:
    known = const(old.node.outputs[0])
    is_new = op.opset < 12 and "value" not in old.node.attributes
    return op.constant(known.tensor) if known and is_new else None


@converts("Scan", 9, 11)
def scan(op: Builder, old: Old) -> None:
    need(min(old.opset, op.opset) >= 9, "version 8 scans batches, and later ones do not")
    axes = [a for side in ("input", "output") for a in old.settings[f"scan_{side}_axes"] or ()]
    need(min(axes, default=0) >= 0, "negative axes need opset 11")


@converts("If", 11)
def branch_shapes(op: Builder, old: Old) -> None:
    if op.opset < 11:
        branches = (old.settings[f"{side}_branch"].outputs for side in ("then", "else"))
        need(all(shape(a) == shape(b) for a, b in zip(*branches)), "its branches differ in shape")
