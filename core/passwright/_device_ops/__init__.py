"""Kernels: operators of a device, each declared once by the patterns that it replaces."""
