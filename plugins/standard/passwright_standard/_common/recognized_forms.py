"""Forms that runtimes recognize and run faster, and that several rules could break up."""

from passwright import Trait, Value, need, traits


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
