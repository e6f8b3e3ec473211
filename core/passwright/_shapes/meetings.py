"""The pairs of sizes that a node brings together, as a broadcast or a product does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passwright._ir.canonical_ops import CanonicalOp
from passwright._ir.traits import Trait, operators_with
from passwright._shapes import dims
from passwright._shapes.dims import Dim
from passwright._shapes.facts import Fact

Sizes = Sequence[Dim]

_ELEMENTWISE = frozenset(operators_with(Trait.ELEMENTWISE))


def meetings(form: CanonicalOp, facts: Sequence[Fact | None]) -> Iterator[tuple[Dim, Dim]]:
    shapes = [None if fact is None else fact.shape for fact in facts]
    if len(shapes) < 2 or (first := shapes[0]) is None or (second := facts[1]) is None:
        return
    others = [shape for shape in shapes[1:] if shape]
    if form.op in _ELEMENTWISE:
        for index, shape in enumerate(others):
            for earlier in (first, *others[:index]):
                yield from _from_the_end(earlier, shape)
    elif form.op == "Concat" and first:
        axis = form.attr("axis") % len(first)
        for shape in others:
            yield from (pair for index, pair in enumerate(zip(first, shape)) if index != axis)
    elif form.op == "Expand" and second.content:
        yield from _from_the_end(first, second.content)
    elif form.op == "Reshape" and second.content and not {0, -1} & {*second.content}:
        yield dims.product(first), dims.product(second.content)
    elif form.op in ("MatMul", "MatMulInteger") and first and second.shape:
        yield first[-1], second.shape[-min(2, len(second.shape))]
        yield from _from_the_end(first[:-2], second.shape[:-2])
    elif form.op == "Gemm" and second.shape and len(first) == len(second.shape) == 2:
        yield first[not form.attr("transA")], second.shape[bool(form.attr("transB"))]
    elif form.op == "ScatterND" and second.shape and isinstance(depth := second.shape[-1], int):
        yield from _from_the_end(first[depth:], shapes[2] or ())
        yield from zip(second.shape[:-1], shapes[2] or ())
    elif form.op == "Einsum":
        yield from _with_one_label(form.attr("equation"), shapes)
    elif form.op in ("LSTM", "GRU", "RNN") and len(first) == 3:
        batch = 0 if form.attr("layout") else 1
        yield from ((first[batch], state[batch]) for state in shapes[5:7] if state)
    elif form.op in ("Attention", "RotaryEmbedding") and first:
        yield from ((first[0], shape[0]) for shape in others if len(shape) >= min(len(first), 3))


def _from_the_end(first: Sizes, second: Sizes) -> Iterator[tuple[Dim, Dim]]:
    return zip(first[::-1], second[::-1])


def _with_one_label(equation: str, shapes: Sequence[Sizes | None]) -> Iterator[tuple[Dim, Dim]]:
    seen: dict[object, Dim] = {}
    for term, shape in zip(equation.replace(" ", "").partition("->")[0].split(","), shapes):
        head, _, tail = term.partition("...")
        spread = range(len(shape or ()) - len(head) - len(tail), 0, -1)
        for label, size in zip([*head, *spread, *tail], shape or ()):
            yield seen.setdefault(label, size), size
