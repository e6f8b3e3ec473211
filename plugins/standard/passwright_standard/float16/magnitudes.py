"""What float16 can hold, and how the numbers in a constant compare with that."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from passwright import Const

SINGLE, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

HUGE = 2.0**15  # two of these overflow
TINY = 2.0**-14  # below it float16 loses digits
VANISHING = 2.0**-18  # below it float16 is off by a percent or more
LARGEST_COUNT = 2048  # float16 has every integer up to here
LARGEST_OFFSET = 32  # beside which float16 has data of size 1 to about a percent
WEIGHT_SIZE = 256  # elements, above which a constant is stored in float16 whichever node reads it


class Magnitudes(NamedTuple):
    """Of the finite elements other than 0."""

    least: float
    most: float

    @property
    def all_tiny(self) -> bool:
        return 0 < self.most < TINY


def magnitudes(blocks: Iterable[npt.NDArray[np.generic]]) -> Magnitudes:
    least, most = np.inf, 0.0
    for block in blocks:
        sizes = np.abs(block)
        most = max(most, float(sizes.max(initial=0, where=np.isfinite(sizes))))
        least = min(least, float(sizes.min(initial=np.inf, where=sizes > 0)))
    return Magnitudes(least, most)


def loses_margin(const: Const) -> bool:
    """Whether rounding moves a number much of its way to a whole one, as it does 0.9999."""
    numbers = const.numpy().astype(np.float64)
    numbers = numbers[np.abs(numbers) <= HUGE]
    whole = np.round(numbers)
    error = np.abs(numbers.astype(np.float16) - numbers)
    return bool(np.any((whole != 0) & (error > np.abs(numbers - whole) / 16)))


def loses_integers(blocks: Iterable[npt.NDArray[np.floating]]) -> bool:
    """Whether these are whole numbers, such as ids, of which float16 would round some."""
    is_rounded = False
    for block in blocks:
        if (block != np.round(block)).any():
            return False
        with np.errstate(over="ignore"):
            is_rounded |= bool((block.astype(np.float16) != block).any())
    return is_rounded


def is_lowest(const: Const | None) -> bool:
    """Whether it stands for "lower than anything", as float16's own lowest number can."""
    return const is not None and const.is_all(float(np.finfo(np.float32).min))
