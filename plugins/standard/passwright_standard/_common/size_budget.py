"""How much the passes of this pack may add to a file, which is promised to grow by 1% at most."""

NODE_BYTES = 32  # about what a node takes in a file, beside its names and attributes
LEAST_NODE_BYTES = 24  # what removing a node is sure to save, beside its name
SMALL_CONSTANT_BYTES = 128  # a constant up to this size costs no more than a node with its names
_SHARE = 200  # one part in this many of the weights may be added


def folding_allowance(weight_bytes: int) -> int:
    """The bytes that folded constants may add to a model with this much of weights."""
    return max(1024, weight_bytes // _SHARE)


def inlining_allowance(weight_bytes: int) -> int:
    """The bytes that copies of function bodies may add to a model with this much of weights."""
    return max(2048, weight_bytes // _SHARE)
