"""The functions of onnxsim, onnxslim and onnxoptimizer, so that switching is one import."""

from passwright.compat import onnxoptimizer, onnxsim, onnxslim

__all__ = ["onnxoptimizer", "onnxsim", "onnxslim"]
