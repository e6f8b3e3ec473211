"""What a node does to the axes of its tensors, stated as an Einsum would state it."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

Labels = Sequence[Hashable]


class Setting(NamedTuple):
    """An attribute or an input that refers to axes of the first input, by their numbers."""

    place: str | int
    """The name of the attribute, or the index of the input."""
    kind: Literal["axis", "axes", "entries"]
    """It is one axis, or a list of them, or it has one or two entries for every axis."""
    axes: Sequence[int] = ()


@dataclasses.dataclass(frozen=True)
class Axes:
    """A label for each axis of a node's inputs and results. Axes that correspond share a label.

    A label that the first result lacks is reduced. None labels an axis that corresponds to no
    other, such as one of a list of settings.
    """

    inputs: Sequence[Labels]
    outputs: Sequence[Labels]
    mixed: Collection[Hashable] = ()
    """The labels along which an element depends on others, or on its position."""
    resized: Collection[Hashable] = ()
    """Likewise, and the axes with such a label may differ in size."""
    broadcast: Mapping[int, Collection[Hashable]] = dataclasses.field(default_factory=dict)
    """By input: the labels along which it may have a size of 1, or no axis."""
    movable: int = 0
    """How many leading axes may be reordered or left out, if the `settings` are restated."""
    settings: Sequence[Setting] = ()
    states_sizes: bool = False
    """Whether an input lists the sizes of the result, as Reshape's does."""

    def is_independent(self, label: Hashable) -> bool:
        """Whether each slice of the results along `label` depends only on that of the inputs."""
        if label is None or label in self.mixed or label in self.resized:
            return False
        return (
            all(label in labels for labels in self.outputs if labels) and label in self.outputs[0]
        )

    def places(self, label: Hashable) -> list[tuple[int, int]]:
        """Each input and axis that has the label."""
        return [
            (index, axis)
            for index, labels in enumerate(self.inputs)
            for axis, each in enumerate(labels)
            if each == label
        ]


def view_axes(source: Sequence[Any], result: Sequence[Any]) -> Axes:
    """The axes that a view merges or splits share a label. Of size 1, only a batch has one."""
    labels: tuple[list[Hashable], ...] = [None] * len(source), [None] * len(result)
    resized = []
    for label, group in enumerate(_groups(source, result)):
        for side, axes in zip(labels, group):
            for axis in axes:
                side[axis] = label
        if [source[axis] for axis in group[0]] != [result[axis] for axis in group[1]]:
            resized.append(label)
    if source[:1] == result[:1] == (1,):
        labels[0][0] = labels[1][0] = "batch"
    return Axes([labels[0]], [labels[1]], resized=resized, states_sizes=True)


def _groups(source: Sequence[Any], result: Sequence[Any]) -> list[tuple[list[int], list[int]]]:
    """The smallest runs of axes on either side that hold the same elements."""
    left = [axis for axis, size in enumerate(source) if size != 1]
    right = [axis for axis, size in enumerate(result) if size != 1]
    groups = []

    def take_first() -> bool:
        for m, n in itertools.product(range(1, len(left) + 1), range(1, len(right) + 1)):
            if math.prod(source[a] for a in left[:m]) == math.prod(result[a] for a in right[:n]):
                groups.append((left[:m], right[:n]))
                del left[:m], right[:n]
                return True
        return False

    for _ in ("from the front", "from the back"):
        while take_first():
            pass
        left.reverse()
        right.reverse()
    # What is left in between is one group, even if the analysis cannot name its size.
    return [*groups, (left, right)] if left or right else groups
