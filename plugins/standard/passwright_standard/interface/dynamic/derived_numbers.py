"""Numbers in arithmetic and in shapes that an exporter may have computed from a free size."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator

import onnx_ir as ir

from passwright import Trait, Value, attr, const, fact, traits
from passwright_standard.layout.axes import standard_name

Doubt = tuple[ir.Node, str]

_ARITHMETIC = Trait.ELEMENTWISE | Trait.UNARY
_PASSES_SCALE = _ARITHMETIC | Trait.MOVES_DATA | Trait.REDUCES
# Activations and normalizations are full of these.
_EVERYWHERE = (0, 0.5, 1, 2, math.sqrt(0.5), math.sqrt(2))
# The numbers in hard swish, in Gelu's approximations, and for the bytes of an image.
_WELL_KNOWN = (3, 6, 1 / 6, 0.044715, math.sqrt(2 / math.pi), 1.702, 255, 1 / 255, 127.5, 1 / 127.5)
_MASK = 1e4  # and above
_SMALL_EPSILON = 1e-3


def numbers_like_sizes(
    nodes: Iterable[ir.Node], sizes: Collection[int], *, is_batch: bool
) -> Iterator[Doubt]:
    """The nodes that compute with one of `sizes`, or with a simple function of one.

    Models often scale by a length, and the exporter merges that with other numbers. So unless the
    size is a batch, a factor must be one that is known from elsewhere.
    """
    for node in nodes:
        name, content = standard_name(node), fact(node.outputs[0]).content
        is_on_sizes = content and all(isinstance(each, int) for each in content)  # and is traced
        if is_on_sizes or not (traits(node) & _ARITHMETIC or name in ("Gemm", "ConstantOfShape")):
            continue
        scales = name in ("Mul", "Div", "Gemm")
        may_scale = scales or name in ("Cast", "ConstantOfShape", "Identity")
        for number in _numbers(node):
            if _is_among(number, _EVERYWHERE) or (scales and _scales_attention(node, number)):
                continue
            is_known = _is_among(number, _WELL_KNOWN) or abs(number) >= _MASK
            if is_batch and is_known:
                continue
            is_like_size = any(_is_among(number, _functions_of(n, may_scale)) for n in sizes)
            if is_like_size or (scales and not is_batch and not is_known):
                yield node, f"computes with a number, {number:g},"


def _functions_of(n: int, scales: bool) -> list[float]:
    counts = [n, n - 1, n + 1, n / 2, n // 2, 2 * n, (n - 1) / 2]
    if not scales:
        return counts
    factors = [*counts, n * n, math.sqrt(n), math.sqrt(n - 1), n / (n - 1), math.log(n)]
    return [*factors, *(1 / each for each in factors)]


def _is_among(number: float, others: Iterable[float]) -> bool:
    return any(math.isclose(abs(number), each, rel_tol=1e-3) for each in others)


def _numbers(node: ir.Node) -> list[float]:
    """The single numbers that a node computes with. An exponent is not taken for a size."""
    name = standard_name(node)
    if name == "Gemm":
        return [attr(node, "alpha")]
    if name == "ConstantOfShape":
        fill = attr(node, "value")
        return [] if fill is None else [float(fill.numpy().item())]
    found = map(_single_number, node.inputs[:1] if name == "Pow" else node.inputs)
    return [each for each in found if each is not None]


def _single_number(value: Value | None) -> float | None:
    """The number that a constant holds, once or many times."""
    constant = const(value)
    if constant is None or not constant.size:
        return None
    first = constant.head().reshape(-1)[0]
    return float(first) if constant.is_all(first) else None


def _scales_attention(node: ir.Node, number: float) -> bool:
    """Whether it is the root of the fixed length of a neighbouring MatMul's sums."""
    users = [each for user in node.successors() for each in (user, *user.successors())]
    for product in (*node.predecessors(), *users):
        if standard_name(product) == "MatMul" and product.inputs[0] is not None:
            [length] = (fact(product.inputs[0]).shape or (0,))[-1:]
            powers = (-0.5, -0.25, 0.5) if isinstance(length, int) and length else ()
            if _is_among(number, (int(length) ** power for power in powers)):
                return True
    return False


def scales_of_sum(total: ir.Node, varying: Collection[Value]) -> Iterator[Doubt]:
    """The constants that meet a sum along a free axis, and so may hold the number of its terms.

    They may be merged with other numbers, so their values prove nothing. The search ends at
    layers and bounded functions. `varying` has the values that depend on the inputs.
    """
    for node in _reachable(total, ir.Node.predecessors):
        if standard_name(node) in ("Mul", "Div") and _has_constant(node, varying, singly=True):
            yield node, "scales the terms of a sum along the axis by a constant"
    for node in _reachable(total, ir.Node.successors):
        if Trait.ELEMENTWISE in traits(node) and _has_constant(node, varying, singly=False):
            yield node, "combines a sum along the axis with a constant"


def _reachable(start: ir.Node, step: Callable[[ir.Node], Iterable[ir.Node]]) -> Iterator[ir.Node]:
    seen, pending = set(), list(step(start))
    while pending:
        node = pending.pop()
        if node not in seen and traits(node) & _PASSES_SCALE and Trait.BOUNDED not in traits(node):
            seen.add(node)
            yield node
            pending += step(node)


def _has_constant(node: ir.Node, varying: Collection[Value], *, singly: bool) -> bool:
    """Whether an operand is fixed, and more than a sign or a guard against dividing by 0."""
    if node.outputs[0] not in varying or standard_name(node) in ("Pow", "Where"):
        return False
    scales = standard_name(node) in ("Mul", "Div")
    for value in filter(None, node.inputs):
        number = _single_number(value)
        is_learned = singly and number is None and const(value) is not None
        is_idle = number is not None and (
            abs(number) == 1 or (abs(number) < _SMALL_EPSILON and not scales)
        )
        if value not in varying and not is_idle and not is_learned:
            return True
    return False
