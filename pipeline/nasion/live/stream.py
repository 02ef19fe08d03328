"""`Live`: a repair of chunks as they arrive."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nasion.detection import StreamDetector
from nasion.dsp import Bands
from nasion.errors import InputError, ModelError, suggest
from nasion.live.mender import Mender
from nasion.live.tracker import Tracker
from nasion.models import Cap, centre, diagonal
from nasion.options import Options

SLOWEST = 32  # Hz
ABSURD = 1e12  # volts; such a sample is missing too, and its square would spoil every sum
JUMP = 5  # times a channel's usual amplitude
REWIND = StreamDetector.latency_hops + 3  # hops, to before a fault began
FEWEST_GOOD = 3


def require_live_model(model: str) -> None:
    """Refuse any model but kriging, with the reason."""
    if model != "kriging":
        raise ModelError(
            f"A stream is repaired by calibrated kriging, not {model}. ZUNA is far too slow for "
            "one: it needs 5 s of signal, and dozens of passes of its network over them."
        )


class Change(NamedTuple):
    """A channel that was taken over or given back."""

    sample: int  # the first that it holds for, counted from the first one pushed
    channel: str
    state: str  # marked, flat, saturated or noisy; good when it is given back

    def __str__(self) -> str:
        happened = "given back" if self.state == "good" else f"taken over: {self.state}"
        return f"{self.channel} {happened}"


class Live:
    """Rebuilds the bad channels of a stream, with no delay. `Calibration.live` makes one.

    Attributes
    ----------
    ch_names : list of str
        The rows of a chunk. Those that are not EEG of the calibration pass through.
    sfreq : float
        The stream's rate in Hz.
    changes : list of Change
        What was taken over or given back within the last chunk.
    """

    def __init__(
        self,
        cap: Cap,
        ch_names: Sequence[str] | None,
        sfreq: float | None,
        bads: Sequence[str] | None,
        detect: bool,
    ) -> None:
        sfreq = cap.sfreq if sfreq is None else sfreq
        if not SLOWEST <= sfreq < np.inf:
            raise InputError(f"A live repair needs a rate of {SLOWEST} Hz or more, not {sfreq:g}.")
        self.ch_names, self.sfreq = list(cap.ch_names if ch_names is None else ch_names), sfreq
        self.changes: list[Change] = []
        found = cap.rows_of(self.ch_names)
        self._rows = np.flatnonzero(found >= 0)
        self._names = [self.ch_names[row] for row in self._rows]
        if bads is None:
            bads = [self.ch_names[x] for x in self._rows if cap.names[found[x]] in cap.bads]
        cap = cap.following(self._names, cap.positions[found[self._rows]])
        self._cap, self._bands = cap, Bands(sfreq)
        self._tracker = Tracker(cap, self._bands)
        wiener = self._tracker.wiener
        jump = JUMP * np.sqrt(diagonal(centre(wiener.covariances)).sum(axis=0))
        self._mender = Mender.start(sfreq, wiener, jump, cap.offsets)
        self._watch = (
            StreamDetector(
                self._sound_covariances(), self._bands, cap.positions, cap.known, cap.reference
            )
            if detect
            else None
        )
        self._marked = self._hidden = np.zeros(len(self._rows), bool)
        self._states: dict[str, str] = {}
        self._told: dict[str, str] = {}
        self._count = 0
        # The hop being filled: what could be read, what the repair was given, and what it made.
        self._hop = np.empty((3, self._bands.hop, len(self._rows)))
        self._past: deque[tuple[Mender, np.ndarray]] = deque(maxlen=REWIND)
        self._before = self._mender.copy()
        self.mark(bads)

    @property
    def bad_channels(self) -> list[str]:
        """The channels being rebuilt: those marked, and those that detection has taken over."""
        return list(self._states)

    @property
    def states(self) -> dict[str, str]:
        """Why each of `bad_channels` is rebuilt: marked, flat, saturated or noisy."""
        return dict(self._states)

    @property
    def expected_nmse(self) -> dict[str, float]:
        """Each rebuilt channel's expected squared error over its power, from 0.5 to 45 Hz."""
        nmse = self._mender.wiener.expected(self._hidden)[1]
        return dict(zip(self._states, nmse.tolist(), strict=True))

    @property
    def expected_uv(self) -> dict[str, float]:
        """Each rebuilt channel's expected error in µV, as a root mean square."""
        errors = self._mender.wiener.expected(self._hidden)[0]
        return dict(zip(self._states, (1e6 * np.sqrt(errors)).tolist(), strict=True))

    @property
    def weight(self) -> float:
        """The calibration's weight, from 0 to 1: how well it still fits the good channels."""
        return self._tracker.blend.weight

    def mark(self, bad_channels: str | Sequence[str]) -> None:
        """Set the bad channels, from the next sample on. Any others are given back.

        Parameters
        ----------
        bad_channels : list of str
            They are never read. What detection has taken over stays so until it recovers.

        Raises
        ------
        InputError
            If a name is unknown, or too few channels would be left. Nothing changes then.
        """
        names = Options.parse({"bad_channels": bad_channels}).bad_channels
        rows = np.array([self._cap.rows_of([name])[0] for name in names], int)
        if (rows < 0).any():
            name = names[rows.argmin()]
            raise InputError(
                f"{name!r} is not an EEG channel of both the stream and the calibration."
                f"{suggest(name, self._names)}"
            )
        marked = np.isin(np.arange(len(self._rows)), rows)
        if (left := (self._cap.known & ~marked).sum()) < FEWEST_GOOD:
            raise InputError(
                f"That leaves {left} good channels, and a repair needs {FEWEST_GOOD}. Mark fewer."
            )
        self._marked = marked
        if self._watch:
            self._watch.forget(marked)
        self._update_states()
        self._mender.wiener.weights(self._hidden)  # now, rather than inside the next push

    def push(self, chunk: ArrayLike) -> np.ndarray:
        """Repair the next samples.

        Parameters
        ----------
        chunk : array, shape (n_channels, n_samples)
            Volts, as the amplifier gives them, in the order of `ch_names`. Not modified.

        Returns
        -------
        repaired : array, shape (n_channels, n_samples)
            The same samples in a new array, with the bad channels and any NaN rebuilt.
        """
        chunk = np.asarray(chunk)
        if chunk.ndim != 2 or len(chunk) != len(self.ch_names) or chunk.dtype.kind not in "fiu":
            raise InputError(
                f"A chunk must be real numbers of shape ({len(self.ch_names)}, n_samples), a row "
                f"for each of ch_names, not {chunk.dtype} of shape {chunk.shape}. For a stream "
                "with other channels, name them in live(ch_names=...)."
            )
        repaired = chunk.astype(chunk.dtype if chunk.dtype.kind == "f" else float)
        self.changes, start, hop = [], 0, self._bands.hop
        while start < chunk.shape[1]:
            stop = start + hop - self._count % hop
            self._repair(repaired[:, start:stop])
            if self._count % hop == 0:
                self._finish_hop()
            start = stop
        return repaired

    def _repair(self, part: np.ndarray) -> None:
        """Rebuild, in place, samples that lie within one hop."""
        if self._states != self._told:
            self._tell_changes()
        at, given = self._count % self._bands.hop, part[self._rows].T
        readable, usable, smooth = self._hop[:, at : at + len(given)]
        readable[:] = np.where((abs(given) < ABSURD) & ~self._marked, given, np.nan)
        usable[:] = np.where(self._hidden, np.nan, readable)
        filled, smooth[:] = self._mender.mend(usable)
        samples, rows = np.nonzero(np.isnan(usable))
        part[self._rows[rows], samples] = filled[samples, rows]
        self._count += len(given)

    def _finish_hop(self) -> None:
        hop, self._hop = self._hop, np.empty_like(self._hop)
        if self._watch:
            self._past.append((self._before, hop))
            self._detect(self._watch)
        self._tracker.add(hop[2], self._mender.hidden)
        if self._tracker.wiener is not self._mender.wiener:
            self._mender.use(self._tracker.wiener)
            if self._watch:
                self._watch.use(self._sound_covariances())
        self._before = self._mender.copy()

    def _sound_covariances(self) -> np.ndarray:
        """Leave out each channel's own extra noise, or a fault could creep up unseen."""
        blend = self._tracker.blend
        return blend.covariances().real - blend.extra_noise[..., None] * np.eye(len(self._rows))

    def _detect(self, watching: StreamDetector) -> None:
        if len(self._past) < watching.window_hops:
            return
        watching.judge(np.concatenate([hop[0] for _, hop in self._past][-watching.window_hops :]))
        was = self._hidden
        self._update_states()
        if (failed := self._hidden & ~was).any():
            self._rewind(failed)

    def _rewind(self, failed: np.ndarray) -> None:
        """Go over the last seconds again without some channels, so their fault leaves no trace."""
        mender, past = self._past[0][0].copy(), [hop for _, hop in self._past]
        mender.use(self._mender.wiener)
        for hop in past:
            hop[1][:, failed] = np.nan
            self._past.append((mender.copy(), hop))
            hop[2] = mender.mend(hop[1])[1]
        for _ in range(len(self._past) - len(past)):
            self._past.popleft()
        self._mender = mender

    def _update_states(self) -> None:
        faults = self._watch.faults if self._watch else {}
        states = faults | dict.fromkeys(np.flatnonzero(self._marked).tolist(), "marked")
        self._states = {self._names[row]: states[row] for row in sorted(states)}
        self._hidden = np.isin(np.arange(len(self._rows)), list(states))

    def _tell_changes(self) -> None:
        for name in self._names:
            if (state := self._states.get(name, "good")) != self._told.get(name, "good"):
                self.changes.append(Change(self._count, name, state))
        self._told = self._states
