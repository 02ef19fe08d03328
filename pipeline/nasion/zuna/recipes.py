"""From high-passed, average-referenced volts at 256 Hz to ZUNA's tokens, and back."""

from dataclasses import dataclass

import numpy as np

from nasion.zuna.filters import SFREQ

TOKEN = 32
WINDOW_SECONDS = 5
WINDOW = WINDOW_SECONDS * SFREQ
GAIN = 10  # tokens have a standard deviation of a tenth
_BOX = np.float32(0.12)  # metres from the head frame's origin to the outermost bin


@dataclass(frozen=True)
class Recipe:
    """How a checkpoint saw its data in training. The wrong one fails silently."""

    bins: int
    # ZUNA1.1 scales each channel of each window and clips. ZUNA1 has one scale per recording.
    per_channel: bool
    any_length: bool
    longest_gap: float  # seconds that it can fill where every channel is marked

    def tok_idx(self, positions: np.ndarray, steps: int) -> np.ndarray:
        """Return the x, y and z bin and the time step of each token, channel by channel."""
        scaled = (positions.astype(np.float32) + _BOX) / (2 * _BOX) * np.float32(self.bins)
        bins = np.floor(scaled).clip(0, self.bins - 1).repeat(steps, axis=0)
        return np.column_stack([bins, np.tile(np.arange(steps), len(positions))]).astype(np.int32)

    def scale(self, variance: np.ndarray, deviation: float) -> np.ndarray:
        """Return each channel's scale, from its variance here or the recording's deviation."""
        if self.per_channel:
            return np.sqrt(variance) + 1e-6
        return np.full(len(variance), deviation or 1e-6)

    def tokens(self, centred: np.ndarray, scale: np.ndarray, dropped: np.ndarray) -> np.ndarray:
        """Turn volts [channels, samples] into tokens [S, 32], with the `dropped` ones zero."""
        tokens = (centred / (GAIN * scale[:, None])).astype(np.float32).reshape(-1, TOKEN)
        tokens[dropped.ravel()] = 0
        return tokens.clip(-1, 1) if self.per_channel else tokens


def volts(tokens: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Turn tokens [S, 32] back into centred volts [channels, samples]."""
    return tokens.reshape(len(scale), -1) * (GAIN * scale[:, None].astype(float))


RECIPES = {
    "zuna1.1": Recipe(bins=100, per_channel=True, any_length=True, longest_gap=2.0),
    "zuna1": Recipe(bins=50, per_channel=False, any_length=False, longest_gap=0.0),
}
