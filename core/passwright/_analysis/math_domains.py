"""Whether the input of Sqrt, Log, Acos and the like stays in their domain however it is rounded."""

from __future__ import annotations

import onnx_ir as ir

from passwright._ir.canonical_ops import CanonicalOp, CanonicalOps
from passwright._ir.editor import Editor
from passwright._ir.traits import Trait, operators_with

_FROM_ZERO = frozenset({"Sqrt", "Log", "Pow", "ReduceLogSum"})
_WITHIN_ONE = frozenset({"Acos", "Asin", "Atanh"})
_NEVER_NEGATIVE = frozenset(
    {"Abs", "Relu", "Exp", "Sigmoid", "HardSigmoid", "Softmax", "Softplus", "Sqrt", "Shape", "Size"}
    | {"ReduceL1", "ReduceL2", "ReduceSumSquare"}
)
_COPIES = frozenset(operators_with(Trait.MOVES_DATA)) - {"Concat"}
_KEEPS_FIRST_SIGN = _COPIES | {"Cast", "CastLike", "Reciprocal", "Pow", "Tanh", "CumSum"}
_KEEPS_FIRST_SIGN |= {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd"}
_KEEPS_FIRST_SIGN |= {"AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"}
_KEEPS_COMMON_SIGN = frozenset({"Add", "Sum", "Mean", "Mul", "Div", "Min", "MatMul", "Concat"})
_BOUNDED_BY_ONE = frozenset({"Tanh", "Sin", "Cos", "Sigmoid", "HardSigmoid", "Softsign"})
_MAX_DEPTH = 32  # of a proof; without one, the input counts as near the edge


class Domains:
    """The proofs rest on the operators alone, and so survive any regrouping of the arithmetic."""

    def __init__(self, editor: Editor, forms: CanonicalOps) -> None:
        self._editor, self._forms = editor, forms
        self._nonnegative: dict[ir.Value, bool] = {}

    def input_near_edge(self, node: ir.Node) -> ir.Value | None:
        """The input of `node` that a last bit could push out of its domain, if there is one."""
        if node.domain or not node.inputs:
            return None
        op, x = node.op_type, node.inputs[0]
        if op in _FROM_ZERO:
            is_safe = (op == "Pow" and self._exponent(node) is not None) or self._is_nonnegative(x)
        elif op in _WITHIN_ONE:
            is_safe = self._is_within_one(x)
        else:
            is_safe = op != "Acosh"
        return None if is_safe else x

    def _exponent(self, power: ir.Node) -> int | None:
        number = self._number(power.inputs[-1])
        return int(number) if number is not None and number.is_integer() else None

    def _number(self, value: ir.Value | None) -> float | None:
        const = None if value is None else self._editor.const(value)
        return float(const.item()) if const is not None and const.size == 1 else None

    def _source(self, value: ir.Value | None) -> CanonicalOp | None:
        node = None if value is None else value.producer()
        return None if node is None or node.graph is None else self._forms.of(node)

    def _is_nonnegative(self, value: ir.Value | None, depth: int = 0) -> bool:
        if value is None or depth > _MAX_DEPTH:
            return False
        if value not in self._nonnegative:
            self._nonnegative[value] = self._prove_nonnegative(value, depth + 1)
        return self._nonnegative[value]

    def _prove_nonnegative(self, value: ir.Value, depth: int) -> bool:
        if const := self._editor.const(value):
            return all((block >= 0).all() for block in const.blocks())
        source = self._source(value)
        if source is None:
            return False
        op, inputs = source.op, source.inputs
        if op in _NEVER_NEGATIVE or (op == "Mul" and inputs[0] is inputs[-1]):
            return True
        if op == "Pow" and (self._exponent(source.node) or 1) % 2 == 0:
            return True
        if op in ("Max", "Clip"):
            floors = inputs if op == "Max" else inputs[:2]
            return any(self._is_nonnegative(each, depth) for each in floors)
        if op in _KEEPS_FIRST_SIGN:
            return self._is_nonnegative(inputs[0], depth)
        return op in _KEEPS_COMMON_SIGN and all(self._is_nonnegative(v, depth) for v in inputs)

    def _is_within_one(self, value: ir.Value | None) -> bool:
        source = self._source(value)
        while source is not None and source.op in _COPIES:
            source = self._source(source.inputs[0])
        if source is None:
            return False
        if source.op == "Clip" and len(source.inputs) == 3:
            bounds = map(self._number, source.inputs[1:])
            return all(bound is not None and abs(bound) <= 1 for bound in bounds)
        return source.op in _BOUNDED_BY_ONE
