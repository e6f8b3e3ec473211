"""The standard Attention, whose mask changed its meaning."""

import re
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from passwright import Builder, dtype, need, rank, shape
from passwright_standard._common.sizes import size_of
from passwright_standard.opset.source import Conversion, SourceNode

NO_MASKED_ROWS = "no row of an Attention's scores is masked entirely"


def short_mask(op: Builder, old: SourceNode) -> Any:
    """Opset 23 broadcasts a mask that is shorter than the keys, and later ones pad it."""
    q, k, v, mask, past = (old.input(index) for index in range(5))
    if mask is None:
        return None
    keys = [k] if past is None else [k, past]
    if rank(mask) and shape(mask)[-1] == sum(shape(each)[-2] for each in keys):
        return None
    length = (
        size_of(op, k, -2) if past is None else op.Add(size_of(op, k, -2), size_of(op, past, -2))
    )
    if old.opset < 24 or not rank(mask):
        mask = op.Expand(mask, length)
    else:
        missing = op.Sub(length, size_of(op, mask, -1))
        pads = op.Concat([0] * (2 * rank(mask) - 1), missing, axis=0)
        hidden = False if dtype(mask) == np.bool_ else -np.inf
        mask = op.Pad(mask, pads, op.constant(hidden, dtype(mask)))
    return old.rebuild(op, q, k, v, mask, *old.inputs[4:])


def need_correct_body(node: ir.Node) -> None:
    """Refuse a node for which the installed onnx has a body that a later release corrected."""
    release = tuple(int(number) for number in re.findall(r"\d+", onnx.__version__)[:3])
    # 1.19.0 pairs shared keys with the wrong heads, and leaves the cache out of `is_causal`.
    need(release >= (1, 19, 1), "decomposing Attention needs onnx 1.19.1")
    # Before 1.23, `is_causal` ignores the keys' lengths, and the cap may come after the mask.
    has_lengths = len(node.inputs) > 6 and node.inputs[6] is not None
    if has_lengths or node.attributes.get_float("softcap"):
        need(release >= (1, 23), "decomposing this Attention needs onnx 1.23")


CONVERSIONS = {"Attention": Conversion(short_mask, [24])}
