"""What detection found: as marks for a repair, and as a summary lists it."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nasion import spans
from nasion.detection.config import DEFAULT_CONFIG, DetectionConfig
from nasion.dsp import Piece
from nasion.options import Options
from nasion.recording import listing
from nasion.summary import Cells, Suspect


class Cause(NamedTuple):
    """How users know one cause of bursts."""

    kind: str  # what they name in `detect_kinds`
    reason: str  # what they read


#: Each cause of a burst. A sample goes to the first that claims it.
BURSTS = {
    "clipped": Cause("saturated", "It sits at the amplifier's limit."),
    "dropout": Cause("bursts", "Dropout: it stands still while the others move."),
    "hiss": Cause("bursts", "Hiss: broad noise that its neighbours do not share."),
    "pop": Cause("bursts", "Pop: a sudden jump that its neighbours do not share."),
    "swing": Cause(
        "bursts", "Slow pop: its level swings far off, and its neighbours do not follow."
    ),
    "sparse": Cause(
        "doubtful", "It looks like a pop or hiss, but no electrode is near enough to tell."
    ),
    "lone": Cause(
        "doubtful", "A large event on this channel alone, but no pop: maybe muscle or brain."
    ),
}

Bursts = dict[str, np.ndarray]  # the spans of each cause that was found, in the order of BURSTS

_listed = partial(listing, most=8)


def join_bursts(each: Iterable[Bursts]) -> Bursts:
    """Return the union, cause by cause."""
    groups: dict[str, list[np.ndarray]] = defaultdict(list)
    for found in each:
        for cause, part in found.items():
            groups[cause] += [part] if len(part) else []
    return {cause: spans.merge(*groups[cause]) for cause in BURSTS if groups[cause]}


class SuspectChannel(NamedTuple):
    """A channel that looks broken throughout, and why."""

    row: int
    kind: str  # flat, saturated, noisy, bridged, unrelated, hum or doubtful
    reason: str
    useless: bool = False  # nothing of the scalp is left in it, so it must not feed a repair


class Findings(NamedTuple):
    """All that looks broken in a recording."""

    channels: list[SuspectChannel]
    bursts: Bursts  # in the channels' own samples

    def distinct(self, kinds: Container[str]) -> "Findings":
        """Tell each fault once, given the kinds that are repaired.

        A channel that is rebuilt whole has no bursts, and a burst's edge is no finding of its own.
        """
        whole = [one.row for one in self.channels if one.kind in kinds]
        kept = {cause: found[~np.isin(found[:, 0], whole)] for cause, found in self.bursts.items()}
        return Findings(self.channels, _without_edges(kept))

    def marks(self, kinds: Container[str]) -> tuple[list[int], np.ndarray]:
        """Return the whole rows and the spans that are of these kinds."""
        bursts = self.distinct(kinds).bursts.items()
        return (
            [one.row for one in self.channels if one.kind in kinds],
            spans.merge(*(found for cause, found in bursts if BURSTS[cause].kind in kinds)),
        )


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
    pieces: list[Piece],
    findings: Findings,
    repaired_kinds: Sequence[str],
    unfilled: np.ndarray,
) -> list[Suspect]:
    """Return the summary's `suspects`.

    `locate` describes spans row by row, with the channel's name, the seconds and the epochs.
    What lies in the spans `unfilled` is listed as not repaired, whatever its kind.
    """
    throughout = locate(spans.on_rows([one.row for one in findings.channels], pieces))
    listed = [
        Suspect(
            **dict(throughout[one.row]),
            kind=one.kind,
            reason=one.reason,
            whole=True,
            repaired=one.kind in repaired_kinds,
        )
        for one in findings.channels
    ]
    for cause, found in findings.bursts.items():
        kind, reason = BURSTS[cause]
        filled = spans.subtract(found, unfilled) if kind in repaired_kinds else spans.as_spans()
        listed += [
            Suspect(**dict(where), kind=kind, reason=reason, whole=False, repaired=repaired)
            for repaired, part in ((True, filled), (False, spans.subtract(found, filled)))
            for where in locate(part).values()
        ]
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
        "bursts": "pops, broadband noise and dropouts that showed on one electrode alone",
        "hum": f"channels with over {config.hum_power_ratio} times their neighbours' power at the "
        "mains frequency",
    }


#: Each kind of suspect, as the methods section of a paper would define it.
CRITERIA = _criteria(DEFAULT_CONFIG)
