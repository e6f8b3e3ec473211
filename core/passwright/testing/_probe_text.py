"""Writing the probe's small models in ONNX text."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

Cases = Iterator[tuple[str, str]]


def graph(inputs: str, output: str, node: str, *constants: str) -> str:
    """`node` is one call, or else statements of which the last gives `y`."""
    stored = f"<{', '.join(constants)}>" if constants else ""
    body = node if re.match(r"[\w, ]+ = ", node) else f"y = {node}"
    return f"g ({inputs}) => ({output} y) {stored} {{ {body} }}"


def irregular(name: str, *shape: int) -> str:
    """Irregular numbers, since zeros and ones hide faults."""
    data = np.random.default_rng(len(name) + sum(shape)).uniform(0.2, 1.0, shape).round(3)
    return f"float[{','.join(map(str, shape))}] {name} = {{{', '.join(map(str, data.flat))}}}"


def ints(name: str, *numbers: int) -> str:
    return f"int64[{len(numbers)}] {name} = {{{', '.join(map(str, numbers))}}}"


def codes(kind: str, name: str, *shape: int) -> str:
    limits = np.iinfo(kind)
    data = np.random.default_rng(len(name) + sum(shape)).integers(limits.min, limits.max, shape)
    return f"{kind}[{','.join(map(str, shape))}] {name} = {{{', '.join(map(str, data.flat))}}}"


def floats(rank: int) -> str:
    return f"float[{','.join('?' * rank)}]"
