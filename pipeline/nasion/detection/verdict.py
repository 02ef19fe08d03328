"""The one verdict on a job's output: good, check or unusable, with its reasons.

`good` means that nobody need look. So all that could not be mended, or judged, is a reason, and
what is only doubtful becomes one once it lasts.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nasion.detection.config import DEFAULT_CONFIG, DetectionConfig
from nasion.detection.findings import Detections
from nasion.recording import Fault, listing
from nasion.spans import merge_times, subtract_times
from nasion.summary import GRADES, Place, Summary
from nasion.wording import duration

MOST_NAMED = 8


class Reason(NamedTuple):
    text: str
    place: Place = Place()
    is_fatal: bool = False  # it makes the recording unusable


@dataclass(frozen=True, eq=False, kw_only=True)
class Aftermath:
    """What is still wrong once a job has done its work. Times are [n, 2], in samples."""

    findings: Detections
    unmended: list[Fault]  # on channels, and as far as they were left
    stretches: list[Fault]
    rejected: np.ndarray  # times that this job rejects
    rejected_before: np.ndarray  # times under the recording's own BAD annotations
    unfilled: np.ndarray  # times in which marked samples came back as recorded
    doubts: list[str]  # why a fault could have gone unseen
    n_channels: int  # of the output, without added ones

    def seconds(self, times: np.ndarray) -> float:
        return float(np.diff(merge_times(times)).sum() / self.findings.sensors.sfreq)

    def share(self, times: np.ndarray) -> float:
        return self.seconds(times) / self.seconds(np.array(self.findings.pieces))

    def place(self, channel: str | None, times: np.ndarray) -> Place:
        """Point to the longest of some times."""
        start, stop = times[np.diff(times).argmax()] / self.findings.sensors.sfreq
        return Place(channel=channel, start=start, stop=stop)

    def times_of(self, kind: str) -> np.ndarray:
        return merge_times(*(one.times for one in self.stretches if one.kind == kind))


def judge(summary: Summary, after: Aftermath, config: DetectionConfig = DEFAULT_CONFIG) -> None:
    """Set a summary's `verdict`, `reasons`, `places` and `usable`."""
    is_mostly_bad = _count_bad(summary, after) > config.unusable_share * after.n_channels
    reasons = [
        *_of_time(after, config),
        *_of_channels(after, is_mostly_bad, config),
        *_of_repairs(summary, after, is_mostly_bad, config),
        *(Reason(text) for text in after.doubts),
    ]
    reasons.sort(key=lambda reason: not reason.is_fatal)
    summary.reasons, summary.places = [x.text for x in reasons], [x.place for x in reasons]
    summary.verdict = "good" if not reasons else "unusable" if reasons[0].is_fatal else "check"
    spoiled = [one.times for one in after.unmended if not one.whole and one.kind != "doubtful"]
    spoiled += [one.times for one in after.stretches]
    if is_mostly_bad:
        spoiled.append(np.array(after.findings.pieces))
    unusable = merge_times(*spoiled, after.rejected, after.rejected_before, after.unfilled)
    summary.usable = max(0.0, 1 - after.share(unusable))


def _of_time(after: Aftermath, config: DetectionConfig) -> Iterator[Reason]:
    def extent(times: np.ndarray) -> str:
        return f"{duration(after.seconds(times))} ({after.share(times):.0%} of the time)"

    known = after.rejected_before  # a person has looked at these already
    lost = after.times_of("lost")
    for one in (one for one in after.stretches if one.kind == "lost"):
        if len(times := subtract_times(one.times, known)):
            is_fatal = after.share(lost) > config.unusable_share
            text = f"Lost for {extent(times)}. {one.reason}".strip()
            yield Reason(text, after.place(None, times), is_fatal)
    loud = subtract_times(after.times_of("loud"), merge_times(known, after.rejected))
    if after.share(loud) >= config.look_time_share:
        text = f"Far louder than usual for {extent(loud)}: movement, or a seizure."
        yield Reason(text, after.place(None, loud))
    if len(unfilled := subtract_times(after.unfilled, after.rejected)):
        text = f"Marked, but left as recorded, for {extent(unfilled)}: too little was sound."
        yield Reason(
            text, after.place(None, unfilled), after.share(unfilled) > config.unusable_share
        )
    share = after.share(merge_times(after.rejected, after.unfilled))
    if share > config.look_replaced_share and len(subtract_times(after.rejected, lost)):
        text = f"Rejected for {extent(after.rejected)}."
        yield Reason(text, after.place(None, after.rejected), share > config.unusable_share)


def _of_channels(after: Aftermath, is_fatal: bool, config: DetectionConfig) -> Iterator[Reason]:
    """One reason for each kind, which points to the channel that has most of it."""
    if "no_head" in after.findings.bursts:
        return
    known = merge_times(after.rejected, after.rejected_before)
    by_kind: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for one in after.unmended:
        earlier = by_kind[one.kind].get(one.name, one.times)
        by_kind[one.kind][one.name] = subtract_times(merge_times(earlier, one.times), known)
    for kind, times in by_kind.items():
        least = config.look_time_share if kind == "doubtful" else 0
        names = [name for name in times if len(times[name]) and after.share(times[name]) >= least]
        if names and kind != "hum":  # a notch filter, which any analysis has, takes hum out
            worst = max(names, key=lambda name: after.share(times[name]))
            said = "Doubtful" if kind == "doubtful" else f"Suspect ({kind})"
            text = f"{said}, and left as recorded: {listing(names, MOST_NAMED)}."
            yield Reason(text, after.place(worst, times[worst]), is_fatal and kind != "doubtful")


def _of_repairs(
    summary: Summary, after: Aftermath, is_fatal: bool, config: DetectionConfig
) -> Iterator[Reason]:
    still_bad: dict[str, Place] = {}
    rough: dict[str, Place] = {}
    for one in summary.rebuilt:
        nmse = np.array(one.span_nmse or [0] * len(one.spans))
        times = np.array(one.spans)[nmse > GRADES["fair"]]
        lasts = len(times) and (
            after.seconds(times[[np.diff(times).argmax()]]) >= config.look_rough_s
            or after.share(times) >= config.look_time_share
        )
        # In a band, even a rough repair is nearer the truth than the fault, and the rest is sound.
        if one.still_bad or (lasts and one.hertz is None):
            place = after.place(one.channel, np.array([one.worst_span or one.spans[0]]))
            (still_bad if one.still_bad else rough)[one.channel] = place
    for said, places in (("Still marked bad", still_bad), ("Only roughly repaired", rough)):
        if places:
            text = f"{said}: {listing(places, MOST_NAMED)}."
            yield Reason(text, next(iter(places.values())), is_fatal and places is still_bad)
    replaced = [one for one in summary.rebuilt if not (one.added or one.hertz)]
    worth = sum(one.seconds for one in replaced) / after.seconds(np.array(after.findings.pieces))
    is_denoised = len(replaced) == after.n_channels and all(one.whole for one in replaced)
    if worth > config.look_replaced_share * after.n_channels and not is_denoised:
        yield Reason(f"{worth:.0f} of {after.n_channels} channels are rebuilt, not measured.")


def _count_bad(summary: Summary, after: Aftermath) -> int:
    """Count the recorded channels that are broken and left, or still bad after their repair."""
    names, harmless = after.findings.sensors.names, ("doubtful", "hum", "reference")
    left = [one for one in after.unmended if one.whole and one.kind not in harmless]
    bad = {names[row] for one in left for row in one.rows}
    bad |= {one.channel for one in summary.rebuilt if one.still_bad and not one.added}
    return len(bad)
