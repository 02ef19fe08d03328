"""The `Interpolator` seam, and the weighting of neighbours that the spline and kriging share."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from nasion.dsp import BRIEF_GAP_SECONDS, CROWDED_GAP_SECONDS, Bands, fill_brief, rough_fill, stft
from nasion.dsp.gaussian import condition
from nasion.repair.gaps import SHORT_REACH, Reach, Residual, insert_estimate
from nasion.repair.scaling import scaled_gap_weights
from nasion.repair.spatial_fit import SpatialFit

#: The first, rough estimate of a long gap follows the gap's ends for this long.
ROUGH_REACH_SECONDS = 0.4
#: The samples of a brief gap share their weights with others that are at most this far away.
BRIEF_REACH_SECONDS = 0.02


class Interpolator(ABC):
    """A way to estimate marked samples from the other channels.

    A new one sets the two texts, writes `fit`, `transform` and `margin`, and takes a line of
    `INTERPOLATORS`. It is pickled to the workers once it is fitted.
    """

    description: ClassVar[str]  # in a list of models
    method: ClassVar[str]  # in a paper's methods, after "was reconstructed by"
    fills: ClassVar[tuple[str, ...]] = ("mean",)  # those that it takes, its default first
    predicts_own_error: ClassVar[bool] = False  # otherwise the self-check scales kriging's
    avoids_bursts: bool = False  # whether a neighbour is unusable during its bursts

    @abstractmethod
    def fit(self, spatial: SpatialFit) -> Self:
        """Take what is needed from the fit to a recording, and return self."""

    @abstractmethod
    def transform(
        self, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        """Replace the marked samples, in place.

        Parameters
        ----------
        data : array, shape (n_channels, n_samples)
            Volts, from within one piece.
        marked, unusable : arrays of bool, shape (n_channels, n_samples)
            What to replace, and what must not be read. All that is marked is unusable.
        first : int
            The index of the first sample in its piece.
        """

    @property
    @abstractmethod
    def margin(self) -> int:
        """How many samples on either side of a sample can affect its estimate."""

    def transform_stack(
        self, data: np.ndarray, unusable: np.ndarray, pieces: list[slice]
    ) -> set[int]:
        """A shortcut, if any: transform some of many pieces at once, and return their numbers."""
        return set()

    def samples_needed(self, wanted: slice, unusable: np.ndarray) -> slice:
        """A shortcut, if any: return the samples to transform, for those `wanted` to be right."""
        return slice(0, unusable.shape[1])


class LinearInterpolator(Interpolator):
    """Estimates a channel as a weighted sum of the trusted ones, with weights for each band.

    The weights apply to the STFT, whose frames lie on a fixed grid from the start of a piece.
    `fit` sets the attributes below; those that `SpatialFit` has too are described there.
    """

    fills = ("mean", "scaled", "draw", "matrix")
    reach: Reach  # of a trusted channel's residual

    bands_: Bands
    trusted_: np.ndarray
    offsets_: np.ndarray
    residuals_: list[Residual]
    precision_: np.ndarray
    step_precision_: np.ndarray
    weights_: np.ndarray
    drift_weights_: np.ndarray | None = None  # (n_untrusted, n_trusted), if not the level's
    scaling_fit_: SpatialFit | None = None  # if gaps are scaled too, the fit that tells how far

    @abstractmethod
    def among_trusted(self, spatial: SpatialFit) -> tuple[np.ndarray, np.ndarray]:
        """For other fills: its precision and weights, if it used the channels that a fit trusts."""

    @abstractmethod
    def matrix(self, spatial: SpatialFit) -> np.ndarray:
        """For `fill=matrix`: its weights (n_untrusted, n_trusted) for all bands at once."""

    @property
    def margin(self) -> int:
        frame, sfreq = self.bands_.frame, self.bands_.sfreq
        brief = math.ceil((CROWDED_GAP_SECONDS + BRIEF_REACH_SECONDS) * sfreq) + frame + 2
        rough = max(math.ceil(ROUGH_REACH_SECONDS * sfreq), self._context_frames * self.bands_.hop)
        of_trusted = brief + rough + frame + self.reach.samples(sfreq)
        return of_trusted + (0 if self.trusted_.all() else self.untrusted_margin)

    @property
    def untrusted_margin(self) -> int:
        """The margin of an untrusted channel's estimate, once the trusted ones have no gaps."""
        hops = 2 + (0 if self.drift_weights_ is None else self.bands_.drift_frames)
        return hops * self.bands_.hop + SHORT_REACH.samples(self.bands_.sfreq)

    @property
    def _context_frames(self) -> int:
        """In so many frames beside a gap the estimate is needed too, to see its residual."""
        return math.ceil(self.reach.context * self.bands_.sfreq / self.bands_.hop)

    def transform(
        self, data: np.ndarray, marked: np.ndarray, unusable: np.ndarray, first: int
    ) -> None:
        """Complete the trusted channels, then predict the untrusted ones from them all.

        So the weights of a channel that is bad throughout never change, and it takes no steps.
        """
        trusted, wanted = np.flatnonzero(self.trusted_), np.asarray(marked.any(axis=1))
        frame, sfreq = self.bands_.frame, self.bands_.sfreq
        padded, inside = stft.pad(data, first, frame, trusted, self.offsets_)
        if np.any(unusable.any(axis=1) & self.trusted_):
            gaps, _ = stft.pad(unusable, first, frame, trusted)
            self._complete_brief_gaps(padded, gaps, inside, first)
            self._complete_long_gaps(padded, gaps, inside)
        for index in np.flatnonzero(wanted[trusted]):
            row = trusted[index]
            np.add(padded[index, inside], self.offsets_[row], out=data[row], where=marked[row])
        if len(rows := np.flatnonzero(wanted & ~self.trusted_)):
            for row, estimate in zip(rows, self._predict(rows, padded)[:, inside], strict=True):
                insert_estimate(data[row], estimate, marked[row], self.residuals_[row], sfreq)

    def transform_stack(
        self, data: np.ndarray, unusable: np.ndarray, pieces: list[slice]
    ) -> set[int]:
        """Transform the pieces that lack only untrusted channels, as most epochs do.

        Each is mirrored out to the grid, so no frame reaches from one into the next.
        """
        whole = unusable.all(axis=1) & ~self.trusted_
        starts, stops = np.array([(piece.start, piece.stop) for piece in pieces]).T
        plain = ~np.logical_or.reduceat(unusable[~whole].any(axis=0), starts)
        for length in np.unique((stops - starts)[plain]) if whole.any() else ():
            alike = starts[plain & (stops - starts == length), None]
            within, inside = stft.pad(np.arange(length)[None], 0, self.bands_.frame, np.array([0]))
            padded = data[self.trusted_].take(alike + within, axis=1)
            padded -= self.offsets_[self.trusted_, None, None]
            rows = np.flatnonzero(whole)
            for row, estimate in zip(rows, self._predict(rows, padded)[..., inside], strict=True):
                data[row, alike + np.arange(length)] = estimate
        return set(np.flatnonzero(plain).tolist())

    def samples_needed(self, wanted: slice, unusable: np.ndarray) -> slice:
        """Where no trusted channel has a gap, the small margin of the untrusted ones will do."""
        margin, length = self.untrusted_margin, unusable.shape[1]
        narrow = slice(max(0, wanted.start - margin), min(length, wanted.stop + margin))
        has_gaps = np.any(unusable[:, narrow].any(axis=1) & self.trusted_)
        return slice(0, length) if has_gaps else narrow

    def _predict(self, rows: np.ndarray, padded: np.ndarray) -> np.ndarray:
        """Return some untrusted channels, from the trusted ones less their offsets."""
        own = np.cumsum(~self.trusted_)[rows] - 1
        drift = None if self.drift_weights_ is None else self.drift_weights_[own]
        estimates = stft.predict(self.weights_[:, own], padded, self.bands_, drift)
        estimates.T[:] += self.offsets_[rows]
        return estimates

    def _complete_brief_gaps(
        self, padded: np.ndarray, gaps: np.ndarray, inside: slice, first: int
    ) -> None:
        """Estimate the trusted channels' brief gaps in `padded`, and take them out of `gaps`."""
        np.copyto(padded, 0, where=gaps)
        bands, precision = self.bands_, self.step_precision_
        _, share_missing = stft.hide(gaps, bands.frame)
        crowded = np.repeat(np.r_[share_missing, share_missing[-1]] > 0, bands.hop)[inside]
        longest = np.where(crowded, CROWDED_GAP_SECONDS, BRIEF_GAP_SECONDS)
        own = np.s_[:, inside]
        gaps[own] = fill_brief(padded[own], gaps[own], precision, bands.sfreq, longest, first)
        stft.mirror(gaps, inside)
        stft.mirror(padded, inside)

    def _complete_long_gaps(self, padded: np.ndarray, gaps: np.ndarray, inside: slice) -> None:
        """Estimate the other gaps in `padded`, frame by frame, by Gaussian conditioning."""
        if not len(rows := np.flatnonzero(gaps.any(axis=1))):
            return
        hidden, share_missing = stft.hide(gaps, self.bands_.frame)
        if share_missing.any():  # some frames must use channels that have gaps
            rough_fill(padded, gaps, round(ROUGH_REACH_SECONDS * self.bands_.sfreq))
        estimates = padded[rows]
        # Beside its gap a channel is predicted too, to see its residual. It still serves others.
        predicted, _ = stft.hide(gaps, self.bands_.frame, self._context_frames)
        for group, frames in stft.groups(predicted + 2 * hidden.view(np.int8)):
            weights, absent = self._gap_weights(group), hidden[group, frames[0]]
            if absent.any() and not absent.all():
                weights[:, absent] = self._gap_weights(group[absent])
            weights[:, np.arange(len(group)), group] = -1  # so it is the change that is added
            for run in np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1):
                times = slice(run[0] * self.bands_.hop, (run[-1] + 2) * self.bands_.hop)
                change = stft.predict(weights, padded[:, times], self.bands_)
                estimates[np.searchsorted(rows, group), times] += change
        channels = np.flatnonzero(self.trusted_)
        for row, estimate in zip(rows, estimates[:, inside], strict=True):
            residual = self.residuals_[channels[row]]
            insert_estimate(
                padded[row, inside], estimate, gaps[row, inside], residual, self.bands_.sfreq
            )
        stft.mirror(padded, inside)

    def _gap_weights(self, hidden: np.ndarray) -> np.ndarray:
        """Return the weights (n_bands, n_hidden, n_trusted) of some of the trusted channels."""
        if self.scaling_fit_:
            return scaled_gap_weights(self.scaling_fit_, hidden)
        weights, _ = condition(self.precision_, hidden)
        return weights
