"""Turning down most rules at a node by the kinds of its inputs alone, which repeat endlessly."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import onnx_ir as ir

from passwright._ir.canonical_ops import COMMUTATIVE, CanonicalOp
from passwright._ir.editor import Editor
from passwright._rewrite.patterns import Either, Literal, Named, Output, Pattern, Variable
from passwright._rewrite.rules import CompiledRule

_CONSTANT, _OTHER = "Constant", ""

# For each input: the type of the operator that makes it, or None if it is left out.
Signature = tuple[str | None, ...]


def signature_of(form: CanonicalOp, editor: Editor) -> Signature:
    kinds: list[str | None] = []
    for value in form.inputs:
        if value is None:
            kinds.append(None)
        elif (producer := value.producer()) is not None:
            kinds.append(producer.op_type)
        else:
            kinds.append(_CONSTANT if editor.const(value) else _OTHER)
    return tuple(kinds)


@functools.lru_cache(maxsize=1 << 16)
def may_match(rule: CompiledRule, op: str, signature: Signature) -> bool:
    """False only if the rule cannot match a node of this operator and signature."""

    def fits(pattern: Pattern, kind: str | None) -> bool:
        match pattern:
            case Variable(name):
                wanted = rule.parameters.get(name)
                return (
                    wanted is None
                    or wanted.kind in (ir.Value, ir.Node)
                    or kind in (_CONSTANT, None)
                )
            case Literal():
                return kind in (_CONSTANT, None)
            case Named(_, inner):
                return fits(inner, kind)
            case Either(options):
                return any(fits(option, kind) for option in options)
            case Output(call):
                return not call.operators or any(
                    o.rpartition("::")[2] == kind for o in call.operators
                )

    def all_fit(patterns: Sequence[Pattern], kinds: Signature) -> bool:
        if not patterns:
            return not kinds
        first, rest = patterns[0], patterns[1:]
        if not (isinstance(first, Variable) and first.many):
            return fits(first, kinds[0] if kinds else None) and all_fit(rest, kinds[1:])
        for count, kind in enumerate(kinds):
            if rest and all_fit(rest, kinds[count:]):
                return True
            if not fits(first, kind):
                return False
        return all_fit(rest, ())

    may_commute = op in COMMUTATIVE or "::" in op  # only the run knows the traits of a pack's
    orders = [signature, signature[::-1]] if may_commute else [signature]
    calls = [call for call in rule.calls if op in call.operators or not call.operators]
    return any(all_fit(call.inputs, order) for call in calls for order in orders)
