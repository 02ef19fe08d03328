"""What a model must say, so that no other code asks which one it is."""

from typing import Protocol

import numpy as np


class Filler(Protocol):
    """A model fitted to one recording. Arrays are [channels, samples], in volts."""

    avoids_bursts: bool  # whether a neighbour is left out during its bursts

    @property
    def margin(self) -> int:
        """How many samples on either side of a cell can affect what is made of it."""

    def rebuild(
        self, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        """Set the `marked` cells of `data`, reading none that is `unusable`, as all marked are.

        `first` is the index of the first sample in its piece.
        """
