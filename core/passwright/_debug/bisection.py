"""Finding the first bad rewrite of a run."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx_ir as ir

from passwright._analysis.journal import Halt, Journal, Rewrite
from passwright._ir import walk
from passwright._passes.base import Pass
from passwright._pipeline.pipeline import Pipeline


@dataclasses.dataclass(frozen=True)
class Blame:
    """The rewrite at fault. `rule` is None for a pass that is not made of rules."""

    pack: str | None
    pass_name: str
    rule: str | None
    nodes: Sequence[str]
    number: int
    reproducer: Path | None = None

    def __str__(self) -> str:
        parts = [f"pack {self.pack!r}"] if self.pack else []
        parts += [f"pass {self.pass_name!r}", *([f"rule {self.rule!r}"] if self.rule else [])]
        nodes = f", at {', '.join(self.nodes)}" if self.nodes else ""
        return f"rewrite {self.number} ({', '.join(parts)}){nodes}"


def state_after(original: ir.Model, pipeline: Pipeline, count: int) -> ir.Model:
    """A copy of the model as it was after the first `count` rewrites."""
    model = original.clone()
    with contextlib.suppress(Halt):
        pipeline._execute(model, Journal(halt_after=count))
    return model


def first_bad(
    original: ir.Model,
    pipeline: Pipeline,
    rewrites: Sequence[Rewrite],
    is_bad: Callable[[ir.Model], bool],
) -> Blame:
    """Bisect, given that the model is bad after all of `rewrites`."""
    # States from before the interface took its final form cannot be compared.
    start = max(
        (
            number
            for number, rewrite in enumerate(rewrites, 1)
            if rewrite.pass_name in pipeline and reshapes_interface(pipeline[rewrite.pass_name])
        ),
        default=1,
    )
    candidates = range(start, len(rewrites))
    index = bisect.bisect_left(
        candidates, True, key=lambda count: is_bad(state_after(original, pipeline, count))
    )
    number = start + index
    name, rule, nodes = rewrites[number - 1]
    if not nodes:
        before, after = (state_after(original, pipeline, n) for n in (number - 1, number))
        nodes = _changed_nodes(before, after) or _changed_nodes(after, before)
    return Blame(pipeline[name]._registrar.pack, name, rule, nodes, number)


def reshapes_interface(each: Pass) -> bool:
    return each._registrar.changes_interface and each._registrar.stage == "prepare"


def _changed_nodes(before: ir.Model, after: ir.Model) -> tuple[str, ...]:
    def key(node: ir.Node) -> object:
        values = [v and (v.name, id(v.const_value)) for v in (*node.inputs, *node.outputs)]
        attrs = [] if walk.subgraphs(node) else list(node.attributes.values())
        return node.op_identifier(), tuple(values), repr(attrs)

    unchanged = {key(node) for node in walk.nodes(after)}
    changed = (node for node in walk.nodes(before) if key(node) not in unchanged)
    return tuple(map(walk.describe, itertools.islice(changed, 8)))
