"""Naming nodes and values in messages."""

import collections
import difflib
from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

_SHOWN = 5


def listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return ", ".join(items[:_SHOWN]) + more


def named(nodes: Iterable[ir.Node]) -> str:
    """Each node by its operator and its own name, or else its result's."""
    return listed([f"{node.op_type} {node.name or node.outputs[0].name!r}" for node in nodes])


def with_reasons(reasons: Mapping[ir.Node, str]) -> str:
    """The nodes, with those together that have the same reason."""
    by_reason = collections.defaultdict(list)
    for node, reason in reasons.items():
        by_reason[reason].append(node)
    return "; ".join(f"{named(nodes)}: {why}" for why, nodes in list(by_reason.items())[:_SHOWN])


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not among `known`."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""
