"""Gather the marks of a recording from its header, its annotations and the options."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nasion import limits, spans
from nasion.errors import InputError
from nasion.options import Span
from nasion.recording.names import Index, listing
from nasion.recording.timeline import Annotated


@dataclass(frozen=True)
class Rows:
    """The working channels by name, and why each other channel is not one."""

    number: dict[str, int]
    passed: dict[str, str]
    index: Index

    def find(self, name: str, option: str) -> int:
        found = self.index.find(name, option)
        if found in self.passed:
            reason = self.passed[found]
            way_out = "Place it with montage, or leave" if "position" in reason else "Leave"
            raise InputError(
                f"{option}: {found} {reason}, so it cannot be rebuilt. {way_out} it out."
            )
        return self.number[found]

    def cannot_rebuild(self, marked: list[str], where: str) -> list[str]:
        """A warning for each reason why channels that the file marks stay as they are."""
        by_reason: dict[str, list[str]] = {}
        for name in dict.fromkeys(marked):
            if name in self.passed:
                by_reason.setdefault(self.passed[name], []).append(name)
        return [
            f"{listing(names)}: marked in {where} but not rebuilt, because "
            f"{'it' if len(names) == 1 else 'each'} {reason}. The mark stays."
            for reason, names in by_reason.items()
        ]


def from_annotations(annotated: list[Annotated], rows: Rows) -> np.ndarray:
    return spans.as_spans(
        [
            (rows.number[name], one.start, one.stop)
            for one in annotated
            if one.is_bad
            for name in one.channels
            if name in rows.number
        ]
    )


def rejected(annotated: list[Annotated]) -> np.ndarray:
    stretches = [(0, one.start, one.stop) for one in annotated if one.is_bad and not one.channels]
    return spans.merge(spans.as_spans(stretches))[:, 1:]


def from_spans(
    given: list[Span], rows: Rows, sfreq: float, n_times: int, warn: Callable[[str], None]
) -> np.ndarray:
    duration = n_times / sfreq
    named, everywhere, overlong = [], [], []
    for start, stop, channel in given:
        if start >= duration:
            raise InputError(
                f"bad_spans: {start:g}-{stop:g} lies outside the recording, which lasts "
                f"{duration:g} s. Give seconds from its first sample."
            )
        if stop > duration + 1 / sfreq:
            overlong.append(f"{start:g}-{stop:g}")
        first = min(round(start * sfreq), n_times - 1)
        last = max(round(min(stop, duration) * sfreq), first + 1)
        if channel is None:
            everywhere.append((0, first, last))
        else:
            named.append((rows.find(channel, "bad_spans"), first, last))
    if overlong:
        warn(f"bad_spans: {listing(overlong)} cut at the recording's end, {duration:g} s.")
    stretches = spans.merge(spans.as_spans(everywhere))[:, 1:]
    limits.require_spans(len(stretches) * len(rows.number))
    on_all = spans.on_rows(rows.number.values(), stretches)
    return np.concatenate([spans.as_spans(named), on_all])
