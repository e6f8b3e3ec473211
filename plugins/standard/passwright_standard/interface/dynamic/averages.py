"""Recognizing a mean in which the exporter has written the number of its terms as a constant."""

import math

from passwright import Context, Value
from passwright_standard.interface.dynamic.node_view import Site
from passwright_standard.layout.axes import standard_name

_SUMS = ("ReduceSum", "ReduceSumSquare", "ReduceL1")


def averaged_sum(site: Site, context: Context) -> Value | None:
    """The sum that this node divides by a constant which equals its number of terms, if any."""
    name = standard_name(site.node)
    if name not in ("Div", "Mul"):
        return None
    for total, factor in [site.inputs, site.inputs[::-1]] if name == "Mul" else [site.inputs]:
        source, constant = total and total.producer(), context.const(factor)
        if not (source and standard_name(source) in _SUMS and constant and constant.size == 1):
            continue
        summing = Site(source, context)
        sizes = [
            math.prod(size for size in shape if isinstance(size, int))
            for shape in (summing.shape(), summing.result_shape())
        ]
        terms, number = sizes[0] / max(sizes[1], 1), float(constant.numpy().item())
        if terms > 1 and math.isclose(number, terms if name == "Div" else 1 / terms, rel_tol=1e-3):
            return total
    return None
