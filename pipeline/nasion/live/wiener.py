"""The causal filter with the least error, as weights on a bank of low-pass filters."""

import numpy as np
from cachetools import LRUCache
from scipy import linalg

from nasion.dsp import TINY, Bands
from nasion.models import diagonal, invert

# Hz. What is slower than the first is an electrode's own drift, so only the mean of all follows it.
CUTOFFS = np.array([0.01, 1, 4, 16])
FAST_SHARE = 0.05  # the most that a band above 45 Hz counts for, or hum would set the weights
RIDGE = 1e-6


def poles(cutoffs: np.ndarray | float, sfreq: float) -> np.ndarray:
    """Return `a` of the filters y[t] = a y[t-1] + (1 - a) x[t]."""
    return np.exp(-2 * np.pi * np.asarray(cutoffs) / sfreq)


class Wiener:
    """Weights for any set of channels, under covariances [bands, channels, channels].

    They apply to features: each channel through each filter of CUTOFFS, and then as it is.
    """

    def __init__(self, covariances: np.ndarray, bands: Bands, known: np.ndarray) -> None:
        self.covariances, self.known, self.scored = covariances, known, bands.scored
        pole = poles(CUTOFFS, bands.sfreq)[:, None, None]
        delay = np.exp(-2j * np.pi * bands.frequencies() / bands.sfreq)
        lows = np.concatenate([(1 - pole) / (1 - pole * delay), np.ones((1, *delay.shape))])
        passes = np.diff(lows, axis=0)  # [filters, bands, points], what lies between two cutoffs
        self._products = np.einsum("kbf,lbf->bkl", passes, passes.conj()) / delay.shape[1]
        self._means = passes.conj().mean(axis=2).T
        missed = np.median(1 / diagonal(invert(covariances.real)), axis=1)
        share = FAST_SHARE * missed[self.scored].sum() / missed
        self._emphasis = np.where(self.scored, 1, share.clip(max=1))
        self._solved: LRUCache[bytes, np.ndarray] = LRUCache(32)

    def weights(self, hidden: np.ndarray) -> np.ndarray:
        """Return [features × channels, hidden] that predict the hidden channels from the others."""
        if (key := hidden.tobytes()) not in self._solved:
            good = self.known & ~hidden
            weights = np.zeros((len(CUTOFFS) + 1, len(good), hidden.sum()))
            if good.any():
                passed = self._solve(hidden)
                weights[1:, good] += passed
                weights[:-1, good] -= passed
                weights[-1, good] += 1 / good.sum()  # so the result is in the stream's reference
            self._solved[key] = weights.reshape(weights.shape[0] * len(good), -1)
        return self._solved[key]

    def expected(self, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the hidden channels' squared errors in V², and those over their power."""
        if not (self.known & ~hidden).any():
            power = diagonal(self.covariances[self.scored]).sum(axis=0)[hidden]
            return power, np.ones(len(power))
        among, across, power = self._moments(hidden, 1.0 * self.scored)
        passed = self._solve(hidden).reshape(across.shape)
        errors = (power + (passed * (among @ passed - 2 * across)).sum(axis=0)).clip(TINY)
        return errors, errors / power

    def _solve(self, hidden: np.ndarray) -> np.ndarray:
        """Return [filters, good, hidden], which sum to zero over the good channels."""
        if (self.known & ~hidden).sum() == 1 or not hidden.any():
            return np.zeros((len(CUTOFFS), (self.known & ~hidden).sum(), hidden.sum()))
        among, across, _ = self._moments(hidden, self._emphasis)
        among[np.diag_indices_from(among)] *= 1 + RIDGE
        passed = linalg.cho_solve(linalg.cho_factor(among, check_finite=False), across)
        passed = passed.reshape(len(CUTOFFS), -1, hidden.sum())
        return passed - passed.mean(axis=1, keepdims=True)

    def _moments(self, hidden: np.ndarray, emphasis: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the normal equations and the hidden power, against the good channels' mean."""
        good = self.known & ~hidden
        spectra = emphasis[:, None, None] * self.covariances
        spectra -= spectra[:, good].mean(axis=1, keepdims=True)
        spectra -= spectra[:, :, good].mean(axis=2, keepdims=True)
        toward, size = spectra[:, :, good], len(CUTOFFS) * good.sum()
        among = np.tensordot(self._products, toward[:, good], (0, 0)).real.swapaxes(1, 2)
        across = np.tensordot(self._means, toward[:, hidden], (0, 0)).real.swapaxes(1, 2)
        power = diagonal(spectra).sum(axis=0)[hidden]
        return among.reshape(size, size), across.reshape(size, hidden.sum()), power
