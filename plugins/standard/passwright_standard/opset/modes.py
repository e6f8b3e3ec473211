"""Training modes, constants and control flow that changed. Each conversion works both ways."""

from typing import Any

from passwright import Builder, const, need, shape
from passwright_standard.opset.operands import numbers
from passwright_standard.opset.schemas import given
from passwright_standard.opset.source import Conversion, SourceNode


def dropout(op: Builder, old: SourceNode) -> Any:
    """Dropout's mask is boolean from opset 10, and it has a training mode from opset 12."""
    if old.input(2) is not None:
        need(
            numbers(op, old.inputs[2], "Dropout's mode") == [False],
            "Dropout has a training mode only from opset 12",
        )
    if not any(old.needed[1:]):
        return op.Dropout(old.inputs[0])
    # onnxruntime fills the mask only from opset 12.
    need((old.opset < 10) == (op.opset < 10), "Dropout's mask changes its type at opset 10")
    need((old.opset < 12) == (op.opset < 12), "Dropout's mask is defined only from opset 12")
    return None


def batch_normalization(op: Builder, old: SourceNode) -> None:
    """Only inference means the same in every opset."""
    is_training = old.attrs.get("training_mode") or len(given(old.node.outputs)) > 1
    need(not is_training, "BatchNormalization's results in training differ between opsets")


def constant(op: Builder, old: SourceNode) -> Any:
    """Before opset 12, a Constant holds only a tensor."""
    known = const(old.node.outputs[0])
    if known is None:
        return None
    has_new_form = op.opset < 12 and "value" not in old.node.attributes
    return op.constant(known.tensor) if has_new_form else None


def scan(op: Builder, old: SourceNode) -> None:
    """Scan lost its batch axis at opset 9, and takes negative axes from opset 11."""
    need(min(old.opset, op.opset) >= 9, "Scan has a batch axis only at opset 8")
    axes = [a for side in ("input", "output") for a in old.attrs[f"scan_{side}_axes"] or ()]
    need(min(axes, default=0) >= 0, "Scan takes negative axes only from opset 11")


def branch_shapes(op: Builder, old: SourceNode) -> None:
    """Before opset 11, both branches must give the same shapes."""
    if op.opset < 11:
        branches = (old.attrs[f"{side}_branch"].outputs for side in ("then", "else"))
        agree = all(shape(a) == shape(b) for a, b in zip(*branches))
        need(agree, "If's branches may differ in shape only from opset 11")


CONVERSIONS = {
    "BatchNormalization": Conversion(batch_normalization, [9, 14]),
    "Constant": Conversion(constant, [12]),
    "Dropout": Conversion(dropout, [10, 12]),
    "If": Conversion(branch_shapes, [11]),
    "Scan": Conversion(scan, [9, 11]),
}
