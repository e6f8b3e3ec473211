"""The nodes that the user wants in float, by their names before or after the other passes."""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence

import onnx_ir as ir

from passwright import Context, UsageError

_MARK = "quantize.keep_float"  # in a node's metadata, which rewrites hand on to its successors


class Keeper:
    """Make it before any fusion, so that it can follow nodes that will lose their names."""

    def __init__(self, patterns: Sequence[str], context: Context) -> None:
        self.patterns = list(patterns)
        self._unmatched = list(patterns)
        self._mark(context)

    def nodes(self, context: Context) -> set[ir.Node]:
        """Those that are to stay float. It takes its marks out of the model."""
        self._mark(context)
        kept = {node for node in context.nodes() if node.metadata_props.pop(_MARK, None)}
        if self._unmatched:
            raise UsageError(
                f"--keep-float: no node, result or operator matches {self._unmatched[0]!r}"
            )
        return kept

    def _mark(self, context: Context) -> None:
        for pattern in self.patterns:
            nodes = [node for node in context.nodes() if _matches(node, pattern)]
            for node in nodes:
                node.metadata_props[_MARK] = "yes"
            if nodes and pattern in self._unmatched:
                self._unmatched.remove(pattern)


def _matches(node: ir.Node, pattern: str) -> bool:
    names = filter(None, [node.name, node.op_type, *(value.name for value in node.outputs)])
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names)
