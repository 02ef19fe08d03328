"""What detection found: as marks for a repair, and as a summary lists it."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nasion import spans
from nasion.detection.config import DEFAULT_CONFIG, DetectionConfig
from nasion.dsp import Hertz, Piece, Sensors
from nasion.options import Options
from nasion.recording import listing
from nasion.summary import Cells, Suspect


class Cause(NamedTuple):
    """How users know one cause of bursts or stretches."""

    kind: str  # what they name in `detect_kinds`, or `lost` or `loud`
    reason: str  # what they read
    hertz: Hertz | None = None


#: Each cause of a burst. A sample goes to the first that claims it.
BURSTS = {
    "clipped": Cause("saturated", "It sits at the amplifier's limit."),
    "huge": Cause("bursts", "Huge swing: no head makes millivolts."),
    "dropout": Cause("bursts", "Dropout: it stands still while the others move."),
    "loose": Cause("noisy", "Loose: for a while it holds noise that its neighbours do not share."),
    "hiss": Cause("bursts", "Hiss: broad noise that its neighbours do not share."),
    "pop": Cause("bursts", "Pop: a sudden jump that its neighbours do not share."),
    "swing": Cause(
        "bursts", "Slow pop: its level swings far off, and its neighbours do not follow."
    ),
    "isolated": Cause(
        "bursts", "A large wave that no neighbour shows, as one from inside the head would."
    ),
    "sparse": Cause(
        "doubtful", "It looks like a pop or hiss, but no electrode is near enough to tell."
    ),
    "lone": Cause(
        "doubtful", "A large event on this channel alone, but no pop: maybe muscle or brain."
    ),
}

#: Each cause of a stretch, which concerns the whole cap. A moment goes to the first that claims it.
STRETCHES = {
    "no_head": Cause(
        "lost",
        "Fewer than three channels look like EEG: the rest are flat, or hold noise that no other "
        "channel shares. Check the cap, the file's unit and the positions.",
    ),
    "blackout": Cause("lost", "Nearly every channel stands still."),
    "failing": Cause("lost", "Too many electrodes fail at once to be repaired from the rest."),
    "loud": Cause("loud", "Far louder than usual across the cap: movement, or a seizure."),
}

#: The spans of each cause that was found, in the order of BURSTS and then of STRETCHES. Those of a
#: stretch are all on row 0, so use `on_channels` for the samples that are spoiled. Causes can
#: overlap until `first_claims` settles them.
Bursts = dict[str, np.ndarray]

_listed = partial(listing, most=8)


def join_bursts(each: Iterable[Bursts]) -> Bursts:
    """Return the union, cause by cause."""
    groups: dict[str, list[np.ndarray]] = defaultdict(list)
    for found in each:
        for cause, part in found.items():
            groups[cause] += [part] if len(part) else []
    return {cause: spans.merge(*groups[cause]) for cause in BURSTS | STRETCHES if groups[cause]}


def first_claims(bursts: Bursts) -> Bursts:
    """Give each sample to the first cause in BURSTS that claims it, and likewise in STRETCHES."""
    settled = {}
    for causes in (BURSTS, STRETCHES):
        taken = spans.as_spans()
        for cause in (cause for cause in causes if cause in bursts):
            settled[cause], taken = (
                spans.subtract(bursts[cause], taken),
                np.r_[taken, bursts[cause]],
            )
    return settled


def on_channels(bursts: Bursts) -> np.ndarray:
    """Return the spans in which single channels are spoiled, whatever the cause."""
    return spans.merge(*(found for cause, found in bursts.items() if cause in BURSTS))


def on_the_cap(bursts: Bursts) -> np.ndarray:
    """Return the times [n, 2] that are lost or loud."""
    return spans.merge(*(found for cause, found in bursts.items() if cause in STRETCHES))[:, 1:]


class SuspectChannel(NamedTuple):
    """A channel that looks broken throughout, and why."""

    row: int
    kind: str  # flat, saturated, noisy, bridged, unrelated, drift, hum or doubtful
    reason: str
    useless: bool = False  # nothing of the scalp is left in it, so it must not feed a repair
    hertz: Hertz | None = None


class Finding(NamedTuple):
    """One fault of one channel. The kind `doubtful` is never repaired."""

    row: int
    kind: str
    reason: str
    whole: bool  # it lasts throughout, and its spans are the recording's pieces
    spans: np.ndarray  # [n, 3]: row, start and stop, in the channel's own samples
    hertz: Hertz | None


class Stretch(NamedTuple):
    """A time in which many channels are wrong at once. It can run across epochs."""

    start: int  # samples
    stop: int
    kind: str  # lost or loud
    reason: str


class Findings(NamedTuple):
    """All that looks broken in a recording. Read it with `listed`, `stretches` and `unjudged`."""

    channels: list[SuspectChannel]
    bursts: Bursts  # in the channels' own samples
    sensors: Sensors
    pieces: list[Piece]

    def listed(self, kinds: Container[str]) -> list[Finding]:
        """Tell each fault once, whole channels first, given the kinds that are repaired.

        A channel that is rebuilt whole has no bursts, nor has a lost stretch. A burst's edge is no
        finding of its own.
        """
        found = [
            Finding(row, kind, reason, True, spans.on_rows([row], self.pieces), hertz)
            for row, kind, reason, _, hertz in self.channels
        ]
        rebuilt = [one.spans for one in found if one.kind in kinds and one.hertz is None]
        lost = [one[:2] for one in self.stretches if one.kind == "lost"]
        told = spans.merge(*rebuilt, spans.on_rows(range(len(self.sensors.names)), lost))
        bursts = first_claims(self.bursts | {"loose": self._loose()})
        rest = {cause: spans.subtract(bursts[cause], told) for cause in bursts if cause in BURSTS}
        for cause, each in _without_edges(rest).items():
            kind, reason, hertz = BURSTS[cause]
            rows, firsts = np.unique(each[:, 0], return_index=True)
            for row, own in zip(rows.tolist(), np.split(each, firsts)[1:], strict=True):
                found.append(Finding(row, kind, reason, False, own, hertz))
        return found

    def _loose(self) -> np.ndarray:
        """Follow loose electrodes through time, which no one segment can do.

        An electrode does not mend for a moment, so short gaps are closed, also between epochs and
        up to the recording's ends. A loose spell that is still brief is left to the other rules.
        """
        config, sfreq, none = DEFAULT_CONFIG, self.sensors.sfreq, spans.as_spans()
        ends = self.pieces[0][0], self.pieces[-1][1]
        loose = self.bursts.get("loose", none)
        while len(wider := _closed(loose, ends, config.loose_max_gap_s * sfreq)) < len(loose):
            loose = wider
        return wider[wider[:, 2] - wider[:, 1] >= config.loose_min_s * sfreq]

    def to_repair(self, kinds: Container[str]) -> list[Finding]:
        """Return the findings of these kinds, or none if there is nothing sound to repair from."""
        if "no_head" in self.bursts:
            return []
        return [one for one in self.listed(kinds) if one.kind in kinds]

    def marks(self, kinds: Container[str]) -> tuple[list[int], np.ndarray]:
        """Return the whole rows and the spans of `to_repair`, whatever their frequencies."""
        found = self.to_repair(kinds)
        return (
            [one.row for one in found if one.whole],
            spans.merge(*(one.spans for one in found if not one.whole)),
        )

    @property
    def stretches(self) -> list[Stretch]:
        """What is lost or loud, in the order of time. No two overlap."""
        bursts = first_claims({x: self.bursts[x] for x in STRETCHES if x in self.bursts})
        return sorted(
            Stretch(start, stop, STRETCHES[cause].kind, STRETCHES[cause].reason)
            for cause, found in bursts.items()
            for _, start, stop in found.tolist()
        )

    @property
    def unjudged(self) -> str | None:
        """Why a fault could have gone unseen, if the recording is too short or too small."""
        config, seconds = DEFAULT_CONFIG, np.diff(self.pieces).sum() / self.sensors.sfreq
        if seconds < config.min_judged_s:
            return (
                f"{seconds:.3g} s are too short to judge: a fault may have gone unseen. That "
                f"takes {config.min_judged_s:g} s."
            )
        if len(self.sensors.names) < config.burst_min_channels:
            return (
                f"{len(self.sensors.names)} channels are too few to judge against each other: a "
                f"fault may have gone unseen. That takes {config.burst_min_channels}."
            )
        return None


def _closed(found: np.ndarray, ends: Piece, longest: float) -> np.ndarray:
    """Fill each gap that is up to `longest` samples, and no longer than a span beside it."""
    gaps = spans.subtract(spans.on_rows(np.unique(found[:, 0]), [ends]), found)
    row, start, stop = gaps.T
    lengths = np.r_[found[:, 2] - found[:, 1], 0]
    beside = np.maximum(*(lengths[spans.holding(found, row, at)] for at in (start - 1, stop)))
    return spans.merge(found, gaps[stop - start <= np.minimum(beside, longest)])


def _without_edges(bursts: Bursts) -> Bursts:
    """A span that touches a longer pop, hiss or dropout joins it or, if doubtful, is dropped."""
    kept: dict[str, list[list[int]]] = {cause: [] for cause in bursts}
    ends: dict[tuple[int, int], tuple[int, str]] = {}  # by row and sample: a length, and a cause
    for cause, found in bursts.items():
        for row, start, stop in found.tolist():
            length, other = max(ends.get((row, end), (0, "")) for end in (start, stop))
            is_edge = length > stop - start
            if BURSTS[cause].kind == "bursts":
                owner = other if is_edge else cause
                kept[owner].append([row, start, stop])
                ends |= {(row, end): (max(length, stop - start), owner) for end in (start, stop)}
            elif not is_edge:
                kept[cause].append([row, start, stop])
    return {cause: spans.merge(spans.as_spans(found)) for cause, found in kept.items() if found}


def list_suspects(
    locate: Callable[[np.ndarray], dict[int, Cells]],
    findings: Findings,
    kinds: Sequence[str],
    repairing: bool,
    unfilled: np.ndarray,
) -> list[Suspect]:
    """Return the summary's `suspects`. Those of `kinds` are repaired, if `repairing`.

    `locate` describes spans row by row, with the channel's name, the seconds and the epochs.
    A burst in the spans `unfilled` is listed as not repaired, whatever its kind.
    """
    listed, repairing = [], repairing and "no_head" not in findings.bursts
    for row, kind, reason, whole, found, hertz in findings.listed(kinds):
        filled = found if repairing and kind in kinds else spans.as_spans()
        filled = filled if whole else spans.subtract(filled, unfilled)
        for repaired, part in ((True, filled), (False, spans.subtract(found, filled))):
            if len(part):
                said = dict(locate(part)[row], kind=kind, reason=reason, hertz=hertz)
                listed.append(Suspect(**said, whole=whole, repaired=repaired))
    return listed


def suspect_warnings(suspects: list[Suspect], options: Options) -> list[str]:
    """Advice on the channels that look broken throughout, and were left so."""
    left = [suspect for suspect in suspects if suspect.whole and not suspect.repaired]
    warnings = []
    if broken := [one.channel for one in left if one.kind not in ("hum", "doubtful")]:
        way = "name its kind in detect_kinds" if options.detect else "set detect=true"
        warnings.append(
            f"{_listed(broken)}: suspect but not marked, so left as recorded. Mark what you agree "
            f"with, or {way}."
        )
    if humming := [one.channel for one in left if one.kind == "hum"]:
        warnings.append(
            f"{_listed(humming)}: loud mains hum, left as recorded. A notch filter at 50 or 60 Hz "
            "removes it and keeps the EEG."
        )
    if not options.detect and set(options.detect_kinds) != set(Options().detect_kinds):
        warnings.append("detect_kinds has no effect without detect=true.")
    return warnings


def _criteria(config: DetectionConfig) -> dict[str, str]:
    bands = f"{config.broken_min_bands} or more of six bands"
    return {
        "flat": f"channels under {config.flat_range_ratio:.0%} of the usual range for over "
        f"{1 - config.min_working_share:.0%} of the time",
        "saturated": "samples at the amplifier's limit",
        "noisy": f"channels with over {config.noisy_power_ratio} times their neighbours' power, "
        f"which these could not predict in {bands}, or over {config.gain_power_ratio} times in all",
        "bridged": f"pairs of channels whose difference had {config.bridge_power_ratio} times less "
        "power than usual at their distance",
        "unrelated": "channels of ordinary size that their neighbours could not predict in "
        f"{bands}",
        "drift": "swings below 1 Hz on one electrode alone, of which only the lowest frequencies "
        "were rebuilt",
        "bursts": "pops, broadband noise and dropouts that showed on one electrode alone",
        "hum": f"channels with over {config.hum_power_ratio} times their neighbours' power at the "
        "mains frequency",
    }


#: Each kind of suspect, as the methods section of a paper would define it.
CRITERIA = _criteria(DEFAULT_CONFIG)
