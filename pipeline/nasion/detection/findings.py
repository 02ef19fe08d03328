"""What detection found: as faults to act on, and as a summary lists them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nasion import spans
from nasion.detection.config import DEFAULT_CONFIG, DetectionConfig
from nasion.dsp import Hertz, Piece, Sensors
from nasion.options import Options
from nasion.recording import Fault, listing
from nasion.summary import Suspect


class Cause(NamedTuple):
    """How users know one cause of bursts or stretches."""

    kind: str  # what they name in `detect_kinds`, or `lost` or `loud`
    reason: str  # what they read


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

#: The causes that show in a channel by itself. The others are an electrode's.
CHANNEL_CAUSES = ("clipped", "dropout", "blackout")
IN_THE_AVERAGE = "Its fault went into the average reference, so every channel holds a share of it."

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
    electrode: int | None = None  # among pairs, the one that is at fault, if not the channel


class Detections(NamedTuple):
    """All that looks broken in a recording. Read it with `listed` and `unjudged`."""

    channels: list[SuspectChannel]
    bursts: Bursts  # in the channels' own samples
    sensors: Sensors
    pieces: list[Piece]
    marked: np.ndarray  # the spans that were marked already, and so not judged
    accepted: Sequence[Fault] = ()  # those to which a table of marks says yes

    def listed(self, acting: Iterable[str]) -> list[Fault]:
        """Tell each fault once, given the kinds that are acted on. Whole channels come first.

        A channel that is rebuilt whole has no bursts, nor has a stretch that is lost or rejected.
        A burst's edge is no fault of its own.
        """
        found, acting = list(self._throughout()), {*acting, *(x.kind for x in self.accepted)}
        bursts = first_claims(self.bursts | {"loose": self._loose()})
        bursts = first_claims(bursts | self._with_loud_edges(bursts))
        stretches = [
            Fault("", [], kind, reason, False, bursts[cause][:, 1:])
            for cause, (kind, reason) in STRETCHES.items()
            if len(bursts.get(cause, ()))
        ]
        told = [one.spans for one in found if one.kind in acting and one.hertz is None]
        for one in (one for one in stretches if one.kind == "lost" or one.kind in acting):
            told.append(spans.on_rows(range(len(self.sensors.names)), one.times))
        known = spans.merge(*told)
        rest = {cause: spans.subtract(bursts[cause], known) for cause in bursts if cause in BURSTS}
        for cause, each in _without_edges(rest).items():
            found += self._in_spans(cause, each)
        return [*found, *self._in_the_average(found), *stretches]

    def to_act_on(self, acting: Collection[str]) -> list[Fault]:
        """Return those accepted, and of these kinds. With nothing sound, none can be repaired."""
        faults = [*self.accepted, *(one for one in self.listed(acting) if one.kind in acting)]
        return [one for one in faults if not one.rows] if "no_head" in self.bursts else faults

    def _throughout(self) -> Iterator[Fault]:
        alike = defaultdict(list)
        for one in self.channels:
            alike[one._replace(row=one.row if one.electrode is None else -1)].append(one.row)
        for one, rows in alike.items():
            names = self.sensors.names if one.electrode is None else self.sensors.electrodes.names
            name = names[one.row if one.electrode is None else one.electrode]
            yield Fault(name, rows, one.kind, one.reason, True, np.array(self.pieces), one.hertz)

    def _in_spans(self, cause: str, found: np.ndarray) -> Iterator[Fault]:
        """What all of an electrode's channels show at once is that electrode's fault."""
        (kind, reason), pairs = BURSTS[cause], self.sensors.pairs
        if pairs and cause not in CHANNEL_CAUSES:
            unclaimed = found
            for electrode in pairs.most_used_first():
                rows = pairs.channels_of(electrode).tolist()
                times = spans.on_all_of(found, rows)
                if len(spans.intersect(spans.on_rows(rows, times), unclaimed)):
                    own_kind = pairs_kind(kind, pairs.is_reference[electrode])
                    yield Fault(pairs.names[electrode], rows, own_kind, reason, False, times)
                    unclaimed = spans.subtract(unclaimed, spans.on_rows(rows, times))
            found = unclaimed
        rows, firsts = np.unique(found[:, 0], return_index=True)
        for row, own in zip(rows.tolist(), np.split(found, firsts)[1:], strict=True):
            yield Fault(self.sensors.names[row], [row], kind, reason, False, own[:, 1:])

    def _in_the_average(self, faults: list[Fault]) -> Iterator[Fault]:
        """A bridge leaves the average as it was, and what is doubtful may be signal."""
        spoiled = [one.spans for one in faults if one.kind not in ("doubtful", "hum", "bridged")]
        found = spans.merge(self.marked, *spoiled)
        whole = spans.throughout(found, self.pieces)
        for row in np.intersect1d(found[:, 0], self.sensors.averaged).astype(int).tolist():
            name, times = self.sensors.names[row], found[found[:, 0] == row, 1:]
            yield Fault(name, [row], "reference", IN_THE_AVERAGE, row in whole, times)

    def _with_loud_edges(self, bursts: Bursts) -> Bursts:
        """Return each cause of lost time, with the brief loud moments that begin or end it."""
        config, loud, lost = DEFAULT_CONFIG, bursts.get("loud", spans.as_spans()), {}
        brief = loud[loud[:, 2] - loud[:, 1] <= config.lost_edge_s * self.sensors.sfreq]
        for cause in bursts.keys() & STRETCHES.keys() - {"loud"}:
            inner = np.setdiff1d(bursts[cause][:, 1:], self.pieces)  # an edge crosses no boundary
            lost[cause] = spans.merge(
                bursts[cause], brief[np.isin(brief[:, 1:], inner).any(axis=1)]
            )
        return lost

    def _loose(self) -> np.ndarray:
        """Follow loose electrodes through time, which no one segment can do.

        An electrode does not mend for a moment, so short gaps are closed, also between epochs and
        up to the recording's ends. A loose spell that is still brief is left to the other rules.
        """
        config, sfreq, none = DEFAULT_CONFIG, self.sensors.sfreq, spans.as_spans()
        ends = self.pieces[0][0], self.pieces[-1][1]
        loose = seen = spans.merge(self.bursts.get("loose", none))
        while len(wider := _closed(loose, ends, config.loose_max_gap_s * sfreq)) < len(loose):
            loose = wider
        held_by = spans.holding(wider, seen[:, 0], seen[:, 1])
        n_seen = np.bincount(held_by, seen[:, 2] - seen[:, 1], len(wider))
        is_spell = n_seen >= config.loose_seen_share * (wider[:, 2] - wider[:, 1])
        spells = spans.merge(wider[is_spell], seen)
        return spells[spells[:, 2] - spells[:, 1] >= config.loose_min_s * sfreq]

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


def pairs_kind(kind: str, is_reference: bool) -> str:
    """A reference's fault is common to its channels, whose differences are still sound."""
    return "reference" if is_reference and kind not in ("doubtful", "hum") else kind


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


def suspect_warnings(suspects: list[Suspect], options: Options) -> list[str]:
    """Advice on the channels that look broken throughout, and were left so."""
    left = [suspect for suspect in suspects if suspect.whole and not suspect.repaired]
    warnings = []
    way = "name its kind in detect_kinds" if options.detect else "set detect=true"
    if averaged := [x.channel for x in suspects if x.reason == IN_THE_AVERAGE and not x.repaired]:
        warnings.append(
            f"The average reference includes {_listed(averaged)}, so the other channels hold a "
            f"share of the artefact. To renew the average, {way}."
        )
    left = [one for one in left if one.reason != IN_THE_AVERAGE]
    if broken := [one.channel for one in left if one.kind not in ("hum", "doubtful")]:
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
        "reference": "the share of a fault that a reference had passed on to other channels",
        "bursts": "pops, broadband noise and dropouts that showed on one electrode alone",
        "hum": f"channels with over {config.hum_power_ratio} times their neighbours' power at the "
        "mains frequency",
    }


#: Each kind of suspect, as the methods section of a paper would define it.
CRITERIA = _criteria(DEFAULT_CONFIG)
