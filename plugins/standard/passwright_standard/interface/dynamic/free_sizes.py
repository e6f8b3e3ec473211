"""Sizes that are being freed, and where they lie in the axes of a tensor."""

from typing import NamedTuple

from passwright import Dim, Value


class FreeSize(NamedTuple):
    """A size that was fixed at `old`. At run time it is that of `axis` in `source`.

    It has a name if it is an input's, and none if it is derived, as a convolution's width is.
    """

    source: Value
    axis: int
    old: int
    name: str | None = None


class Factor(NamedTuple):
    """A free size within an axis, which a Reshape may have merged with others around it."""

    size: FreeSize
    outer: Dim = 1
    inner: Dim = 1

    @property
    def is_whole_axis(self) -> bool:
        return self.outer == 1 and self.inner == 1

    def agrees_with(self, other: "Factor") -> bool:
        """Whether two axes that now have one size will keep their elements paired."""
        names = {self.size.name, other.size.name} - {None}
        return len(names) <= 1 and (self.outer, self.inner) == (other.outer, other.inner)


FreeAxes = dict[int, tuple[Factor, ...]]  # of one tensor, by axis
