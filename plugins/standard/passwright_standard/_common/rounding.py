"""Where regrouping float arithmetic would change more than the last bits."""

import numpy as np
import onnx_ir as ir

from passwright import Value, fact, need
from passwright_standard._common.numerics import Numbers

_LOOKAHEAD = 6
# No number comes out of these exact, or none depends on the elements.
_BLURS = frozenset(
    {"Exp", "Log", "Erf", "Tanh", "Sigmoid", "Softplus", "Softmax", "LogSoftmax", "Gelu", "Shape"}
    | {"Size", "LayerNormalization", "RMSNormalization", "InstanceNormalization"}
)
_STEPS = frozenset(
    {"Floor", "Ceil", "Round", "Mod", "Range", "Sign", "OneHot"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)


def need_smooth_readers(node: ir.Node) -> None:
    """Rounding or comparing turns a difference in the last bit into a whole step."""
    level = list(node.outputs)
    for _ in range(_LOOKAHEAD):
        leaves = any(value.is_graph_output() and value.graph is not node.graph for value in level)
        need(not leaves, "the result goes on through a subgraph, and may be rounded after it")
        uses = [use for value in level for use in value.uses()]
        need(
            not any(_steps(*use) for use in uses),
            "the result is rounded to a whole number or compared",
        )
        readers = dict.fromkeys(reader for reader, _ in uses if reader.op_type not in _BLURS)
        level = [value for reader in readers for value in reader.outputs if not _is_whole(value)]


def _steps(reader: ir.Node, index: int) -> bool:
    if reader.op_type in ("Cast", "CastLike"):
        return index == 0 and _is_whole(reader.outputs[0])
    return reader.op_type in _STEPS or (reader.op_type in ("Resize", "Upsample") and index > 0)


def _is_whole(value: Value) -> bool:
    kind = fact(value).dtype
    return kind is not None and not kind.is_floating_point()


def need_summable(first: Numbers, second: Numbers, ratio: float) -> None:
    """Whether `x + first + second` may add the constants first. `ratio` bounds first / second."""
    largest = np.abs(first).max(initial=0)
    # Adding and taking away something large is a way to round, which a merged sum would not.
    need(largest <= min(64 * np.abs(first + second).max(initial=0), 4096), "the constants cancel")
    # In x - 1 + epsilon, all that is left at x = 1 is the term that a merged sum would lose.
    is_kept = largest <= ratio * np.abs(second).max(initial=0)
    each_is_kept = ((second == 0) | (np.abs(first) <= 1e5 * np.abs(second))).all()
    need(is_kept and each_is_kept, "the second term would be rounded away")
