"""Activations that exporters spell out."""

import math

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, dtype, need, rank, rule
from passwright_standard._common.numerics import is_one_number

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
        need(dtype(x) in (np.float32, np.float16, np.float64), "runtimes clip fewer integer types")
        need(dtype(x) != np.float64 or op.opset >= 12, "runtimes clip doubles from opset 12")
        need(all(c is None or c.ndim == 0 or c.ndim <= rank(x) for c in a + b), "a bound adds axes")
        kinds = {inner.op_type, outer.op_type}
        need(op.opset >= 8 or not kinds & {"Min", "Max"}, "Min and Max broadcast from opset 8")
        (low, high), (floor, ceiling) = _bounds(inner, a), _bounds(outer, b)
        low, high = (min(max(bound, floor), ceiling) for bound in (min(low, high), high))
        # An omitted bound of Clip is the largest float, which would clip an infinity.
        is_open = math.isinf(low) or math.isinf(high)
        if is_open and "Clip" not in (inner.op_type, outer.op_type):
            return op.Min(x, high) if math.isinf(low) else op.Max(x, low) if low else op.Relu(x)
        return op.Clip(x, *(None if math.isinf(bound) else bound for bound in (low, high)))


def _bounds(node: ir.Node, given: list[Const | None]) -> tuple[float, float]:
    need(all(c is None or c.size == 1 for c in given), "a bound is not one number")
    need(node.op_type == "Clip" or len(given) <= 1, "it has several operands")
    first, second, *_ = [None if c is None else c.item() for c in given] + [None, None]
    need(all(math.isfinite(n) for n in (first, second) if n is not None), "a bound is not finite")
    low, high = {"Relu": (0, None), "Max": (first, None), "Min": (None, first)}.get(
        node.op_type, (first, second)
    )
    return -math.inf if low is None else low, math.inf if high is None else high


class FuseHardSigmoid(
    RulePass, name="fuse_hard_sigmoid", stage="simplify", kind="fuse", improves="compute"
):
    """Recognize HardSigmoid, also inside a hard swish, and HardSwish where the opset has it."""

    _GATE = "Clip(Add(x, 3), 0, 6)"

    @rule(f"Div({_GATE}, 6) | Mul({_GATE}, {1 / 6})", tolerance=ROUNDING)
    def hard_sigmoid(self, op: Builder, x: Value) -> Value:
        need_single_or_half(x)
        return op.HardSigmoid(x, alpha=1 / 6, beta=0.5)

    @rule(
        f"(Div(Mul(y, {_GATE}), 6) | Mul(Mul(y, {_GATE}), {1 / 6})"
        f" | Mul(Div(y, 6) | Mul(y, {1 / 6}), {_GATE}))",
        tolerance=ROUNDING,
    )
    def gated(self, op: Builder, x: Value, y: Value) -> Value:
        need_single_or_half(x)
        return op.Mul(y, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))

    @rule("Clip(Add(Mul(x, alpha), beta), 0, 1)")
    def general(self, op: Builder, x: Value, alpha: Const, beta: Const) -> Value:
        need_single_or_half(x)
        need(is_one_number(alpha, x) and is_one_number(beta, x), "a constant is not one number")
        return op.HardSigmoid(x, alpha=alpha.item(), beta=beta.item())

    @rule(f"Mul(x, HardSigmoid(x, alpha={1 / 6}, beta=0.5))", tolerance=1e-5)
    def hard_swish(self, op: Builder, x: Value) -> Value:
        return op.HardSwish(x)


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

    @rule(GELU, tolerance=ROUNDING)
    def exact(self, op: Builder, x: Value) -> Value:
        need_single_or_half(x)
        return op.Gelu(x)

    @rule(GELU_TANH, tolerance=ROUNDING)
    def by_tanh(self, op: Builder, x: Value) -> Value:
        need_single_or_half(x)
        return op.Gelu(x, approximate="tanh")


class FuseLeakyRelu(RulePass, name="fuse_leaky_relu", kind="fuse", improves="compute"):
    """Recognize LeakyRelu."""

    @rule("Max(x, Mul(x, slope))")
    def by_max(self, op: Builder, x: Value, slope: Const) -> Value:
        need(slope.ndim == 0 and 0 < slope.item() < 1, "the slope is not a number between 0 and 1")
        need_single_or_half(x)
        return op.LeakyRelu(x, alpha=slope.item())

    @rule("Where((Greater | GreaterOrEqual)(x, 0), x, Mul(x, slope))")
    def by_where(self, op: Builder, x: Value, slope: Const) -> Value:
        need(slope.ndim == 0, "the slope is not one number")
        need_single_or_half(x)
        return op.LeakyRelu(x, alpha=slope.item())


class FuseSwish(RulePass, name="fuse_swish", kind="fuse", improves="compute"):
    """Recognize Swish, from opset 24.

    It is not a default: onnxruntime runs it more slowly, and at later opsets not at all.
    """

    @rule("Mul(x, Sigmoid(x))")
    def swish(self, op: Builder, x: Value) -> Value:
        need_single_or_half(x)
        return op.Swish(x)


class FuseSoftmax(RulePass, name="fuse_softmax", kind="fuse", improves="stability"):
    """Recognize Softmax in the form that subtracts the maximum."""

    @rule(
        """
        e = Exp(Sub(x, ReduceMax(x, first)))
        Div(e, ReduceSum(e, second))
        """
    )
    def softmax(self, op: Builder, x: Value, first: int, second: int) -> Value:
        need(first % rank(x) == second % rank(x), "the axes differ")
        return op.Softmax(x, axis=first)


class FuseConsecutiveLogSoftmax(
    RulePass, name="fuse_consecutive_log_softmax", kind="fuse", improves="stability"
):
    """Replace Log of Softmax by LogSoftmax, which is finite even for a vanishing probability."""

    @rule("Log(Softmax(x, axis=axis))")
    def log_softmax(self, op: Builder, x: Value, axis: int) -> Value:
        return op.LogSoftmax(x, axis=axis)
