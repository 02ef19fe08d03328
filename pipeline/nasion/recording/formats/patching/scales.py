"""Between volts and stored integers, and when a channel's range will not do for its repair."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nasion.recording.formats.patching.patch import Patch, Remarks
from nasion.recording.names import listing

# A range is fine enough if the repair spans this many steps (12 bits), or if its steps are at most
# twice those of the measured channels, which the repair was made from.
_ENOUGH_STEPS, _COARSER = 4096, 2


class Scale(NamedTuple):
    """Integers from `least` to `most` stand for (integer * step + offset) volts."""

    step: float
    offset: float
    least: int
    most: int

    def encode(self, volts: np.ndarray) -> np.ndarray:
        return np.rint((volts - self.offset) / self.step).clip(self.least, self.most)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return stored * self.step + self.offset

    def holds(self, extremes: tuple[float, float]) -> bool:
        stored = np.rint((np.array(extremes) - self.offset) / self.step)
        return bool(self.least <= stored.min() and stored.max() <= self.most)


def scale_of(dtype: np.dtype, step: float) -> Scale:
    """Of numbers that have a step and no offset."""
    limits = np.iinfo(np.int64 if dtype.kind == "f" else dtype)  # a float clips nothing
    return Scale(step, 0.0, int(limits.min), int(limits.max))


def ranges_to_change(patch: Patch, scales: Sequence[Scale]) -> dict[int, tuple[float, float]]:
    """For channels rebuilt whole that their range would clip or coarsen, the volts to hold."""
    usual = np.median([abs(scales[channel].step) for channel in patch.measured] or [0])
    needed = {}
    for channel in patch.extremes.keys() & set(patch.whole):
        scale, (low, high) = scales[channel], patch.extremes[channel]
        fine = abs(scale.step) <= max(_COARSER * usual, (high - low) / _ENOUGH_STEPS)
        if channel in patch.left:  # those cells must still fit
            if not scale.holds((low, high)):
                ends = scale.decode(np.array([scale.least, scale.most]))
                needed[channel] = min(low, ends.min()), max(high, ends.max())
        elif not (fine and scale.holds((low, high))):
            needed[channel] = low, high
    return needed


def range_remarks(patch: Patch, old: Sequence[Scale], new: Sequence[Scale]) -> Remarks:
    touched = sorted(patch.extremes)
    clipped = [patch.names[k] for k in touched if not new[k].holds(patch.extremes[k])]
    changed = [patch.names[k] for k in touched if new[k] != old[k]]
    warning = (
        f"{listing(clipped)}: in the input's format the repair is clipped, since it leaves the "
        "range that the file gives the channel. Mark the whole channel, or write .fif."
    )
    note = f"{listing(changed)}: given a new range, since the old would clip or coarsen the repair."
    return Remarks([warning] if clipped else [], [note] if changed else [])
