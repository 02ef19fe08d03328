"""`Live`: a repair of chunks as they arrive."""

from collections import deque
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nasion.detection import StepDetector, StreamCap, StreamDetector, is_lost
from nasion.dsp import Bands
from nasion.errors import InputError, ModelError, suggest
from nasion.live.causal import CausalInterpolator, OnlineCovariance
from nasion.options import Options
from nasion.repair import MIN_KNOWN_CHANNELS, CalibrationFit, Tie, tie_reference

MIN_SFREQ_HZ = 32
FILLS = ("scaled", "mean")
#: A larger sample counts as missing, since its square would spoil every sum.
MAX_VOLTS = 1e12
#: Once a fault is found, the stream is repaired again from this many hops before it began.
REWIND_MARGIN_HOPS = 3


def require_live_model(model: str) -> None:
    """Refuse any model but kriging, with the reason."""
    if model != "kriging":
        raise ModelError(
            f"A stream is repaired by calibrated kriging, not {model}. ZUNA is far too slow for "
            "one: it needs 5 s of signal, and a pass of its network over them."
        )


def require_live_fill(fill: str) -> None:
    if fill not in FILLS:
        raise InputError(f"A live repair's fill is {' or '.join(FILLS)}, not {fill!r}.")


class Change(NamedTuple):
    """A channel that was taken over or given back, or the whole cap that was lost or is back."""

    sample: int  # the first that it holds for, counted from the first one pushed
    channel: str  # empty for the whole cap
    state: str  # marked, flat, saturated, noisy or reference; lost for the cap; good afterwards

    def __str__(self) -> str:
        if not self.channel:
            return "Cap back" if self.state == "good" else "Cap lost: too few channels are sound"
        happened = "given back" if self.state == "good" else f"taken over: {self.state}"
        return f"{self.channel} {happened}"


class _Hop(NamedTuple):
    """One hop of the stream, as arrays (n_samples, n_channels)."""

    readable: np.ndarray  # NaN where a sample is marked or missing
    usable: np.ndarray  # NaN also where a channel is taken over, or has stepped
    levelled: np.ndarray  # repaired, and without offsets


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
    lost : bool
        Whether too few channels are sound for any repair to be trusted.
    """

    def __init__(
        self,
        calibration: CalibrationFit,
        ch_names: Sequence[str] | None,
        sfreq: float | None,
        bads: Sequence[str] | None,
        detect: bool,
        fill: str,
    ) -> None:
        require_live_fill(fill)
        sfreq = calibration.sfreq if sfreq is None else sfreq
        if not MIN_SFREQ_HZ <= sfreq < np.inf:
            raise InputError(
                f"A live repair needs a rate of {MIN_SFREQ_HZ} Hz or more, not {sfreq:g}."
            )
        self.ch_names = list(calibration.ch_names if ch_names is None else ch_names)
        self.sfreq = sfreq
        self.changes: list[Change] = []
        self.lost = False
        found = calibration.rows_of(self.ch_names)
        self._rows = np.flatnonzero(found >= 0)
        self._names = [self.ch_names[row] for row in self._rows]
        if bads is None:
            known_as = {self.ch_names[row]: calibration.names[found[row]] for row in self._rows}
            bads = [name for name in self._names if known_as[name] in calibration.bads]
        own, pairs = found[self._rows], calibration.pairs
        calibration = calibration.select(
            self._names, calibration.positions[own], pairs and pairs.pick(own)
        )
        self._calibration, self._bands = calibration, Bands(sfreq)
        self._online = OnlineCovariance(calibration, self._bands, fill == "scaled")
        self._interpolator = CausalInterpolator(sfreq, self._online.filter_, calibration.offsets)
        self._cap = cap = StreamCap(
            calibration.derivation, calibration.positions, calibration.known, calibration.reference
        )
        self._steps = StepDetector(self._interpolator.amplitudes_, self._bands, cap)
        self._detector = None
        if detect:
            self._detector = StreamDetector(self._online.sound_covariances(), self._bands, cap)
        self._loose: list[Tie] = []  # the channels of each loose reference
        self._marked = self._hidden = np.zeros(len(self._rows), bool)
        self._states: dict[str, str] = {}
        self._told: dict[str, str] = {}
        self._count = 0
        # The hop that is arriving, and the last ones, each with the interpolator as it was before.
        self._hop, self._before = self._empty_hop(), copy(self._interpolator)
        rewind = self._detector.latency_hops + REWIND_MARGIN_HOPS if self._detector else 0
        self._past: deque[tuple[CausalInterpolator, _Hop]] = deque(maxlen=rewind)
        self.mark(bads)

    @property
    def bad_channels(self) -> list[str]:
        """The channels being rebuilt: those marked, and those that detection has taken over."""
        return list(self._states)

    @property
    def states(self) -> dict[str, str]:
        """Why each of `bad_channels` is rebuilt: marked, flat, saturated, noisy or reference."""
        return dict(self._states)

    @property
    def expected_nmse(self) -> dict[str, float]:
        """Each rebuilt channel's expected squared error over its power, from 0.5 to 45 Hz."""
        errors, power = self._expected()
        return dict(zip(self._states, (errors / power).tolist(), strict=True))

    @property
    def expected_uv(self) -> dict[str, float]:
        """Each rebuilt channel's expected error in µV, as a root mean square."""
        errors, _ = self._expected()
        return dict(zip(self._states, (1e6 * np.sqrt(errors)).tolist(), strict=True))

    @property
    def weight(self) -> float:
        """The calibration's weight, from 0 to 1: how well it still fits the good channels."""
        return self._online.blend_.calibration_weight()

    def mark(self, bad_channels: str | Sequence[str]) -> None:
        """Set the bad channels, from the next sample on. Any others are given back.

        Parameters
        ----------
        bad_channels : list of str
            They are never read. What detection has taken over stays so until it recovers. In a
            bipolar stream, an electrode stands for all its channels.

        Raises
        ------
        InputError
            If a name is unknown, or too few channels would be left. Nothing changes then.
        """
        names = Options.parse({"bad_channels": bad_channels}).bad_channels
        marked = np.zeros(len(self._rows), bool)
        for name in names:
            if not (rows := self._calibration.rows_marked_by(name)):
                raise InputError(
                    f"{name!r} is not an EEG channel of both the stream and the calibration."
                    f"{suggest(name, self._names)}"
                )
            marked[rows] = True
        if (left := (self._calibration.known & ~marked).sum()) < MIN_KNOWN_CHANNELS:
            raise InputError(
                f"That leaves {left} good channels, and a repair needs {MIN_KNOWN_CHANNELS}. "
                "Mark fewer."
            )
        self._marked = marked
        if self._detector:
            self._detector.forget(marked)
        self._update_states()
        self._online.filter_.solution(self._hidden)  # now, rather than inside the next push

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

    def _expected(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rebuilt channels' squared error and power, in V². A lost cap tells nothing."""
        unused = self._hidden | self._steps.stepped
        solution, own = self._online.filter_.solution(unused), self._hidden[unused]
        power = solution.power[own]
        return np.maximum(solution.errors[own], self.lost * power), power

    def _repair(self, part: np.ndarray) -> None:
        """Rebuild, in place, samples that lie within one hop."""
        if (states := self._states | ({"": "lost"} if self.lost else {})) != self._told:
            self._tell_changes(states)
        at, given = self._count % self._bands.hop, part[self._rows].T
        readable, usable, levelled = (array[at : at + len(given)] for array in self._hop)
        readable[:] = np.where((abs(given) < MAX_VOLTS) & ~self._marked, given, np.nan)
        kept = np.where(self._hidden, np.nan, readable)
        usable[:] = np.where(self._steps.watch(kept), np.nan, kept)
        repaired, levelled[:] = self._interpolator.transform(usable)
        for tie in self._loose:  # only what these channels share is lost
            shared, signs = tie.rows, np.transpose(tie.signs)
            misses = signs * (readable[:, shared] - repaired[:, shared])
            repaired[:, shared] += signs * np.nan_to_num(misses - _mean(misses.T)[:, None])
        samples, rows = np.nonzero(np.isnan(kept))
        part[self._rows[rows], samples] = repaired[samples, rows]
        self._count += len(given)

    def _empty_hop(self) -> _Hop:
        return _Hop(*(np.empty((self._bands.hop, len(self._rows))) for _ in _Hop._fields))

    def _finish_hop(self) -> None:
        hop, self._hop = self._hop, self._empty_hop()
        offsets = self._interpolator.offsets_
        misses = _mean(hop.readable - hop.levelled - offsets)
        self._interpolator.offsets_ = offsets + self._steps.settle(hop.readable, misses)
        suspected = np.zeros(len(self._rows), bool)
        if self._detector:
            self._past.append((self._before, hop))
            self._detect(self._detector)
            suspected = self._detector.suspected
        self.lost = is_lost(np.where(self._hidden, np.nan, hop.readable), self._marked, self._cap)
        self._online.partial_fit(hop.levelled, self._interpolator.hidden_ | suspected | self.lost)
        if self._online.filter_ is not self._interpolator.wiener:
            self._interpolator.use(self._online.filter_)
            # What was learnt before any channel was judged may hold a fault.
            if self._detector and len(self._past) >= self._detector.window_hops:
                self._detector.use(self._online.sound_covariances())
        self._before = copy(self._interpolator)

    def _detect(self, detector: StreamDetector) -> None:
        if len(self._past) < detector.window_hops:
            return
        readable = [hop.readable for _, hop in self._past]
        detector.judge(np.concatenate(readable[-detector.window_hops :]))
        was = self._hidden
        self._update_states()
        if (failed := self._hidden & ~was).any():
            self._rewind(failed)

    def _rewind(self, failed: np.ndarray) -> None:
        """Go over the last seconds again without some channels, so their fault leaves no trace."""
        (earliest, *_), hops = zip(*self._past, strict=True)
        self._past.clear()
        self._interpolator = copy(earliest)
        self._interpolator.use(self._online.filter_)
        for hop in hops:
            hop.usable[:, failed] = np.nan
            self._past.append((copy(self._interpolator), hop))
            _, hop.levelled[:] = self._interpolator.transform(hop.usable)

    def _update_states(self) -> None:
        faults = self._detector.faults if self._detector else {}
        states = faults | dict.fromkeys(np.flatnonzero(self._marked).tolist(), "marked")
        self._states = {self._names[row]: states[row] for row in sorted(states)}
        self._hidden = np.isin(np.arange(len(self._rows)), list(states))
        loose = self._detector.sharing_a_reference() if self._detector else []
        self._loose = [tie_reference(rows, self._calibration.pairs) for rows in loose]

    def _tell_changes(self, states: dict[str, str]) -> None:
        for name in ["", *self._names]:
            if (state := states.get(name, "good")) != self._told.get(name, "good"):
                self.changes.append(Change(self._count, name, state))
        self._told = states


def _mean(values: np.ndarray) -> np.ndarray:
    """Return each column's mean without its NaN, or zero if that is all it has."""
    return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0).clip(1)
