"""Warnings that a glance at the samples gives."""

import mne
import numpy as np

from nasion.recording.names import listing
from nasion.recording.samples import Samples
from nasion.recording.timeline import Inst

_GLANCE = 256  # samples
_NOT_VOLTS = 0.5  # a deviation thousands of times any EEG's, and below that of EEG in microvolts
_TOO_SMALL = 1e-9  # volts: below any amplifier's noise, as when volts are called microvolts
_ZERO_SUM = 0.02  # of a channel's deviation: loose enough for 16-bit files


def sample_warnings(
    inst: Inst, pieces: list[tuple[int, int]], working: list[str], marked: set[str]
) -> list[str]:
    """`working` names the channels that a repair uses, and `marked` those with any mark."""
    picks = mne.pick_types(inst.info, eeg=True, exclude=())
    start, stop = max(pieces, key=lambda piece: piece[1] - piece[0])
    data = Samples(inst, picks, 0, stop).read(start, min(start + _GLANCE, stop))
    eeg = dict(zip((inst.ch_names[pick] for pick in picks), data, strict=True))
    warnings = []
    good = [eeg[name].std() for name in working if name not in marked]
    if good and np.median(good) > _NOT_VOLTS:
        warnings.append(
            f"The EEG swings by {np.median(good):.2g} V, so it is probably not in volts. It comes "
            "back in the unit that it was read in. For ZUNA or detect, scale it to volts first."
        )
    elif good and 0 < np.median(good) < _TOO_SMALL:
        warnings.append(
            f"The EEG swings by {np.median(good):.2g} V, so its stated unit is probably wrong. It "
            "comes back as it was read. For ZUNA or detect, scale it to volts first."
        )
    for group in (set(eeg), set(eeg) - set(inst.info["bads"]), set(eeg) & set(working)):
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
    return bool(np.abs(data.sum(axis=0)).mean() < _ZERO_SUM * np.median(data.std(axis=1)))
