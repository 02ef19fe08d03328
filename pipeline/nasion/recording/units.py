"""Units of voltage: as files spell them, and by the size of the samples where a file is silent."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.samples import Samples
from nasion.recording.timeline import Inst

#: The channel types that hold voltages. All others keep the values that a file stores.
VOLTAGE_TYPES = ("eeg", "eog", "ecg", "emg", "seeg", "ecog", "dbs")
MICROVOLT = 1e-6
#: The standard deviation of a typical second of EEG lies between these, in volts.
EEG_SWING_V = 2e-6, 500e-6
#: So many values from the start of a recording, on all channels together, tell its unit.
JUDGED_VALUES = 2**22
#: The unit is in doubt if this share of the channels, and at least this many, fit a smaller one.
DOUBTING_SHARE, DOUBTING_CHANNELS = 0.25, 3

_GUESSES = {"V": 1.0, "mV": 1e-3, "uV": MICROVOLT}
_PREFIXES = {
    "": 1.0,
    **dict.fromkeys(("m", "milli"), 1e-3),
    **dict.fromkeys(("u", "μ", "mu", "mc", "micro", "mikro"), MICROVOLT),
    **dict.fromkeys(("n", "nano"), 1e-9),
}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_UNIT = re.compile(rf"({_NUMBER})?\s*({'|'.join(_PREFIXES)})[\s_-]?v(?:olts?)?")


def volts_in(unit: str) -> float | None:
    """The volts in one 'µV', 'Millivolts' or '0.1 uV', or None if `unit` is no voltage."""
    spelt = _UNIT.fullmatch(unicodedata.normalize("NFKC", unit).strip().casefold())
    return float(spelt[1] or 1) * _PREFIXES[spelt[2]] if spelt else None


@dataclass(frozen=True)
class UnstatedUnit:
    """Channels whose unit neither their file nor the options tell.

    A reader leaves their values as they are stored. The unit is judged only once the marks are
    known, because marked samples must decide nothing.
    """

    file_name: str
    volts: Sequence[float | None]  # in a 1 of each EEG or other voltage channel; None if unstated
    channels: Sequence[int]  # those channels' numbers in the recording
    scale: Callable[[list[int], float], None]  # multiplies some channels by a factor
    must_fit: bool = False  # whether to refuse samples whose size fits no unit

    def settle(self, samples: Samples, bad_rows: Collection[int], spans: np.ndarray) -> str:
        """Bring the channels to volts, and return a note. The marks count rows of `samples`."""
        unstated = [k for k, volts in zip(self.channels, self.volts, strict=True) if not volts]
        swings = _unmarked_swings(samples, unstated, bad_rows, spans)
        stated = Counter(filter(None, self.volts))
        if stated and not np.isfinite(swings).any():
            self.scale(unstated, stated.most_common(1)[0][0])
            return "Channels that state no unit were given the others' unit."
        unit = self._unit_by_size(swings)
        self.scale(unstated, _GUESSES[unit])
        return (
            f"The file states no unit of voltage. By their size, the samples were taken as {unit}; "
            "set unit if they are not."
        )

    def _unit_by_size(self, swings: np.ndarray) -> str:
        """The one unit in which a typical second swings as EEG does."""
        least, most = EEG_SWING_V
        typical, by_channel = np.nanmedian(swings), np.nanmedian(swings, axis=1)
        doubting = max(DOUBTING_CHANNELS, DOUBTING_SHARE * len(swings))
        problem = f"swings of {typical:.3g} fit none"
        for unit, volts in _GUESSES.items():
            if least <= typical * volts <= most:
                # Most channels may be dead, and the others sound in the next smaller unit.
                smaller = by_channel * volts / 1000
                if unit == "uV" or ((least <= smaller) & (smaller <= most)).sum() < doubting:
                    return unit
                problem = "its channels differ too much in size to tell it"
                break
        else:
            if not self.must_fit:
                return "V" if typical < least / _GUESSES["mV"] else "uV"
        raise InputError(
            f"{self.file_name} does not tell its unit, and {problem}. Set unit to V, mV or uV."
        )


def scale_loaded(
    inst: Inst, stated: Sequence[float | None], unit: str | None, file_name: str, notes: list[str]
) -> UnstatedUnit | None:
    """Bring a loaded recording to volts in place, and return what remains to be judged by size.

    `stated` has the volts in a 1 of each channel, where the file tells. `unit` tells the others.
    """

    def scale(channels: list[int], factor: float) -> None:
        for channel in channels:
            mne_private.loaded_samples(inst)[..., channel, :] *= factor

    channels = [k for k, kind in enumerate(inst.get_channel_types()) if kind in VOLTAGE_TYPES]
    if unit and all(stated[k] for k in channels):
        notes.append("unit is for files that state none: this file's own was used.")
    volts = [stated[k] or volts_in(unit or "") for k in channels]
    for channel, factor in zip(channels, volts, strict=True):
        scale([channel], factor or 1.0)
    return None if all(volts) else UnstatedUnit(file_name, volts, channels, scale)


def _unmarked_swings(
    samples: Samples, channels: list[int], bad_rows: Collection[int], spans: np.ndarray
) -> np.ndarray:
    """The standard deviation of each second, [channels, seconds]; NaN if it is marked or flat.

    The scalp electrodes among `channels` are taken, or else all, which then have no marks.
    """
    stop = min(samples.n_times, JUDGED_VALUES // len(samples.inst.ch_names) + 1)
    if rows := [row for row, channel in enumerate(samples.picks) if channel in channels]:
        data = samples.read(0, stop)
        for row, first, last in spans:
            data[row, first:last] = np.nan
        data = data[[row for row in rows if row not in bad_rows]]
    else:
        data = Samples(samples.inst, np.array(channels), 0, stop).read(0, stop)
    length = min(max(round(samples.inst.info["sfreq"]), 2), stop)
    seconds = data[:, : stop // length * length].reshape(len(data), stop // length, length)
    swings = np.nanstd(seconds, axis=2)
    return np.where(swings > 0, swings, np.nan)
