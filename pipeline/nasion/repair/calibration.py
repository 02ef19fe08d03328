"""How the electrodes of one cap related to each other, in a run in which they worked."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nasion.dsp import MAX_SCORED_HZ, TINY, Sensors, Spectra
from nasion.dsp.gaussian import centre, condition, diagonal, invert
from nasion.errors import InputError
from nasion.recording import Index, listing
from nasion.repair import covariance as relations

FEWEST_KNOWN = 3
LAGS_KEPT = 0.7  # of a cross-spectrum's imaginary part, which is noisier than its real part


@dataclass(frozen=True, eq=False)
class Cap:
    """What a calibration learnt. Its cross-spectra are blind to the reference."""

    ch_names: list[str]  # every channel of the recording, EEG or not
    bads: list[str]  # EEG channels that were marked throughout
    sfreq: float
    seconds: float  # of signal that it learnt from
    names: list[str]  # the EEG channels, which the arrays follow
    positions: np.ndarray  # [channels, 3], metres in the head frame
    offsets: np.ndarray  # [channels], volts
    known: np.ndarray  # bool [channels], those that worked
    reference: np.ndarray  # bool [channels], one that worked and yet was flat
    hertz: np.ndarray  # [bands], each band's lowest frequency
    spectra: np.ndarray  # complex [bands, known, known], V²
    warnings: list[str] = field(default_factory=list)  # of what was wrong with the recording

    def rows_of(self, names: Sequence[str]) -> np.ndarray:
        """Return the row of each name, however it is spelt, or -1. No row is given twice."""
        index, rows = Index(self.names), np.full(len(names), -1)
        for at in sorted(range(len(names)), key=lambda at: names[at] not in self.names):
            found = [self.names.index(name) for name in index.matches(names[at])]
            if len(found) == 1 and found[0] not in rows:
                rows[at] = found[0]
        return rows

    def following(self, names: Sequence[str], positions: np.ndarray) -> "Cap":
        """Return this for other channels, or raise an InputError if too few are known."""
        rows = self.rows_of(names)
        known = (rows >= 0) & self.known[rows]
        if known.sum() < FEWEST_KNOWN:
            raise InputError(
                f"The calibration shares {known.sum()} working channels with this recording, and "
                f"needs {FEWEST_KNOWN}: it has {listing(self.names)}. Calibrate on the same cap, "
                "with the same names."
            )
        kept = (self.known.cumsum() - 1)[rows[known]]
        return replace(
            self,
            names=list(names),
            positions=positions,
            offsets=np.where(rows >= 0, self.offsets[rows], self.offsets.mean()),
            known=known,
            reference=known & self.reference[rows],
            spectra=centre(self.spectra[:, kept[:, None], kept]),
        )

    def covariances(self, hertz: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """Return [bands, 2, channels, channels]: each band as measured, and the bands beside it.

        The second is steadier, since it rests on more of the signal. `hertz` gives the bands, and
        the channels that are not known are kriged under `fields`, [bands, channels, channels].
        """
        own = self.spectra.real + 1j * LAGS_KEPT * self.spectra.imag
        learnt = np.stack([own, self._beside()], axis=1)[self.bands_at(hertz)]
        if self.known.all():
            return learnt
        unknown, size = np.flatnonzero(~self.known), len(self.known)
        weights, errors = condition(invert(fields), unknown)
        mixing = np.tile(np.eye(size), (len(fields), 1, 1, 1))
        mixing[:, 0, unknown] = weights
        mixing = mixing[..., self.known]
        whole = mixing @ learnt @ mixing.mT
        among = fields[:, self.known][:, :, self.known]
        louder = diagonal(learnt).sum(axis=2) / diagonal(centre(among)).sum(axis=1, keepdims=True)
        whole[:, :, unknown[:, None], unknown] += louder[..., None, None] * errors[:, None]
        return whole

    def bands_at(self, hertz: np.ndarray) -> np.ndarray:
        """Return the nearest band to each of some others, which another rate may have moved."""
        return abs(hertz[:, None] - self.hertz).argmin(axis=1)

    def _beside(self) -> np.ndarray:
        measured = self.spectra.real
        shapes = measured / diagonal(measured).sum(axis=1)[:, None, None]
        # Sized in whitened terms, or one strong source would set the size of a band.
        whitening = invert(shapes.mean(axis=0) + 0.01 * np.eye(len(shapes[0])) / len(shapes[0]))
        sizes = np.tensordot(measured, whitening, 2)[:, None, None] + TINY
        apart = abs(np.arange(len(measured))[:, None] - np.arange(len(measured)))
        widths = np.diff(self.hertz, append=np.inf).clip(max=MAX_SCORED_HZ)
        shares = (
            np.where(apart, np.exp(-apart / 2) * np.sqrt(widths) * (self.hertz < MAX_SCORED_HZ), 0)
            + 1e-9
        )
        return np.tensordot(shares / shares.sum(axis=1, keepdims=True), measured / sizes, 1) * sizes


def learn_cap(
    sample: Spectra,
    sensors: Sensors,
    known: np.ndarray,
    offsets: np.ndarray,
    ch_names: list[str],
    bads: list[str],
) -> Cap:
    """Measure the cross-spectra of the `known` channels, leaving out their marks and bursts."""
    waves = sample.pick(known).waves()
    first = relations.first_look(waves, sensors.positions[known]).mean(axis=0)
    ridge = 1e-3 * diagonal(first).mean(axis=1)[:, None, None] * np.eye(known.sum())
    spectra = relations.full_look(waves, invert(first + ridge)).mean(axis=0)
    power = np.square(abs(sample.spectra[..., 1:])).sum(axis=(1, 2))
    return Cap(
        ch_names=ch_names,
        bads=bads,
        sfreq=sensors.sfreq,
        seconds=waves.hidden.shape[1] * (sample.bands.frame // 2) / sensors.sfreq,
        names=list(sensors.names),
        positions=sensors.positions,
        offsets=offsets,
        known=known,
        reference=known & (power <= 1e-6 * np.median(power[known])),
        hertz=sample.bands.hertz,
        spectra=spectra,
    )
