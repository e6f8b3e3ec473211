"""Naming nodes in messages."""

import collections
from collections.abc import Iterable, Mapping

import onnx_ir as ir

from passwright import describe, some_of


def named(nodes: Iterable[ir.Node]) -> str:
    return some_of([describe(node) for node in nodes])


def with_reasons(reasons: Mapping[ir.Node, str]) -> str:
    """The nodes, with those together that have the same reason."""
    by_reason = collections.defaultdict(list)
    for node, reason in reasons.items():
        by_reason[reason].append(node)
    return some_of([f"{named(nodes)}: {why}" for why, nodes in by_reason.items()])
