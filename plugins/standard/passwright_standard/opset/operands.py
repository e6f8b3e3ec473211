"""Inputs of a node, in the form that another opset wants."""

from typing import Any

import numpy as np

from passwright import Builder, Refusal, Value, const, dtype, fact, static_size
from passwright_standard.opset.source import SourceNode

NONEMPTY = "no dimension is empty"


def fixed(op: Builder, value: Value | None) -> Value | None:
    """A constant in place of integers that are computed, but always the same."""
    content = None if value is None or const(value) else fact(value).content
    if value is None or content is None or not all(isinstance(each, int) for each in content):
        return value
    return op.constant(np.array(content, dtype(value)).reshape(fact(value).shape))


def numbers(op: Builder, value: Value | None, what: str) -> list[Any]:
    if (found := const(fixed(op, value))) is None:
        raise Refusal(f"{what} must be constant to convert the node")
    return found.numpy().reshape(-1).tolist()


def is_absent(value: Value | None) -> bool:
    return value is None or fact(value).shape == (0,)


def retyped(op: Builder, old: SourceNode, setting: Value | None) -> Value | None:
    """A former attribute, which was single precision, in the type of the data."""
    if setting is None or old.opset >= 11:
        return setting
    return op.Cast(setting, to=dtype(old.inputs[0]))


def by_channel(op: Builder, weights: Value, x: Value, groups: int) -> Value:
    """The withdrawn version 18 of GroupNormalization has weights for each group of channels."""
    channels = static_size(x, 1)
    return op.Gather(weights, np.arange(channels, dtype=np.int64) // (channels // groups))


def spread(op: Builder, part: Value, whole: Value, places: list[int], count: int) -> Value:
    """The `count` elements of `whole`, with those of `part` in `places`."""
    picks = [count + places.index(i) if i in places else i for i in range(count)]
    return op.Gather(op.Concat(whole, part, axis=0), picks)
