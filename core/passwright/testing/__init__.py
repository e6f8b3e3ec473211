"""Checks for pack authors: the ones that the standard passes get. They need onnxruntime."""

from passwright.testing._contract import check_pass
from passwright.testing._golden import GoldenCase, golden_cases

__all__ = ["GoldenCase", "check_pass", "golden_cases"]
