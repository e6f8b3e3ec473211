"""What the passes of this pack have in common."""

import numpy as np

from passwright import RulePass, Value, dtype, need

DOMAIN = "com.microsoft"


class Fusion(RulePass, kind="fuse", improves="both"):
    """Writes ONNX Runtime's own operators."""


def need_float32(x: Value, kernel: str) -> None:
    need(dtype(x) == np.float32, f"{kernel} is written only for float32")
