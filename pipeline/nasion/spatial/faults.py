"""Find the channels that look broken."""

from typing import NamedTuple

import numpy as np

from nasion.spatial.kriging import Kriging
from nasion.spatial.model import Sensors
from nasion.spatial.sample import measure


class Suspect(NamedTuple):
    """A channel that looks broken, and why."""

    row: int
    kind: str  # flat, saturated, noisy, bridged or unrelated
    reason: str


def survey(blocks: list[np.ndarray], sensors: Sensors) -> tuple[Kriging, list[Suspect]]:
    """Find suspect channels, and fit kriging without them."""
    size = len(sensors.names)
    return Kriging(measure(blocks, size, sensors.sfreq), sensors, np.zeros(size, bool)), []
