"""Channels as known combinations of electrodes.

The field, and each electrode's own noise, live on the electrodes. A channel is a row of a matrix D
over them: +1 at its first electrode, and -1 at its second. So electrodes with the covariance K give
channels with the covariance D K Dᵀ, and kriging goes on as for any other channels.

`Derivation` is the usual case, in which D is the identity and all channels share one unknown
reference. `Pairs` is every other: a bipolar chain, or several references.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import null_space, orth
from scipy.sparse.csgraph import connected_components

from nasion.dsp import gaussian, stft
from nasion.dsp.gaussian import add_diagonal, diagonal
from nasion.dsp.kernels import generic_covariance
from nasion.dsp.signal import TINY

#: The channels around a loop sum to zero, so D K Dᵀ is singular. That sum gets this share of the
#: channels' mean variance, which stands for a file's rounding.
LOOP_NOISE_SHARE = 1e-5
#: The same for brief gaps, where a tighter loop would be outweighed by `fill_brief`'s ridge.
STEP_LOOP_NOISE_SHARE = 0.01
#: Where potentials are estimated, a reference has this multiple of the field's variance as noise.
#: So what a loose one adds to all of its channels stays on it.
REFERENCE_NOISE_RATIO = 1000


@dataclass(frozen=True, eq=False)
class Derivation:
    """Each channel is one electrode, against a common reference that is not known.

    Covariances are stacks (..., n, n) in V², and `rows` a mask or indices of channels.
    """

    positions: np.ndarray  # (n_electrodes, 3), metres in the head frame

    #: Whether the channels share one reference, so that only their differences tell anything.
    common: ClassVar[bool] = True

    @property
    def references(self) -> np.ndarray:
        """The electrodes that serve as a reference, as a mask."""
        return np.zeros(len(self.positions), bool)

    @property
    def on_scalp(self) -> np.ndarray:
        """The other electrodes, or all if there is no other."""
        return ~self.references | self.references.all()

    def electrodes_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices of the electrodes that some channels measure."""
        return np.arange(len(self.positions))[rows]

    def pick(self, rows: np.ndarray) -> Self:
        """Keep some channels, and their electrodes."""
        return type(self)(self.positions[rows])

    def covariance(self, of_electrodes: np.ndarray) -> np.ndarray:
        """Return the channels' covariance, D K Dᵀ."""
        return of_electrodes

    def on_electrodes(self, covariance: np.ndarray) -> np.ndarray:
        """Return a covariance of the electrodes from which the channels' would follow."""
        return covariance

    def by_channel(self, variances: np.ndarray) -> np.ndarray:
        """Add up, for each channel, what its own electrodes have of (..., n_electrodes)."""
        return variances

    def electrode_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return w D, the weights (..., n_electrodes) that those on the channels come to."""
        return weights

    def add_noise(self, covariance: np.ndarray, share: float) -> None:
        """Give each electrode a share of its leave-one-out variance as more noise, in place."""
        add_diagonal(covariance, share * self.electrode_variance(self.invert(covariance)))

    def centre(self, covariance: np.ndarray) -> np.ndarray:
        """Return the channels' covariance without the unknown reference, if there is one."""
        return gaussian.centre(covariance) if self.common else covariance

    def invert(self, covariance: np.ndarray) -> np.ndarray:
        """Return the channels' precision, or their covariance if given that."""
        return gaussian.invert(covariance, self.common)

    def electrode_precision(self, of_electrodes: np.ndarray) -> np.ndarray:
        """Return Dᵀ inv(D K Dᵀ) D, a precision of the electrodes as far as channels show them."""
        return gaussian.invert(of_electrodes)

    def step_precision(self, covariance: np.ndarray) -> np.ndarray:
        """Return the precision with which `dsp.fill_brief` closes the channels' brief gaps."""
        return self.invert(covariance)

    def reference_weights(self, seen: np.ndarray) -> np.ndarray:
        """Return the weights of the signal against which powers are stated.

        That is the mean of the channels in `seen`, a mask (n_channels, ...), or zero for pairs.
        """
        return self.common * seen / seen.sum(axis=0).clip(1)

    def residual_weights(self, precision: np.ndarray) -> np.ndarray:
        """Return the weights (..., n, n) of what the other electrodes miss of each channel."""
        return precision / diagonal(precision)[..., None]

    def electrode_variance(self, precision: np.ndarray) -> np.ndarray:
        """Return the squared error (..., n_electrodes) that a precision P expects of each.

        With d an electrode's column of D, the others miss it by dᵀ P x / dᵀ P d. That residual has
        the variance 1 / dᵀ P d (Rasmussen and Williams 2006, section 5.4.2).
        """
        among = self.electrode_weights(self.electrode_weights(precision.real).mT)
        return 1 / diagonal(among).clip(TINY)

    def electrode_error(self, precision: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Return the power (..., n_electrodes) of that residual, in data of a real covariance."""
        power = gaussian.weighted_power(self.electrode_weights(precision).mT, covariance)
        return (power * self.electrode_variance(precision) ** 2).clip(TINY)

    def leave_one_out_variance(self, precision: np.ndarray) -> np.ndarray:
        """Return `electrode_variance` by channel."""
        return self.by_channel(self.electrode_variance(precision))

    def leave_one_out_error(self, precision: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Return `electrode_error` by channel."""
        return self.by_channel(self.electrode_error(precision, covariance))


@dataclass(frozen=True, eq=False)
class Pairs(Derivation):
    """Each channel is one electrode less another.

    Channels that join electrodes in a ring form a *loop*, as a repeated or a reversed pair does
    too. One channel of a loop follows from the rest, so what is left out in a test is an electrode.
    """

    names: Sequence[str]  # of the electrodes
    matrix: np.ndarray  # D, (n_channels, n_electrodes)
    is_reference: np.ndarray  # bool (n_electrodes,), such as M1 and M2 in sleep recordings

    common: ClassVar[bool] = False

    @property
    def references(self) -> np.ndarray:
        return self.is_reference

    @cached_property
    def loops(self) -> np.ndarray:
        """An orthonormal basis (n_loops, n_channels) of the sums of channels that are zero."""
        return null_space(self.matrix.T).T

    def electrodes_of(self, rows: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self.matrix[rows].any(axis=0))

    def channels_of(self, electrode: int) -> np.ndarray:
        """Return the indices of the channels that an electrode is in."""
        return np.flatnonzero(abs(self.matrix[:, electrode]) > 1 / 2)

    def most_used_first(self) -> list[int]:
        """Return the electrodes, by how many channels each is in."""
        return sorted(range(len(self.names)), key=lambda one: -len(self.channels_of(one)))

    def lost(self, missing: np.ndarray) -> np.ndarray:
        """Return where all of an electrode's channels are in a mask (n_channels, ...)."""
        return (abs(self.matrix.T) > 1 / 2).astype(int) @ ~missing == 0

    def pick(self, rows: np.ndarray) -> Self:
        kept = self.electrodes_of(rows)
        names, matrix = [self.names[one] for one in kept], self.matrix[rows][:, kept]
        return type(self)(self.positions[kept], names, matrix, self.is_reference[kept])

    def covariance(self, of_electrodes: np.ndarray) -> np.ndarray:
        return self._with_loop_noise(self.matrix @ of_electrodes @ self.matrix.T, LOOP_NOISE_SHARE)

    def potentials(self, seen: np.ndarray, noise: np.ndarray | float = 0) -> np.ndarray:
        """Return weights (n_electrodes, n_channels) that estimate the potentials from `seen`.

        Within a chain, the channels fix each electrode against the others. How one chain lies
        against the next is kriged, as K Dᵀ pinv(D K Dᵀ), with `noise` added to the electrodes'
        variance of one. The potentials are against their own mean, without the references.
        """
        own = noise + REFERENCE_NOISE_RATIO * self.is_reference
        across = add_diagonal(generic_covariance(self.positions), own) @ self.matrix[seen].T
        weights = np.zeros(self.matrix.T.shape)
        if seen.any():
            span = orth(self.matrix[seen])
            among = span.T @ self.matrix[seen] @ across @ span
            weights[:, seen] = across @ span @ np.linalg.solve(among, span.T)
        return weights - np.average(weights, axis=0, weights=1 / (1 + own))

    def on_electrodes(self, covariance: np.ndarray) -> np.ndarray:
        weights = self.potentials(np.ones(len(self.matrix), bool))
        return weights @ covariance @ weights.T

    def by_channel(self, variances: np.ndarray) -> np.ndarray:
        """A reference is no channel's own electrode, unless that channel joins two references."""
        ends = abs(self.matrix)
        own = ends * ~self.is_reference
        return variances @ np.where(own.any(axis=1, keepdims=True), own, ends).T

    def electrode_weights(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self.matrix

    def add_noise(self, covariance: np.ndarray, share: float) -> None:
        noise = share * self.electrode_variance(self.invert(covariance))
        covariance += self.matrix * noise[..., None, :] @ self.matrix.T
        self._with_loop_noise(covariance, LOOP_NOISE_SHARE)

    def electrode_precision(self, of_electrodes: np.ndarray) -> np.ndarray:
        span = orth(self.matrix.T)
        return span @ np.linalg.inv(span.T @ of_electrodes @ span) @ span.T

    def step_precision(self, covariance: np.ndarray) -> np.ndarray:
        return self.invert(self._with_loop_noise(covariance.copy(), STEP_LOOP_NOISE_SHARE))

    def residual_weights(self, precision: np.ndarray) -> np.ndarray:
        own = self.matrix * self.by_channel(np.eye(len(self.names))).T
        return own * self.electrode_variance(precision)[..., None, :] @ self.matrix.T @ precision

    def close_loops(self, data: np.ndarray, marked: np.ndarray, sound: np.ndarray) -> None:
        """Change the marked samples as little as makes every loop sum to zero, in place.

        `data` and `marked` are (n_channels, n_samples). A loop counts if each of its channels is
        marked or in the mask `sound`.
        """
        for rows, times in stft.groups(marked) if len(self.loops) else ():
            used = np.union1d(rows, np.flatnonzero(sound))
            loops = self.pick(used).loops
            of_marked = loops[:, np.isin(used, rows)]
            # A loop without a marked channel has only rounding in those columns.
            left, sizes, right = np.linalg.svd(of_marked, full_matrices=False)
            real = sizes > LOOP_NOISE_SHARE
            weights = right[real].T / sizes[real] @ left[:, real].T @ loops
            data[np.ix_(rows, times)] -= weights @ data[np.ix_(used, times)]

    def _with_loop_noise(self, covariance: np.ndarray, share: float) -> np.ndarray:
        variance = share * diagonal(covariance).mean(axis=-1) + TINY
        covariance += variance[..., None, None] * (self.loops.T @ self.loops)
        return covariance


@dataclass(frozen=True, eq=False)
class Sensors:
    """The EEG channels of one recording, in the order of the data's rows."""

    names: Sequence[str]
    positions: np.ndarray  # [channels, 3], metres in the head frame; the middle of a bipolar pair
    origin: np.ndarray  # [3], centre of the sphere fitted to the head
    sfreq: float
    pairs: Pairs | None = None  # unless all channels have one common reference
    averaged: Sequence[int] = ()  # the rows whose average is the reference, if it is one
    chains: np.ndarray | None = None  # for `electrodes`: which of them channels join, as labels

    @cached_property
    def derivation(self) -> Derivation:
        return self.pairs or Derivation(self.positions)

    @cached_property
    def electrodes(self) -> "Sensors":
        """The channels that the electrodes would give against one common reference."""
        if self.pairs is None:
            return self
        ends = abs(self.pairs.matrix) > 1 / 2  # an added electrode, against the mean, joins none
        _, chains = connected_components(ends.T @ ends, directed=False)
        names, positions = self.pairs.names, self.pairs.positions
        return Sensors(names, positions, self.origin, self.sfreq, chains=chains)
