"""Loop and Scan with a fixed number of steps, unrolled."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from passwright import (
    Builder,
    Context,
    Value,
    analysis,
    attr,
    axis,
    dtype,
    fact,
    need,
    rank,
    rule,
    static_size,
)
from passwright_standard.legalize.operands import joined, static_shape

_MAX_NODES = 10_000  # of one unrolled loop
_TOO_LONG = f"the loop would unroll to over {_MAX_NODES} nodes"


def _seeded_calls(model: ir.Model, context: Context) -> Callable[[ir.Node], bool]:
    @functools.cache
    def has_seed(key: ir.OperatorIdentifier) -> bool:
        nodes = model.functions[key].all_nodes() if key in model.functions else ()
        return any("seed" in node.attributes or has_seed(node.op_identifier()) for node in nodes)

    return lambda node: has_seed(node.op_identifier())


class _Body:
    """Makes the copies of a body. A random node with a seed would draw the same in each."""

    def __init__(self, op: Builder, graph: ir.Graph, steps: int | None) -> None:
        nodes = list(graph.all_nodes())
        attributes = [each for node in nodes for each in node.attributes.values()]
        need(not any(a.is_ref() for a in attributes), "the body reads an attribute of a function")
        need(not any(map(analysis(_seeded_calls), nodes)), "a function in the body has a seed")
        seeded = [node for node in nodes if "seed" in node.attributes]
        need(all(node.graph is graph for node in seeded), "a subgraph of the body has a seed")
        self.most_steps = _MAX_NODES // (1 + len(nodes))
        self._op, self._draws = op, [_all_draws(op, node, steps) for node in seeded]
        self._graph: Any = ir.GraphView(
            [*graph.inputs, *(node.outputs[0] for node in seeded)],
            graph.outputs,
            nodes=[node for node in graph if node not in seeded],
            initializers=list(graph.initializers.values()),
        )

    def step(self, index: int, arguments: Sequence[Value | None]) -> list[Value]:
        need(index < self.most_steps, _TOO_LONG)
        draws = [self._op.Gather(each, index) for each in self._draws]
        call = ir.Node("", "step", [*arguments, *draws], num_outputs=0)
        try:
            return self._op.inline(call, ir.Function("", "step", graph=self._graph, attributes=()))
        finally:
            call.resize_inputs(0)


def _all_draws(op: Builder, node: ir.Node, steps: int | None) -> Value:
    """What a random node draws in all steps, along a new first axis."""
    name, y = node.op_type.removesuffix("Like"), node.outputs[0]
    is_plain = name in ("RandomNormal", "RandomUniform") and steps
    need(is_plain, f"each copy of the body's {node.op_type} would draw the same numbers")
    sizes = static_shape(y)
    count = math.prod(sizes)
    # onnxruntime draws normal numbers in pairs, so this gives the very numbers of the loop there.
    width = count + count % 2 if name == "RandomNormal" else count
    attrs = {key: attr(node, key) for key in node.attributes}
    rows = getattr(op, name)(**attrs | {"dtype": dtype(y), "shape": [steps, width]})
    return op.Reshape(op.Slice(rows, [0], [count], [1]), [steps, *sizes])


def _stacked(op: Builder, rows: Sequence[Value], along: int) -> Value:
    along = along if along >= 0 else along + rank(rows[0]) + 1
    return joined(op, [op.Unsqueeze(row, [along]) for row in rows], along)


def _known(value: Value) -> int | None:
    content = fact(value).content
    return content[0] if content and isinstance(content[0], int) else None


@rule("node = Loop(limit, condition, *state, body=body)")
def loop(
    op: Builder,
    node: ir.Node,
    limit: Value | None,
    condition: Value | None,
    state: list[Value],
    body: ir.Graph,
) -> list[Value]:
    """Loop → a copy of its body for each step, if the number of steps is fixed"""
    count = None if limit is None else _known(limit)
    need(limit is None or count is not None, "Loop's trip count is not constant")
    going = op.constant(True) if condition is None else condition
    copies = _Body(op, body, count)
    history: list[list[Value]] = []
    for index in itertools.count() if count is None else range(count):
        need(_known(going) is not None, "Loop's condition depends on the inputs")
        if not _known(going):
            need(condition is not None, "runtimes disagree on a condition that only the body has")
            break
        counter = op.constant([index] if body.inputs[0].shape == [1] else index)
        going, *results = copies.step(index, [counter, going, *state])
        state, history = results[: len(state)], [*history, results[len(state) :]]
    need(history or len(node.outputs) == len(state), "Loop has no step from which to stack results")
    return [*state, *(_stacked(op, rows, 0) for rows in zip(*history))]


@rule("node = Scan(*operands, body=body, num_scan_inputs=count, **_)")
def scan(
    op: Builder, node: ir.Node, operands: list[Value], body: ir.Graph, count: int
) -> list[Value]:
    """Scan → a copy of its body for each step, if the scanned axis has a fixed size"""
    need(op.opset >= 9, "Scan works on batches before opset 9")
    state, sequences = operands[:-count], operands[-count:]

    def setting(name: str) -> Sequence[int]:
        return attr(node, name) or [0] * max(count, len(node.outputs))

    axes = [axis(x, along) for x, along in zip(sequences, setting("scan_input_axes"))]
    steps, history = static_size(sequences[0], axes[0]), []
    copies = _Body(op, body, steps)
    need(steps <= copies.most_steps, _TOO_LONG)
    for index in range(steps):
        rows = [
            op.Gather(x, steps - 1 - index if is_reversed else index, axis=along)
            for x, along, is_reversed in zip(sequences, axes, setting("scan_input_directions"))
        ]
        results = copies.step(index, [*state, *rows])
        state = results[: len(state)]
        history.append(results[len(state) :])
    outputs = zip(zip(*history), setting("scan_output_axes"), setting("scan_output_directions"))
    return [
        *state,
        *(_stacked(op, rows[::-1] if back else rows, along) for rows, along, back in outputs),
    ]


DECOMPOSITIONS = [loop, scan]
