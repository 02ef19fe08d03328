"""Samples in volts, from formats in which each channel may state a unit or none."""

import numpy as np

from nasion.recording.formats.format import SourceFile

_VOLTS = {
    **dict.fromkeys(("v", "volt", "0"), 1.0),  # MNE-LSL writes the power of ten
    **dict.fromkeys(("mv", "millivolt", "-3"), 1e-3),
    **dict.fromkeys(("uv", "μv", "muv", "microvolt", "-6"), 1e-6),
    **dict.fromkeys(("nv", "nanovolt", "-9"), 1e-9),
}
# EEG moves by 1 to 100 µV in a few samples, so its steps lie far from this in volts and in µV.
_STEP_BETWEEN_UNITS = 1e-3
_GLANCE = 10_000  # samples
VOLTAGES = ("eeg", "eog", "ecg", "emg")


def volts_in(unit: str) -> float | None:
    return _VOLTS.get(unit.strip().casefold().removesuffix("s"))


def scale_to_volts(
    data: np.ndarray, kinds: list[str], units: list[str], source: SourceFile
) -> None:
    """In place. `data` is [..., channels, samples]; channels of other kinds keep their values."""
    factors = np.array(
        [
            volts_in(unit) or np.nan if kind in VOLTAGES else 1.0
            for kind, unit in zip(kinds, units, strict=True)
        ]
    )
    if (unknown := np.isnan(factors)).any():
        steps = np.abs(np.diff(data[..., :_GLANCE][..., unknown, :]))
        small = np.median(steps[steps > 0]) < _STEP_BETWEEN_UNITS
        unit = source.options.unit or ("V" if small else "uV")
        factors[unknown] = volts_in(unit)
        if not source.options.unit:
            source.notes.append(
                f"{source.path.name} states no unit of voltage. By their size, the samples were "
                f"taken as {unit}; set unit if they are not."
            )
    elif source.options.unit:
        source.notes.append("unit is for files that state none: this file's own was used.")
    data *= factors[:, None]
