"""What the passes of this pack have in common."""

import numpy as np
import onnx_ir as ir

from passwright import Context, RulePass, Value, dtype, need

DOMAIN = "com.microsoft"


class Fusion(RulePass, kind="fuse", improves="both"):
    """Writes ONNX Runtime's own operators, and says which release they need."""

    def finalize(self, model: ir.Model, context: Context) -> int:
        if DOMAIN in model.opset_imports:
            context.note("the fusions of the target ort need onnxruntime 1.23 or later")
        return 0


def need_float32(x: Value, kernel: str) -> None:
    need(dtype(x) == np.float32, f"{kernel} is written only for float32")
