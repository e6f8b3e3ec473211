"""Gelu and its relatives."""

from passwright import Builder, Const, RulePass, Value, need, rank, rule, shape
from passwright_ort import operators as ort
from passwright_ort.layout import need_single


def need_row(x: Value, bias: Value) -> None:
    need(rank(x) and shape(bias) == shape(x)[-1:], "the bias is not exactly one value per feature")


class FuseGelu(
    RulePass, name="ort.fuse_gelu", needs=["recognize_gelu"], kind="fuse", improves="both"
):
    """Use BiasGelu or FastGelu, with the bias before it, or else ONNX Runtime's Gelu."""

    @rule("(Gelu | passwright.Gelu)(Add(x, bias), approximate=approximate)")
    def with_bias(self, op: Builder, x: Value, bias: Const, approximate: str) -> Value:
        need_single(x)
        need_row(x, bias.value)
        return op.call(ort.FastGelu if approximate == "tanh" else ort.BiasGelu, x, bias)

    @rule("passwright.Gelu(x, approximate=approximate)")
    def alone(self, op: Builder, x: Value, approximate: str) -> Value:
        need_single(x)
        need(rank(x), "the kernel takes no scalar")
        return op.call(ort.FastGelu if approximate == "tanh" else ort.Gelu, x)


class FuseQuickGelu(RulePass, name="ort.fuse_quick_gelu", kind="fuse", improves="both"):
    """Use QuickGelu for `x * sigmoid(alpha * x)`, which includes SiLU."""

    @rule("Mul(x, Sigmoid(x | Mul(x, alpha)))")
    def quick_gelu(self, op: Builder, x: Value, alpha: Const | None) -> Value:
        need_single(x)
        need(not alpha or (alpha.size == 1 and alpha.ndim <= rank(x)), "alpha is not one number")
        return op.call(ort.QuickGelu, x, alpha=alpha.item() if alpha else 1.0)
