"""Valid forms that some runtime gets wrong or runs worse, and that several rules could make."""

from passwright import Trait, Value, dtype, fact, need, traits


def is_single(value: Value) -> bool:
    """Whether a value is known to have one element."""
    sizes = fact(value).shape
    return sizes is not None and all(size == 1 for size in sizes)


def need_portable_where(if_true: Value, if_false: Value, result: Value) -> None:
    """MNN 3.6 gives garbage for a Where that broadcasts its last input against a tensor."""
    sizes = fact(if_false).shape
    is_full = sizes is not None and sizes == fact(result).shape
    need(
        is_full or is_single(if_true) or is_single(if_false),
        "Where would broadcast its last input, which MNN gets wrong",
    )


def need_gemm_with_bias(x: Value) -> None:
    """Refuse to give a bias to a Gemm of `x` where a runtime would then not load it."""
    need(dtype(x).kind == "f", "runtimes have Gemm only for floats")
    need(dtype(x).itemsize > 2, "tract does not load a float16 Gemm that has a bias")


def is_dequantized(*values: Value | None) -> bool:
    """Whether any value comes from a dequantizer. Backends match the operator that reads it."""
    sources = (value.producer() for value in values if value is not None)
    return any(node is not None and Trait.DEQUANTIZES in traits(node) for node in sources)


def need_no_gelu(x: Value) -> None:
    """Refuse to take the factor from a decomposed Gelu that lacks only its halving."""
    nodes = [node] if (node := x.producer()) else []
    for wanted in ("Mul", "Add"):
        nodes = [
            source for node in nodes if node.op_type == wanted for source in node.predecessors()
        ]
    need(
        not any(node.op_type in ("Erf", "Tanh") for node in nodes),
        "runtimes recognize a Gelu only with its factor",
    )
