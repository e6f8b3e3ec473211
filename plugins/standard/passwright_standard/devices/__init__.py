"""Preparing a model for a device: its kernels, and the parts of the graph that it runs."""
