"""Bring what a file stores to volts: by each channel's unit, or by its size where it has none."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.format import SourceFile
from nasion.recording.names import is_electrode, is_not_eeg, listing
from nasion.recording.samples import Samples
from nasion.recording.timeline import Inst
from nasion.recording.units import MICROVOLT, VOLTAGE_TYPES, volts_in

#: The standard deviation of a typical second of EEG lies between these, in volts.
EEG_SWING_V = 2e-6, 500e-6
#: So many values from the start of a recording, on all channels together, tell its unit.
JUDGED_VALUES = 2**22
#: The unit is in doubt if this share of the channels, and at least this many, fit a smaller one.
DOUBTING_SHARE, DOUBTING_CHANNELS = 0.25, 3

_GUESSES = {"V": 1.0, "mV": 1e-3, "uV": MICROVOLT}


def bring_to_volts(
    source: SourceFile,
    names: Sequence[str],
    stated: Mapping[int, float | None],
    values: np.ndarray,
    *,
    must_fit: bool = False,
) -> None:
    """Multiply each voltage channel's entry of `values` by the volts of its unit, in place.

    A channel that states no unit gets the option `unit`, or else the unit of most electrodes, or
    else the one that fits the size of its samples. That last waits in `source.settle_unit` until
    the marks are known, because marked samples must decide nothing.

    Parameters
    ----------
    stated : dict
        By the number of each channel that holds a voltage, the volts of its unit, if it has one.
    values : array, shape (n_channels, ...)
        The samples of a loaded recording, or the gains of a lazy one.
    must_fit : bool
        Whether to refuse samples whose size fits no unit.
    """
    for channel, volts in stated.items():
        values[channel] *= volts or 1.0
    unstated = [channel for channel, volts in stated.items() if not volts]
    scalp = [k for k in stated if is_electrode(names[k])]
    scalp = scalp or [k for k in stated if not is_not_eeg(names[k])]
    usual, n_usual = [*Counter(filter(None, map(stated.get, scalp))).most_common(1), (0, 0)][0]

    def scale(volts: float) -> None:
        for channel in unstated:
            values[channel] *= volts

    def as_the_others() -> str:
        scale(usual)
        whose = listing(names[channel] for channel in unstated)
        return f"{whose}: no unit is stated, so the others' was taken."

    def by_size(samples: Samples, bad_rows: Collection[int], spans: np.ndarray) -> str:
        swings = _unmarked_swings(samples, unstated, bad_rows, spans)
        if usual and not np.isfinite(swings).any():
            return as_the_others()
        scale(_GUESSES[unit := _unit_by_size(swings, source.path.name, must_fit)])
        return (
            f"The file states no unit of voltage. By their size, the samples were taken as {unit}; "
            "set unit if they are not."
        )

    if option := volts_in(source.options.unit or ""):
        scale(option)
        if not unstated:
            source.notes.append("unit is for files that state none: this file's own was used.")
    elif unstated and n_usual >= max(1, len(set(unstated) & set(scalp))):
        source.notes.append(as_the_others())
    elif unstated:
        source.settle_unit = by_size


def scale_loaded(source: SourceFile, inst: Inst, volts: Sequence[float | None]) -> None:
    """`bring_to_volts` for a loaded recording, given what each of its channels states."""
    kinds = enumerate(inst.get_channel_types())
    stated = {channel: volts[channel] for channel, kind in kinds if kind in VOLTAGE_TYPES}
    by_channel = np.moveaxis(mne_private.loaded_samples(inst), -2, 0)
    bring_to_volts(source, inst.ch_names, stated, by_channel)


def _unit_by_size(swings: np.ndarray, file_name: str, must_fit: bool) -> str:
    """The one unit in which a typical second swings as EEG does."""
    least, most = EEG_SWING_V
    typical, by_channel = np.nanmedian(swings), np.nanmedian(swings, axis=1)
    unit = next((x for x, volts in _GUESSES.items() if least <= typical * volts <= most), None)
    if unit is None and not must_fit:
        return "V" if typical < least / _GUESSES["mV"] else "uV"
    problem = f"swings of {typical:.3g} fit none"
    if unit:
        # Most channels may be dead, and the others sound in the next smaller unit.
        smaller = by_channel * _GUESSES[unit] / 1000
        n_doubting = ((least <= smaller) & (smaller <= most)).sum()
        if unit == "uV" or n_doubting < max(DOUBTING_CHANNELS, DOUBTING_SHARE * len(swings)):
            return unit
        problem = "its channels differ too much in size to tell it"
    raise InputError(f"{file_name} does not tell its unit, and {problem}. Set unit to V, mV or uV.")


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
