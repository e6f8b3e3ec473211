"""MatMul and Gemm."""

import re

import numpy as np
import onnx_ir as ir

from passwright import (
    Builder,
    Const,
    Refusal,
    RulePass,
    Value,
    attr,
    axis,
    const,
    dtype,
    need,
    rank,
    rule,
    shape,
)
from passwright_standard._common.recognized_forms import is_dequantized
from passwright_standard._common.views import VIEW, viewed

# An equation such as bij,bjk->bik. The second operand may lack the batch.
_PRODUCT = re.compile(
    r"(?P<batch>\w*)(?P<row>\w)(?P<inner>\w),(?P=batch)?(?P=inner)(?P<column>\w)"
    r"->(?P=batch)(?P=row)(?P=column)"
)


class FuseMatmulAddBiasIntoGemm(
    RulePass, name="fuse_matmul_add_bias_into_gemm", kind="fuse", improves="compute"
):
    """Replace a product of matrices and the bias added to it by Gemm."""

    @rule("Add(product := MatMul(x, w), b)", rounds=True)
    def matmul_bias(self, op: Builder, product: Value, x: Value, w: Value, b: Value) -> Value:
        """MatMul(x, w) + b → Gemm(x, w, b)"""
        need(rank(x) == rank(w) == 2, "Gemm takes only matrices")
        need(not is_dequantized(x, w), "backends expect a quantized MatMul as it is")
        _need_bias(product, b)
        return op.Gemm(x, w, b)

    @rule("Add(gemm := Gemm(x, w, **_), b)", rounds=True)
    def gemm_bias(self, op: Builder, gemm: ir.Node, x: Value, w: Value, b: Value) -> Value:
        """Gemm(x, w) + b → Gemm(x, w, b)"""
        need(not is_dequantized(x, w), "backends expect a quantized Gemm as it is")
        _need_bias(gemm.outputs[0], b)
        return op.remake(gemm, x, w, b, beta=None)


def _need_bias(product: Value, b: Value) -> None:
    """Refuse unless Gemm can add `b` to this product."""
    need(dtype(product).kind == "f", "runtimes have Gemm only for floats")
    fits = all(size in (1, full) for size, full in zip(shape(b)[::-1], shape(product)[::-1]))
    need(rank(b) <= 2 and fits, "the bias may be larger than the product")


class FuseTransposeIntoGemm(
    RulePass, name="fuse_transpose_into_gemm", kind="fuse", improves="compute"
):
    """Let Gemm transpose its operands."""

    @rule("node = (Gemm | MatMul)(Transpose(a, perm=[1, 0]), b, c, **_)")
    def first(self, op: Builder, node: ir.Node, a: Value, b: Value, c: Value | None) -> Value:
        """MatMul(Transpose(a), b) → Gemm(a, b, transA=1)"""
        # With stored weights, MNN 3.6 gets transA wrong and onnxruntime's quantizer skips it.
        is_weight = const(b) or b.is_initializer() or is_dequantized(b)
        need(not is_weight or attr(node, "transA"), "Gemm would have both transA and weights")
        return _gemm(op, node, (a, b, c), "transA")

    @rule("node = (Gemm | MatMul)(a, Transpose(b, perm=[1, 0]), c, **_)")
    def second(self, op: Builder, node: ir.Node, a: Value, b: Value, c: Value | None) -> Value:
        """MatMul(a, Transpose(b)) → Gemm(a, b, transB=1)"""
        return _gemm(op, node, (a, b, c), "transB")


def _gemm(
    op: Builder, node: ir.Node, inputs: tuple[Value, Value, Value | None], flag: str
) -> Value:
    if node.op_type == "Gemm":
        return op.remake(node, *inputs, **{flag: 1 - node.attributes.get_int(flag, 0)})
    a, b, _ = inputs
    need(rank(a) == rank(b) == 2, "Gemm takes only matrices")
    need(dtype(a).kind == "f", "runtimes have Gemm only for floats")
    need(not is_dequantized(a, b), "backends expect a quantized MatMul as it is")
    return op.Gemm(a, b, **{flag: 1})


class EliminateReshapeAroundGemm(
    RulePass,
    name="eliminate_reshape_around_gemm",
    stage="simplify",
    kind="replace",
    improves="compute",
):
    """Use MatMul on whole tensors instead of flattening them for a product and restoring it."""

    @rule(
        f"""
        rows = {VIEW}(x, *_, **_)
        y = {VIEW}(Gemm(rows, w, b, transB=turned) | MatMul(rows, w), *_, **_)
        """,
        shared=["rows"],
        rounds=True,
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
        """Reshape(Gemm(Flatten(x), w, b)) → MatMul(x, w) + b"""
        need(rank(w) == 2 and rank(x) > 0, "the weights are not a matrix")
        depth, width = shape(w)[::-1] if turned else shape(w)
        need(
            shape(x)[-1] == depth and shape(y) == (*shape(x)[:-1], width),
            "the Reshapes regroup the rows",
        )
        need(b is None or shape(b) in ((), (1,), (width,)), "the bias is not one value per column")
        need(not turned or const(w), "the weights would need a Transpose")
        product: Value = op.MatMul(x, op.Transpose(w, perm=[1, 0]) if turned else w)
        return product if b is None else op.Add(product, b)

    @rule(
        f"""
        product = MatMul(left := ({VIEW}(a, *_, **_) | a), right := ({VIEW}(b, *_, **_) | b))
        y = {VIEW}(product, *_, **_)
        """
    )
    def batched(
        self, op: Builder, a: Value, b: Value, left: Value, right: Value, product: Value, y: Value
    ) -> Value:
        """Reshape(MatMul(Reshape(a), Reshape(b))) → MatMul(a, b), if only the batch is regrouped"""
        need(
            min(map(rank, (left, right, y))) >= 2, "MatMul has a vector for an operand or a result"
        )
        need(shape(y)[-2:] == shape(product)[-2:], "the Reshape after MatMul changes the matrices")
        batch = shape(y)[:-2]
        operands, loses_a_view = [], False
        for source, operand in ((a, left), (b, right)):
            own_batch, matrix = shape(operand)[:-2], shape(operand)[-2:]
            need(own_batch in ((), shape(product)[:-2]), "MatMul broadcasts a batch")
            operands.append(viewed(op, source, batch + matrix if own_batch else matrix))
            loses_a_view |= operands[-1] is source and source is not operand
        need(loses_a_view, "no operand of MatMul was reshaped from the result's batch")
        need(rank(product) > 2 or not batch, "MatMul has no batch to regroup")
        return op.MatMul(*operands)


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
        """Einsum("bij,bjk->bik", a, b) → MatMul(a, b)"""
        found = _PRODUCT.fullmatch(equation.replace(" ", ""))
        if found is None:
            raise Refusal("Einsum is not a plain product")
        letters = "".join(found.group("batch", "row", "inner", "column"))
        need(len(set(letters)) == len(letters), "Einsum repeats a letter")
        need(dtype(a).kind == "f", "runtimes have MatMul for fewer integer types")
        need(shape(a)[axis(a, -1)] == shape(b)[axis(b, -2)], "Einsum's summed axis may broadcast")
        return op.MatMul(a, b)


class FuseQkv(RulePass, name="fuse_qkv", kind="fuse", improves="compute"):
    """Merge three projections of one input into one product and a Split.

    It is not a default: the Split copies, and onnxruntime runs the result no faster.
    """

    @rule("Add(MatMul(x, q), a), Add(MatMul(x, k), b), Add(MatMul(x, v), c)")
    def with_bias(
        self, op: Builder, x: Value, q: Const, k: Const, v: Const, a: Const, b: Const, c: Const
    ) -> tuple[Value, ...]:
        """x @ q + a, x @ k + b, x @ v + c → Split(x @ Concat(q, k, v) + Concat(a, b, c))"""
        need([a.shape, b.shape, c.shape] == [w.shape[1:] for w in (q, k, v)], "a bias broadcasts")
        return _projected(op, x, [q, k, v], op.Concat(a, b, c, axis=0))

    @rule("a = MatMul(x, q)\nb = MatMul(x, k)\nc = MatMul(x, v)\na, b, c")
    def plain(
        self, op: Builder, x: Value, q: Const, k: Const, v: Const, a: Value
    ) -> tuple[Value, ...]:
        """x @ q, x @ k, x @ v → Split(x @ Concat(q, k, v))"""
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
