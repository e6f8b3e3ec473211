"""Whether a rewrite would make the file larger."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx_ir as ir

from passwright._model.const import Const, is_loose
from passwright._model.editor import Editor

_FREE_BYTES = 128  # of new constants: about what a node or two take in a file
_FREE_SHARE = 200  # and so is one part in this many of the weights involved, as for a new bias


def would_grow(editor: Editor, replaced: Sequence[ir.Node], read: Collection[ir.Value]) -> bool:
    """`read` is what the replacement reads. Its new constants must be paid for by those that go."""
    added = sum(v.const_value.nbytes for v in read if v.const_value is not None and is_loose(v))
    if added <= _FREE_BYTES:
        return False
    dying, pending = set(replaced), list(replaced)
    involved: set[Const] = set()

    def dies(value: ir.Value) -> bool:
        stays = value in read or editor.is_exposed(value)
        return not stays and all(use.node in dying for use in value.uses())

    while pending:
        for value in filter(None, pending.pop().inputs):
            producer = value.producer()
            if const := editor.const(value):
                involved.add(const)
            elif producer and producer not in dying and all(map(dies, producer.outputs)):
                dying.add(producer)
                pending.append(producer)
    saved = sum(const.stored_bytes for const in involved if dies(const.value))
    return added > saved + _FREE_BYTES + sum(const.nbytes for const in involved) // _FREE_SHARE
