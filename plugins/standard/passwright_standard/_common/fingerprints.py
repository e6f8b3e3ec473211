"""Telling whether two weights are equal without holding either whole."""

import hashlib
from collections.abc import Hashable

import numpy as np

from passwright import Const


def fingerprint(const: Const) -> Hashable:
    """Equal for constants with the same type, shape and bytes."""
    digest = hashlib.sha256()
    for block in const.blocks():
        digest.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
    return const.dtype, const.shape, digest.digest()
