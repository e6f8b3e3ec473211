"""The error for an unequal result, apart from the verifier, which is loaded on demand."""

from __future__ import annotations

import onnx_ir as ir

from passwright._debug.bisection import Blame
from passwright._support.errors import Picklable
from passwright._verify.verification import Verification


class VerificationError(Picklable, ir.passes.PassError):
    """The result differs from the original, or could not be compared with it."""

    def __init__(self, verification: Verification, blame: Blame | None = None) -> None:
        lines = [f"{verification.verdict}: {verification.reason}"]
        lines += [f"tolerance: {verification.tolerance}"] if verification.tolerance else []
        lines += [f"the first bad one is {blame}"] if blame else []
        lines += [f"reproducer: {blame.reproducer}"] if blame and blame.reproducer else []
        super().__init__("\n".join(lines))
        self.verification, self.blame = verification, blame
