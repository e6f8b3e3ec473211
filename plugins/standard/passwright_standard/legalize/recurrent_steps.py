"""LSTM, GRU and RNN over a fixed number of steps, unrolled."""

import onnx_ir as ir

from passwright import Builder, Value, attr, const, dtype, inputs, need, rule, static_size
from passwright_standard.legalize.operands import integers, joined

_MAX_STEPS = 512
_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


def _row(op: Builder, x: Value, index: int) -> Value:
    return x if static_size(x, 0) == 1 else op.Slice(x, [index], [index + 1], [0])


class _Cell:
    """One direction of a layer. Its values have the shape `[1, batch, features]`."""

    def __init__(self, op: Builder, node: ir.Node, direction: int) -> None:
        self._op, self._node = op, node
        x, w, r, b, _, *initial = [*inputs(node), *[None] * 4][:7]
        assert x and w and r
        self._size = static_size(r, 2)
        w, self._r = (op.Transpose(op.Squeeze(_row(op, m, direction), [0])) for m in (w, r))
        width = static_size(r, 1)
        b = op.constant([[0] * 2 * width], dtype(x)) if b is None else _row(op, b, direction)
        self._bias = op.Slice(b, [width], [2 * width], [1])
        self._from_inputs = op.Add(op.MatMul(x, w), op.Slice(b, [0], [width], [1]))
        zeros = op.constant([[[0] * self._size]], dtype(x))  # which broadcast over the batch
        self.hidden, self.memory = (zeros if s is None else _row(op, s, direction) for s in initial)

    def advance(self, step: int) -> Value:
        op, given = self._op, _row(self._op, self._from_inputs, step)
        carried = op.Add(op.MatMul(self.hidden, self._r), self._bias)
        if self._node.op_type == "RNN":
            self.hidden = op.Tanh(op.Add(given, carried))
        elif self._node.op_type == "GRU":
            self.hidden = self._gru(given, carried)
        else:
            self.hidden = self._lstm(op.Add(given, carried))
        return self.hidden

    def _gate(self, gates: Value, index: int) -> Value:
        return self._op.Slice(gates, [index * self._size], [(index + 1) * self._size], [-1])

    def _lstm(self, gates: Value) -> Value:
        op = self._op
        write, read, keep = (op.Sigmoid(self._gate(gates, index)) for index in range(3))
        new = op.Tanh(self._gate(gates, 3))
        self.memory = op.Add(op.Mul(keep, self.memory), op.Mul(write, new))
        return op.Mul(read, op.Tanh(self.memory))

    def _gru(self, given: Value, carried: Value) -> Value:
        op, gates = self._op, self._op.Add(given, carried)
        keep, reset = (op.Sigmoid(self._gate(gates, index)) for index in range(2))
        if attr(self._node, "linear_before_reset"):
            recalled = op.Mul(reset, self._gate(carried, 2))
        else:
            product = op.MatMul(op.Mul(reset, self.hidden), self._gate(self._r, 2))
            recalled = op.Add(product, self._gate(self._bias, 2))
        new = op.Tanh(op.Add(self._gate(given, 2), recalled))
        return op.Add(op.Mul(op.Sub(1, keep), new), op.Mul(keep, self.hidden))


def _need_plain(node: ir.Node, steps: int, directions: int) -> None:
    name, usual = node.op_type, _ACTIVATIONS[node.op_type] * directions
    need(0 < steps <= _MAX_STEPS, f"{name} does not have between 1 and {_MAX_STEPS} steps")
    for setting in ("clip", "input_forget", "layout"):
        need(not attr(node, setting), f"{name} has the attribute {setting}")
    activations = list(attr(node, "activations") or usual)[: len(usual)]
    need(activations == usual, f"{name}'s activations are not the usual ones")
    lengths, _, _, peepholes = [*inputs(node), *[None] * 5][4:8]
    need(peepholes is None, "LSTM has peepholes")
    if lengths is not None:
        need(const(lengths), f"{name}'s sequences may differ in length")
        need((integers(lengths, "the lengths") == steps).all(), f"{name} has shorter sequences")


@rule("node = (LSTM | GRU | RNN)(x, *_, **_)", rounds=True)
def recurrent_steps(op: Builder, node: ir.Node, x: Value) -> list[Value]:
    """LSTM, GRU or RNN → MatMuls and gates for each step, if the sequence has a fixed length"""
    steps = static_size(x, 0)
    forward, backward = range(steps), range(steps)[::-1]
    ways = {"forward": [forward], "reverse": [backward], "bidirectional": [forward, backward]}
    orders = ways[attr(node, "direction")]
    _need_plain(node, steps, len(orders))
    cells = [_Cell(op, node, direction) for direction in range(len(orders))]
    sequences = []
    for cell, order in zip(cells, orders):
        states = {step: cell.advance(step) for step in order}
        sequences.append(op.Unsqueeze(joined(op, [states[step] for step in forward], 0), [1]))
    return [
        joined(op, sequences, 1),
        joined(op, [cell.hidden for cell in cells], 0),
        joined(op, [cell.memory for cell in cells], 0),
    ]


DECOMPOSITIONS = [recurrent_steps]
