"""A calibration: the cross-spectra of one cap on one head, from a run in which it worked."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nasion.detection import screen
from nasion.dsp import LEVEL, MAX_SCORED_HZ, TINY, Derivation, Pairs
from nasion.dsp.gaussian import condition, diagonal, submatrices
from nasion.errors import InputError
from nasion.recording import Index, Wiring, listing
from nasion.repair.covariance import band_mixture, cross_spectra, initial_cross_spectra
from nasion.summary import Calibrated, Summary

if TYPE_CHECKING:
    from nasion.repair.spatial_fit import SpatialFit

#: A calibration and a recording must share so many working channels.
MIN_KNOWN_CHANNELS = 3
#: With less clean signal than the first a calibration is refused, and than the second, warned of.
MIN_SECONDS, SHORT_SECONDS = 5, 20
#: The summary warns of a calibration that gets less weight than this.
DOUBTFUL_WEIGHT = 0.5
#: The share that is kept of a cross-spectrum's imaginary part, which is noisier than its real part.
LAG_SHARE = 0.7
#: A working channel with at most this share of the median power is the reference electrode.
REFERENCE_POWER_SHARE = 1e-6
#: Shares of the mean variance that are added before an inverse: to predict the channels that a
#: frame hides, and to compare the sizes of bands.
PREDICTION_RIDGE, WHITENING_RIDGE = 1e-3, 0.01
#: A neighbouring band's weight falls by a factor of e with each so many bands of distance.
NEIGHBOUR_SCALE_BANDS = 2


@dataclass(frozen=True, eq=False)
class CalibrationFit:
    """What a calibration learnt. The fields' names are those of its file."""

    ch_names: list[str]  # every channel of the recording, EEG or not
    bads: list[str]  # EEG channels that were marked throughout
    sfreq: float
    seconds: float  # of signal that it learnt from
    names: list[str]  # the EEG channels, which the arrays follow
    positions: np.ndarray  # (n_channels, 3), metres in the head frame
    offsets: np.ndarray  # (n_channels,), volts
    known: np.ndarray  # bool (n_channels,), those that worked
    reference: np.ndarray  # bool (n_channels,), one that worked and yet was flat
    hertz: np.ndarray  # (n_bands,), each band's lowest frequency
    spectra: np.ndarray  # complex (n_bands, n_known, n_known), V², as `derivation.centre` gives
    warnings: list[str] = field(default_factory=list)  # of what was wrong with the recording
    pairs: Pairs | None = None  # unless all channels have one common reference

    @cached_property
    def derivation(self) -> Derivation:
        return self.pairs or Derivation(self.positions)

    def rows_of(self, names: Sequence[str]) -> np.ndarray:
        """Return the row of each name, however it is spelt, or -1. No row is given twice."""
        index, rows = Index(self.names), np.full(len(names), -1)
        for at in sorted(range(len(names)), key=lambda at: names[at] not in self.names):
            found = [self.names.index(name) for name in index.matches(names[at])]
            if len(found) == 1 and found[0] not in rows:
                rows[at] = found[0]
        return rows

    def rows_marked_by(self, name: str) -> list[int]:
        """Return the rows that a name stands for. Among pairs, an electrode means all of its."""
        if (pairs := self.pairs) and name not in self.names:
            wiring = Wiring(pairs.positions, list(pairs.names), pairs.matrix, pairs.is_reference)
            return wiring.rows_of(name)
        return [row for row in self.rows_of([name]).tolist() if row >= 0]

    def select(
        self, names: Sequence[str], positions: np.ndarray, pairs: Pairs | None = None
    ) -> "CalibrationFit":
        """Return this for another list of channels, or raise an InputError if too few are known."""
        rows = self.rows_of(names)
        known = (rows >= 0) & self.known[rows]
        if known.sum() < MIN_KNOWN_CHANNELS:
            raise InputError(
                f"The calibration shares {known.sum()} working channels with this recording, and "
                f"needs {MIN_KNOWN_CHANNELS}: it has {listing(self.names)}. Calibrate on the same "
                "cap, with the same names."
            )
        spectra = submatrices(self.spectra, (self.known.cumsum() - 1)[rows[known]])
        return replace(
            self,
            names=list(names),
            positions=positions,
            offsets=np.where(rows >= 0, self.offsets[rows], self.offsets.mean()),
            known=known,
            reference=known & self.reference[rows],
            spectra=(pairs or Derivation(positions)).centre(spectra),
            pairs=pairs,
        )

    def bands_at(self, hertz: np.ndarray) -> np.ndarray:
        """Return the nearest band to each of some others, which another rate may have moved."""
        return abs(hertz[:, None] - self.hertz).argmin(axis=1)

    def covariances(self, hertz: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """Return each band's covariance twice: as measured, and as its neighbouring bands have it.

        The second is steadier, since it rests on more of the signal.

        Parameters
        ----------
        hertz : array, shape (n_bands,)
            The lowest frequency of each band that is wanted.
        fields : array, shape (n_bands, n_channels, n_channels)
            The covariances under which the channels that are not known are kriged.

        Returns
        -------
        covariances : complex array, shape (2, n_bands, n_channels, n_channels)
        """
        measured = self.spectra.real + 1j * LAG_SHARE * self.spectra.imag
        learnt = np.stack([measured, self._from_neighbouring_bands()])[:, self.bands_at(hertz)]
        if self.known.all():
            return learnt
        unknown = np.flatnonzero(~self.known)
        weights, errors = condition(self.derivation.invert(fields), unknown)
        mixing = np.tile(np.eye(len(self.known)), (len(fields), 1, 1))
        mixing[:, unknown] = weights
        mixing = mixing[..., self.known]
        whole = mixing @ learnt @ mixing.mT
        field_power = diagonal(self.derivation.centre(submatrices(fields, self.known))).sum(axis=-1)
        louder = diagonal(learnt).sum(axis=-1) / field_power
        whole[..., unknown[:, None], unknown] += louder[..., None, None] * errors
        return whole

    def _from_neighbouring_bands(self) -> np.ndarray:
        measured, size = self.spectra.real, self.known.sum()
        shapes = measured / diagonal(measured).sum(axis=1)[:, None, None]
        # Sized in whitened terms, or one strong source would set the size of a band.
        ridge = WHITENING_RIDGE * np.eye(size) / size
        whitening = self.derivation.invert(shapes.mean(axis=0) + ridge)
        sizes = np.tensordot(measured, whitening, 2) + TINY
        widths = np.diff(self.hertz, append=np.inf).clip(max=MAX_SCORED_HZ)
        widths[self.hertz >= MAX_SCORED_HZ] = 0
        return np.tensordot(band_mixture(sizes, widths, NEIGHBOUR_SCALE_BANDS), measured, 1)


def learn_calibration(
    blocks: list[np.ndarray],
    spatial: "SpatialFit",
    ch_names: list[str],
    bad_rows: Sequence[int],
    marked_rows: Sequence[int],
) -> CalibrationFit:
    """Measure the cross-spectra of the trusted channels, without their marks and bursts.

    `spatial` was fitted to `blocks`, the sample. `bad_rows` are marked throughout, by the user or
    by detection, and `marked_rows` by the user. Too short a sample is an InputError.
    """
    sensors, known = spatial.sensors, spatial.trusted_
    sample = screen(blocks, sensors, spatial.suspects).spectra
    waves = sample.waves(known)
    seconds = waves.hidden.shape[1] * sample.bands.hop / sensors.sfreq
    if seconds < MIN_SECONDS:
        raise InputError(
            f"There are {seconds:.2g} s of clean signal, and a calibration needs {MIN_SECONDS}. "
            "Give a longer recording: a minute is enough."
        )
    warnings = [
        f"In the calibration, {sensors.names[one.row]} looks {one.kind}, so it was left out."
        for one in spatial.suspects
        if not known[one.row] and one.row not in marked_rows
    ]
    if seconds < SHORT_SECONDS:
        warnings.append(f"The calibration has only {seconds:.0f} s: a minute would do better.")

    initial = initial_cross_spectra(waves).mean(axis=0)
    ridge = PREDICTION_RIDGE * diagonal(initial).mean(axis=1)[:, None, None] * np.eye(known.sum())
    power = np.square(abs(sample.spectra[LEVEL + 1 :])).sum(axis=(0, 1))
    return CalibrationFit(
        ch_names=ch_names,
        bads=[sensors.names[row] for row in bad_rows],
        sfreq=sensors.sfreq,
        seconds=seconds,
        names=list(sensors.names),
        positions=sensors.positions,
        offsets=spatial.offsets_,
        known=known,
        reference=known & (power <= REFERENCE_POWER_SHARE * np.median(power[known])),
        hertz=sample.bands.hertz,
        spectra=cross_spectra(waves, waves.derivation.invert(initial + ridge)).mean(axis=0),
        warnings=warnings,
        pairs=sensors.pairs,
    )


def describe_calibration(summary: Summary, spatial: "SpatialFit") -> None:
    """Add to a repair's summary what its calibration did, if it has one."""
    calibration, weight = spatial.calibration_, spatial.calibration_weight_
    if calibration is None:
        return
    known = set(np.array(calibration.names)[calibration.known])
    kriged = [one.channel for one in summary.rebuilt if one.whole and one.channel not in known]
    summary.calibration = Calibrated(
        weight=weight, seconds=calibration.seconds, channels=len(known), kriged=kriged
    )
    summary.warnings += calibration.warnings
    if summary.model != "kriging":
        summary.notes.append(f"{summary.model} did best, and makes no use of the calibration.")
    elif weight < DOUBTFUL_WEIGHT:
        summary.warnings.append(
            f"The calibration fits the good channels poorly, so it got a weight of only "
            f"{weight:.2f}. Is it of another head, day or filter?"
        )
    else:
        summary.notes.append(
            f"A calibration of {calibration.seconds:.0f} s on {len(known)} channels got a weight "
            f"of {weight:.2f}."
        )
    if kriged:
        summary.notes.append(
            f"{listing(kriged)}: not working in the calibration, so rebuilt from positions alone."
        )
