"""Loop and Scan with a fixed number of steps, unrolled."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from passwright import Builder, Value, attr, axis, fact, need, rank, rule, static_size
from passwright_standard.legalize.operands import joined

_MAX_NODES = 10_000  # of one unrolled loop


def _need_short(node: ir.Node, steps: int) -> None:
    size = 1 + sum(1 for _ in attr(node, "body").all_nodes())
    need(steps * size <= _MAX_NODES, f"{node.op_type} would unroll to over {_MAX_NODES} nodes")


def _step(op: Builder, body: ir.Graph, arguments: Sequence[Value | None]) -> list[Value]:
    """The results of one copy of a body."""
    attributes = [each for inner in body.all_nodes() for each in inner.attributes.values()]
    need(not any(each.is_ref() for each in attributes), "the body reads an attribute of a function")
    call = ir.Node("", "step", arguments, num_outputs=0)
    try:
        return op.inline(call, ir.Function("", "step", graph=body, attributes=()))
    finally:
        call.resize_inputs(0)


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
    history: list[list[Value]] = []
    for index in itertools.count() if count is None else range(count):
        need(_known(going) is not None, "Loop's condition depends on the inputs")
        if not _known(going):
            need(condition is not None, "runtimes disagree on a condition that only the body has")
            break
        _need_short(node, index + 1)
        counter = op.constant([index] if body.inputs[0].shape == [1] else index)
        going, *results = _step(op, body, [counter, going, *state])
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
    _need_short(node, steps)
    for index in range(steps):
        rows = [
            op.Gather(x, steps - 1 - index if is_reversed else index, axis=along)
            for x, along, is_reversed in zip(sequences, axes, setting("scan_input_directions"))
        ]
        results = _step(op, body, [*state, *rows])
        state = results[: len(state)]
        history.append(results[len(state) :])
    outputs = zip(zip(*history), setting("scan_output_axes"), setting("scan_output_directions"))
    return [
        *state,
        *(_stacked(op, rows[::-1] if back else rows, along) for rows, along, back in outputs),
    ]


DECOMPOSITIONS = [loop, scan]
