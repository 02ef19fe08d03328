"""What ZUNA is shown of a recording's channels: electrodes, against their average.

On an ordinary cap each channel is an electrode. Where channels are pairs, as in a bipolar chain,
the electrodes' potentials are estimated first, and references such as M1 are left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nasion.dsp import Sensors

#: The average of fewer chosen electrodes would take most of their own signal out.
MIN_AVERAGED_ELECTRODES = 3
ESTIMATED = (
    "The channels are pairs of electrodes, so ZUNA was given the electrodes' estimated potentials. "
    "Only an electrode of which every channel is marked was hidden from it."
)


@dataclass(frozen=True, eq=False)
class WindowChannels:
    """The rows of ZUNA's windows.

    Attributes
    ----------
    positions : array, shape (n_electrodes, 3)
        Metres in the head frame.
    from_channels : array, shape (n_electrodes, n_channels)
        The weights that give the potentials, against their average.
    to_channels : array, shape (n_channels, n_electrodes)
        What a change of each electrode adds to each channel.
    is_recorded : array of bool, shape (n_electrodes,)
        The others were added.
    """

    names: Sequence[str]
    positions: np.ndarray
    from_channels: np.ndarray
    to_channels: np.ndarray
    is_recorded: np.ndarray

    @classmethod
    def of(cls, sensors: Sensors, n_recorded: int, chosen: Sequence[int] | None = None) -> Self:
        """Return the electrodes of all channels, or of the `chosen` rows and in their order.

        The rows from `n_recorded` on were added, and do not count toward the average. But chosen
        electrodes all do, so that recordings of different caps get the same reference.
        """
        pairs, n_channels = sensors.pairs, len(sensors.names)
        matrix = pairs.matrix if pairs else np.eye(n_channels)
        potentials = pairs.potentials(np.ones(n_channels, bool)) if pairs else matrix
        ends = (abs(matrix) > 1 / 2) & ~sensors.derivation.references
        rows = range(n_channels) if chosen is None else chosen
        shown = list(dict.fromkeys(np.nonzero(ends[list(rows)])[1].tolist()))

        is_recorded = ends[:n_recorded].any(axis=0)
        has_own_average = chosen is not None and len(shown) >= MIN_AVERAGED_ELECTRODES
        average = potentials[shown if has_own_average else is_recorded].mean(axis=0)
        names = list(sensors.electrodes.names)
        for row in rows:
            if matrix[row].min() > -1 / 2:  # a channel of one electrode, as the user spelt it
                names[matrix[row].argmax()] = sensors.names[row]
        return cls(
            names=[names[one] for one in shown],
            positions=sensors.electrodes.positions[shown],
            from_channels=potentials[shown] - average,
            to_channels=matrix[:, shown],
            is_recorded=is_recorded[shown],
        )

    @property
    def channels(self) -> np.ndarray:
        """Which channels each electrode is in, as bool (n_electrodes, n_channels)."""
        return abs(self.to_channels.T) > 1 / 2

    def lost(self, marked: np.ndarray) -> np.ndarray:
        """Return where all of an electrode's channels are in a mask (n_channels, n_times)."""
        return np.array([marked[own].all(axis=0) for own in self.channels])

    def variances(self, of_channels: np.ndarray) -> np.ndarray:
        """Return each electrode's error variance, which each of its channels shows in full."""
        return self.channels @ of_channels / self.channels.sum(axis=1)

    def gains(self, scaling: np.ndarray, missing: np.ndarray, lost: np.ndarray) -> np.ndarray:
        """Restate matrices (n_bands, n, n) on the `missing` channels for the `lost` electrodes."""
        to_missing = self.to_channels[missing][:, lost]
        return np.linalg.pinv(to_missing) @ scaling @ to_missing
