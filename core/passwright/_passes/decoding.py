"""What a pass can ask about the loop in which its model generates text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from passwright._runtime.runtime import Feed
from passwright._runtime.session import Session

DECODING = "passwright.decoding"  # in `graph.meta`


class Divergence(NamedTuple):
    """How the distribution of the next token differs from the original's, for each token."""

    kl: npt.NDArray[np.float64]
    same_top: npt.NDArray[np.bool_]


class Decoding(Protocol):
    """The loop of a folder, as one of its models sees it. Its texts are made on demand."""

    @property
    def name(self) -> str:
        """The model's file in the folder."""

    @property
    def share(self) -> float:
        """The part of the folder's budget that this model and the earlier ones may spend."""

    @property
    def texts(self) -> int:
        """How many texts the original has generated. It raises if the user must give inputs."""

    def feeds(self, text: int) -> Sequence[Feed]:
        """Inputs that this model gets for a text."""

    def samples(self) -> Sequence[Feed]:
        """The feeds of a few texts, or none if the user must give inputs."""

    def step(self) -> Feed:
        """The inputs of a typical run, on which to time the model."""

    def compare(
        self,
        session: Session,
        texts: Iterable[int],
        *,
        stepwise: bool = True,
        inputs: Feed | None = None,
        alone: bool = False,
    ) -> Divergence:
        """Run the loop on the original's tokens, with `session` in the place of this model.

        The folder's earlier models are their results by then, unless it is to be judged `alone`.
        Without `stepwise`, a text takes one run where the model allows it. `inputs` are further
        inputs of `session`.
        """

    def declare_kl(self, bound: float) -> None:
        """State that the pass is lossy: the folder's mean KL divergence may reach this."""
