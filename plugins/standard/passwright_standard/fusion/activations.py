"""Activations that exporters decompose."""

import math

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    RulePass,
    Value,
    axis,
    dtype,
    is_scalar,
    need,
    rank,
    rule,
)
from passwright_standard.portability import need_to_gate_only

# Exporters round their constants in several ways, all far below what single precision shows.
ROUNDING = 1e-6


def need_single_or_half(x: Value) -> None:
    need(dtype(x) in (np.float32, np.float16), "runtimes have the fused operator only for floats")


class FuseConsecutiveClips(
    RulePass, name="fuse_consecutive_clips", stage="simplify", kind="fuse", improves="compute"
):
    """Merge Relu, Clip, and Min and Max with a number, into one Clip."""

    @rule("outer = (Relu | Clip | Min | Max)(inner := (Relu | Clip | Min | Max)(x, *a), *b)")
    def merge(
        self,
        op: Builder,
        outer: ir.Node,
        inner: ir.Node,
        x: Value,
        a: list[Const | None],
        b: list[Const | None],
    ) -> Value:
        """Clip(Clip(x, a, b), c, d) → one Clip, and the like for Relu, Min and Max"""
        kinds = {inner.op_type, outer.op_type}
        is_float = dtype(x) in (np.float32, np.float16, np.float64)
        can_clip = is_float or dtype(x) in (np.int32, np.int64) or "Clip" in kinds
        need(can_clip, f"not every runtime has a Clip of {dtype(x)}")
        is_narrow_float = dtype(x) in (np.float32, np.float16)
        need(is_narrow_float or op.opset >= 12, f"runtimes clip {dtype(x)} from opset 12")
        need(all(c is None or c.ndim == 0 or c.ndim <= rank(x) for c in a + b), "a bound adds axes")
        need(op.opset >= 8 or not kinds & {"Min", "Max"}, "Min and Max broadcast from opset 8")
        (low, high), (floor, ceiling) = _bounds(inner, a), _bounds(outer, b)
        low, high = (min(max(bound, floor), ceiling) for bound in (min(low, high), high))
        # An omitted bound of Clip is the largest float, which would clip an infinity.
        is_open = math.isinf(low) or math.isinf(high)
        if is_open and "Clip" not in kinds:
            if math.isinf(low):
                return op.Min(x, high)
            return op.Relu(x) if low == 0 and is_float else op.Max(x, low)
        return op.Clip(x, *(None if math.isinf(bound) else bound for bound in (low, high)))

    @rule("Clip(Clip(x, low), None, high)")
    def one_side_each(self, op: Builder, x: Value, low: Value, high: Value) -> Value:
        """Clip(Clip(x, min=low), max=high) → Clip(x, low, high), also for computed bounds"""
        # Without a bound, a Clip of floats turns an infinity into the largest float.
        need(dtype(x).kind in "iu", "only Clips of integers are merged whatever their bounds")
        return op.Clip(x, low, high)


def _bounds(node: ir.Node, given: list[Const | None]) -> tuple[float, float]:
    """The lower and the upper bound that a Relu, Clip, Min or Max sets."""
    name = node.op_type
    need(all(c is None or c.size == 1 for c in given), f"{name}'s bound is not one number")
    need(name in ("Clip", "Relu") or len(given) == 1, f"{name} does not have two operands")
    sides = {"Relu": [], "Max": ["low"], "Min": ["high"], "Clip": ["low", "high"]}[name]
    stated = {side: c.item() for side, c in zip(sides, given) if c is not None}
    need(all(map(math.isfinite, stated.values())), f"{name}'s bound is not finite")
    return stated.get("low", 0 if name == "Relu" else -math.inf), stated.get("high", math.inf)


class FuseHardSigmoid(
    RulePass, name="fuse_hard_sigmoid", stage="simplify", kind="fuse", improves="compute"
):
    """Recognize HardSigmoid, also inside a hard swish, and HardSwish where the opset has it."""

    _GATE = "Clip(Add(x, 3), 0, 6)"

    @rule(f"gate = Div({_GATE}, 6) | Mul({_GATE}, {1 / 6})", tolerance=ROUNDING, rounds=True)
    def hard_sigmoid(self, op: Builder, gate: Value, x: Value) -> Value:
        """Clip(x + 3, 0, 6) / 6 → HardSigmoid(x)"""
        need_single_or_half(x)
        need_to_gate_only(gate, x)
        return op.HardSigmoid(x, alpha=1 / 6, beta=0.5)

    @rule(
        f"(Div(Mul(x, {_GATE}), 6) | Mul(Mul(x, {_GATE}), {1 / 6})"
        f" | Mul(Div(x, 6) | Mul(x, {1 / 6}), {_GATE}))",
        tolerance=ROUNDING,
        rounds=True,
    )
    def gated(self, op: Builder, x: Value) -> Value:
        """x * Clip(x + 3, 0, 6) / 6 → HardSigmoid(x) * x"""
        need_single_or_half(x)
        return op.Mul(op.HardSigmoid(x, alpha=1 / 6, beta=0.5), x)

    @rule("gate = Clip(Add(Mul(x, alpha), beta), 0, 1)", rounds=True)
    def general(self, op: Builder, gate: Value, x: Value, alpha: Const, beta: Const) -> Value:
        """Clip(x * alpha + beta, 0, 1) → HardSigmoid(x, alpha, beta)"""
        need_single_or_half(x)
        need(is_scalar(alpha, x) and is_scalar(beta, x), "a constant is not one number")
        if math.isclose(alpha.item(), 1 / 6, rel_tol=1e-3):
            need_to_gate_only(gate, x)
        return op.HardSigmoid(x, alpha=alpha.item(), beta=beta.item())

    @rule(f"Mul(x, HardSigmoid(x, alpha={1 / 6}, beta=0.5))", tolerance=1e-5, rounds=True)
    def hard_swish(self, op: Builder, x: Value) -> Value:
        """x * HardSigmoid(x) → HardSwish(x)"""
        return op.HardSwish(x)

    @rule(
        f"mul = Mul(x, gate := HardSigmoid(x, alpha={1 / 6}, beta=0.5))",
        tolerance=1e-3,
        shared=True,
    )
    def gate_first(self, op: Builder, mul: ir.Node, gate: Value, x: Value) -> Value:
        """x * HardSigmoid(x) → HardSigmoid(x) * x, which Qualcomm's NPU computes correctly"""
        need(mul.inputs[0] is x, "the gate is Mul's first operand already")
        return op.Mul(gate, x)


def _halved(gate: str) -> str:
    """x * gate / 2, grouped in any way."""
    return (
        f"(Mul(Mul(x, {gate}), 0.5) | Mul(Mul(x, 0.5) | Div(x, 2), {gate})"
        f" | Mul(x, Mul({gate}, 0.5) | Div({gate}, 2)) | Div(Mul(x, {gate}), 2))"
    )


_CUBE = "(Pow(x, 3) | Mul(x, Mul(x, x) | Pow(x, 2)))"
_ROOT = math.sqrt(2 / math.pi)

GELU = _halved(f"Add(Erf(Div(x, {math.sqrt(2)}) | Mul(x, {math.sqrt(0.5)})), 1)")
GELU_TANH = _halved(
    f"Add(Tanh(Mul(Add(x, Mul({_CUBE}, 0.044715) | Mul(Mul(Mul(x, 0.044715), x), x)), {_ROOT})"
    f" | Mul(Mul(x, {_ROOT}), Add(Mul(Mul(x, 0.044715), x) | Mul(Mul(x, x), 0.044715), 1))), 1)"
)


class FuseGelu(RulePass, name="fuse_gelu", stage="simplify", kind="fuse", improves="compute"):
    """Recognize Gelu, exact or by tanh, from opset 20."""

    @rule(GELU, tolerance=ROUNDING, rounds=True)
    def exact(self, op: Builder, x: Value) -> Value:
        """x * (1 + Erf(x / sqrt(2))) / 2 → Gelu(x)"""
        need_single_or_half(x)
        return op.Gelu(x)

    @rule(GELU_TANH, tolerance=ROUNDING, rounds=True)
    def by_tanh(self, op: Builder, x: Value) -> Value:
        """x * (1 + Tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2 → Gelu(x, approximate="tanh")"""
        need_single_or_half(x)
        return op.Gelu(x, approximate="tanh")


class FuseLeakyRelu(RulePass, name="fuse_leaky_relu", kind="fuse", improves="compute"):
    """Recognize LeakyRelu."""

    @rule("Max(x, Mul(x, slope))")
    def by_max(self, op: Builder, x: Value, slope: Const) -> Value:
        """Max(x, x * slope) → LeakyRelu(x)"""
        need(slope.ndim == 0 and 0 < slope.item() < 1, "the slope is not a number between 0 and 1")
        need_single_or_half(x)
        return op.LeakyRelu(x, alpha=slope.item())

    @rule("Where((Greater | GreaterOrEqual)(x, 0), x, Mul(x, slope))")
    def by_where(self, op: Builder, x: Value, slope: Const) -> Value:
        """Where(x > 0, x, x * slope) → LeakyRelu(x)"""
        need(slope.ndim == 0, "the slope is not one number")
        need_single_or_half(x)
        return op.LeakyRelu(x, alpha=slope.item())


class FuseSwish(RulePass, name="fuse_swish", kind="fuse", improves="compute"):
    """Recognize Swish, from opset 24.

    It is not a default: onnxruntime runs it more slowly, and at later opsets not at all.
    """

    @rule("Mul(x, Sigmoid(x))", rounds=True)
    def swish(self, op: Builder, x: Value) -> Value:
        """x * Sigmoid(x) → Swish(x)"""
        need_single_or_half(x)
        return op.Swish(x)


class FuseSoftmax(RulePass, name="fuse_softmax", kind="fuse", improves="stability"):
    """Recognize Softmax in the form that subtracts the maximum."""

    @rule(
        """
        e = Exp(Sub(x, ReduceMax(x, first, noop_with_empty_axes=_)))
        Div(e, ReduceSum(e, second, noop_with_empty_axes=_))
        """,
        rounds=True,
    )
    def softmax(self, op: Builder, x: Value, first: int, second: int) -> Value:
        """Exp(x - max) / ReduceSum(Exp(x - max)) → Softmax(x)"""
        need(axis(x, first) == axis(x, second), "ReduceMax's and ReduceSum's axes differ")
        return op.Softmax(x, axis=first)


class FuseConsecutiveLogSoftmax(
    RulePass, name="fuse_consecutive_log_softmax", kind="fuse", improves="stability"
):
    """Replace Log of Softmax by LogSoftmax, which is finite even for a vanishing probability."""

    @rule("Log(Softmax(x, axis=along))", rounds=True)
    def log_softmax(self, op: Builder, x: Value, along: int) -> Value:
        """Log(Softmax(x)) → LogSoftmax(x)"""
        return op.LogSoftmax(x, axis=along)
