"""MatMul and Gemm."""

import re

import numpy as np
import onnx_ir as ir

from passwright import Builder, Const, RulePass, Value, const, dtype, need, rank, rule, shape
from passwright_standard._common.views import VIEW


class FuseMatmulAddBiasIntoGemm(
    RulePass, name="fuse_matmul_add_bias_into_gemm", kind="fuse", improves="compute"
):
    """Replace a product of matrices and the bias added to it by Gemm."""

    @rule("Add(product := MatMul(x, w), b)")
    def matmul_bias(self, op: Builder, product: Value, x: Value, w: Value, b: Value) -> Value:
        need(rank(x) == rank(w) == 2, "Gemm takes only matrices")
        need(dtype(x).kind == "f", "runtimes have Gemm only for floats")
        fits = all(size in (1, full) for size, full in zip(shape(b)[::-1], shape(product)[::-1]))
        need(rank(b) <= 2 and fits, "the bias may be larger than the product")
        need(not _is_quantized(x, w), "backends expect a quantized MatMul as it is")
        return op.Gemm(x, w, b)


def _is_quantized(*values: Value) -> bool:
    return any(node and node.op_type == "DequantizeLinear" for node in map(Value.producer, values))


class FuseTransposeIntoGemm(
    RulePass, name="fuse_transpose_into_gemm", kind="fuse", improves="compute"
):
    """Let Gemm transpose its operands."""

    @rule("node = (Gemm | MatMul)(Transpose(a, perm=[1, 0]), b, c, **_)")
    def first(self, op: Builder, node: ir.Node, a: Value, b: Value, c: Value | None) -> Value:
        return _gemm(op, node, (a, b, c), "transA")

    @rule("node = (Gemm | MatMul)(a, Transpose(b, perm=[1, 0]), c, **_)")
    def second(self, op: Builder, node: ir.Node, a: Value, b: Value, c: Value | None) -> Value:
        return _gemm(op, node, (a, b, c), "transB")


def _gemm(
    op: Builder, node: ir.Node, inputs: tuple[Value, Value, Value | None], flag: str
) -> Value:
    if node.op_type == "Gemm":
        return op.remake(node, *inputs, **{flag: 1 - node.attributes.get_int(flag, 0)})
    a, b, _ = inputs
    need(rank(a) == rank(b) == 2, "Gemm takes only matrices")
    need(dtype(a).kind == "f" and not _is_quantized(a, b), "runtimes have Gemm only for floats")
    return op.Gemm(a, b, **{flag: 1})


class EliminateReshapeAroundGemm(
    RulePass,
    name="eliminate_reshape_around_gemm",
    stage="simplify",
    kind="replace",
    improves="compute",
):
    """Use MatMul on the whole tensor instead of flattening it for Gemm and restoring it."""

    @rule(
        f"""
        rows = {VIEW}(x, *_, **_)
        y = {VIEW}(Gemm(rows, w, b, transB=turned) | MatMul(rows, w), *_, **_)
        """,
        shared=["rows"],
    )
    def unflatten(
        self,
        op: Builder,
        x: Value,
        rows: Value,
        y: Value,
        w: Value,
        b: Value | None,
        turned: int | None,
    ) -> Value:
        need(rank(w) == 2 and rank(x) > 0, "the weights are not a matrix")
        depth, width = shape(w)[::-1] if turned else shape(w)
        need(
            shape(x)[-1] == depth and shape(y) == (*shape(x)[:-1], width), "the rows are regrouped"
        )
        need(b is None or shape(b) in ((), (1,), (width,)), "the bias is not one value per column")
        need(not turned or const(w), "the weights would need a Transpose")
        product: Value = op.MatMul(x, op.Transpose(w, perm=[1, 0]) if turned else w)
        return product if b is None else op.Add(product, b)


class ReplaceEinsumWithMatmul(
    RulePass,
    name="replace_einsum_with_matmul",
    stage="simplify",
    kind="replace",
    improves="compute",
):
    """Replace an Einsum that is a batched product, as it stands, by MatMul."""

    @rule("Einsum(a, b, equation=equation)")
    def product(self, op: Builder, a: Value, b: Value, equation: str) -> Value:
        found = re.fullmatch(r"(\w*)(\w)(\w),(\1|)\3(\w)->\1\2\5", equation.replace(" ", ""))
        letters = "".join(found.group(1, 2, 3, 5)) if found else "??"
        need(len(set(letters)) == len(letters), "it is not a plain product")
        need(dtype(a).kind == "f", "runtimes have MatMul for fewer integer types")
        need(shape(a)[-1] == shape(b)[-2], "the summed axis may broadcast")
        return op.MatMul(a, b)


class FuseQkv(RulePass, name="fuse_qkv", kind="fuse", improves="compute"):
    """Merge three projections of one input into one product and a Split.

    It is not a default: the Split copies, and onnxruntime runs the result no faster.
    """

    @rule("Add(MatMul(x, q), a), Add(MatMul(x, k), b), Add(MatMul(x, v), c)")
    def with_bias(
        self, op: Builder, x: Value, q: Const, k: Const, v: Const, a: Const, b: Const, c: Const
    ) -> tuple[Value, ...]:
        need([a.shape, b.shape, c.shape] == [w.shape[1:] for w in (q, k, v)], "a bias broadcasts")
        return _projected(op, x, [q, k, v], op.Concat(a, b, c, axis=0))

    @rule("a = MatMul(x, q)\nb = MatMul(x, k)\nc = MatMul(x, v)\na, b, c")
    def plain(
        self, op: Builder, x: Value, q: Const, k: Const, v: Const, a: Value
    ) -> tuple[Value, ...]:
        readers = a.consumers()
        has_bias = (
            len(readers) == 1 and readers[0].op_type == "Add" and any(map(const, readers[0].inputs))
        )
        need(not has_bias, "the biases are to be merged too")
        return _projected(op, x, [q, k, v], None)


def _projected(
    op: Builder, x: Value, weights: list[Const], bias: Value | None
) -> tuple[Value, ...]:
    need(all(w.ndim == 2 for w in weights), "the weights are not matrices")
    product = op.MatMul(x, op.Concat(*weights, axis=1))
    widths = np.array([w.shape[1] for w in weights])
    return op.Split(product if bias is None else op.Add(product, bias), widths, axis=-1, outputs=3)
