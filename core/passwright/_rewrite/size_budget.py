"""Whether a rewrite would make the file larger."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx_ir as ir

from passwright._ir.const import Const, is_detached
from passwright._ir.editor import Editor
from passwright._support import compat

_FREE_ELEMENTS = 8  # a new constant as short as a shape costs about what any node does
_FREE_SHARE = 200  # one part in this many of the weights involved is free too, as for a new bias
_ENTRY_BYTES = 16  # of a node or a constant in the file, beside its name and data


def would_grow(editor: Editor, replaced: Sequence[ir.Node], read: Collection[ir.Value]) -> bool:
    """`read` is what the replacement reads. Its new constants must be paid for by those that go."""
    new = [value.const_value for value in read if is_detached(value)]
    added = sum(each.nbytes for each in new if each is not None and each.size > _FREE_ELEMENTS)
    if not added:
        return False
    dying, pending = set(replaced), list(replaced)
    involved: set[Const] = set()

    def dies(value: ir.Value) -> bool:
        stays = value in read or editor.is_exposed(value)
        return not stays and all(reader in dying for reader, _ in compat.uses_of(value))

    while pending:
        for value in filter(None, pending.pop().inputs):
            producer = value.producer()
            if const := editor.const(value):
                involved.add(const)
            elif producer and producer not in dying and all(map(dies, producer.outputs)):
                dying.add(producer)
                pending.append(producer)
    gone = [const for const in involved if dies(const.value)]
    entries = [*(const.value for const in gone), *(v for node in dying for v in node.outputs)]
    saved = sum(const.stored_bytes for const in gone)
    saved += sum(_ENTRY_BYTES + len(value.name or "") for value in entries)
    return added > saved + sum(const.nbytes for const in involved) // _FREE_SHARE
