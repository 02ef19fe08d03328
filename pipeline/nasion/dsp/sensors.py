"""Where a recording's electrodes are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TINY = 1e-60  # V², so that silence has a power too
EYES = np.array([[-0.025, 0.075, -0.005], [0.025, 0.075, -0.005]])  # metres in the head frame


@dataclass(frozen=True, eq=False)
class Sensors:
    """The EEG electrodes of one recording, in the order of the data's rows."""

    names: Sequence[str]
    positions: np.ndarray  # [channels, 3], metres in the head frame
    origin: np.ndarray  # [3], centre of the sphere fitted to the head
    sfreq: float
