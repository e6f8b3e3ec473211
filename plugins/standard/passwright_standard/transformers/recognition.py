"""What the passes that recognize an intermediate operator have in common."""

import numpy as np
import onnx_ir as ir

from passwright import Context, RulePass, Value, dtype, need
from passwright_standard.transformers.naming import ORIGINAL_NAMES, OriginalNames


class Recognition(RulePass, stage="fuse", before=["*"], kind="fuse"):
    """Notes the model's names first, for `restore_intermediates`."""

    def run(self, model: ir.Model, context: Context) -> int:
        if ORIGINAL_NAMES not in context.graph_attrs:
            context.graph_attrs[ORIGINAL_NAMES] = OriginalNames(context)
        return super().run(model, context)


def need_float32(x: Value, what: str) -> None:
    # In float16 a mask's minimum overflows when a score is added, and kernels differ there.
    need(dtype(x) == np.float32, f"{what} is not in float32")
