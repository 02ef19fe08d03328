"""Warnings that a glance at the samples gives."""

from typing import TYPE_CHECKING

import mne
import numpy as np

from nasion.recording.names import listing
from nasion.recording.samples import Samples

if TYPE_CHECKING:
    from nasion.recording.opening import Recording

_GLANCE = 256  # samples


def sample_warnings(recording: "Recording") -> list[str]:
    inst = recording.inst
    picks = mne.pick_types(inst.info, eeg=True, exclude=())
    start, stop = max(recording.pieces, key=lambda piece: piece[1] - piece[0])
    data = Samples(inst, picks, 0, recording.n_times).read(start, min(start + _GLANCE, stop))
    eeg = dict(zip((inst.ch_names[pick] for pick in picks), data, strict=True))
    marked = {recording.names[row] for row in {*recording.bad_rows, *recording.spans[:, 0]}}
    warnings = []
    good = [eeg[name].std() for name in recording.names if name not in marked]
    if good and np.median(good) > 0.5:
        warnings.append(
            f"The EEG swings by {np.median(good):.2g} V, so it is probably not in volts. It comes "
            "back in the unit that it was read in. For ZUNA or detect, scale it to volts first."
        )
    for group in (set(eeg), set(eeg) - set(inst.info["bads"]), set(eeg) & set(recording.names)):
        spread = [name for name in eeg if name in marked and name in group]
        if 0 < len(spread) < len(group) and _sums_to_zero(np.array([eeg[name] for name in group])):
            warnings.append(
                f"The data have an average reference that includes {listing(spread)}, so the other "
                "channels hold a share of the marked artefact, which a repair cannot take out. "
                "Re-reference the result, or repair before re-referencing."
            )
            break
    return warnings


def _sums_to_zero(data: np.ndarray) -> bool:
    # Loose enough for 16-bit files.
    return bool(np.abs(data.sum(axis=0)).mean() < 0.02 * np.median(data.std(axis=1)))
