"""What MNN computes rightly, but more slowly than another form."""

import onnx_ir as ir

from passwright import Builder, Context, Pass, Value, need, rule


class MultiplySquares(Pass, name="mnn.multiply_squares", stage="fuse"):
    """Square by a Mul, which is faster in MNN than a Pow."""

    def run(self, model: ir.Model, context: Context) -> int:
        return context.apply([square])


@rule("y = Pow(x, 2)")
def square(op: Builder, x: Value, y: Value) -> Value:
    """Pow(x, 2) → x * x"""
    is_averaged = any(user.op_type == "ReduceMean" for user in y.consumers())
    need(not is_averaged, "MNN recognizes a normalization by its Pow and ReduceMean")
    return op.Mul(x, x)
