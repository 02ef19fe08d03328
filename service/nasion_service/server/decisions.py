"""What a person decides on the page: the findings, and the table of marks that results.

Like the views, these functions run in actors.
"""

from collections.abc import Iterable
from pathlib import PurePosixPath

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from nasion.jobs import find_faults
from nasion.options import GivenMarks
from nasion.recording import Fault, Recording, marks_table
from nasion.recording.marks_table import Mark
from nasion_service.server.admission import ViewedUpload
from nasion_service.server.views import opened

BY_HAND = "Marked by hand."


class Finding(BaseModel):
    """A suspect or, without a channel, a stretch. The browser stores these with a draft."""

    channel: str  # or an electrode
    channels: list[str]  # those that a yes rebuilds
    kind: str
    reason: str
    whole: bool
    hertz: tuple[float, float | None] | None  # the band; None in it is half the rate
    # Start and stop in samples, and whether the span is to be repaired, or the stretch rejected.
    spans: list[tuple[NonNegativeInt, NonNegativeInt, bool]]


def find(source: ViewedUpload) -> list[Finding]:
    """Search the recording. A span says yes if a job with the source's options acts on it."""
    recording, options = source.request().recording, source.options
    found = find_faults(recording, options)
    acted_on = {one.kind for one in found.to_act_on(options.acting_kinds)}
    listed = found.listed([*options.detect_kinds, *options.acting_kinds])
    listed.sort(key=lambda one: one.kind not in options.detect_kinds)  # what is doubtful comes last
    return [_as_finding(recording, one, one.kind in acted_on) for one in listed]


def read_table(source: ViewedUpload, folder: str = "", table: bytes | None = None) -> list[Finding]:
    """Return the recording's rows of a table or, without one, of the table that its job had."""
    request = source.request()
    recording, marks = request.recording, request.recording.table
    if table is not None:
        marks = marks_table.read_marks(GivenMarks(table))
        # In a study's table, subjects may share a file's name, and only the folders tell.
        path = PurePosixPath(folder, request.source.name)
        own = [one for one in marks if _ends_alike(path, marks_table.recording_key(one.recording))]
        marks = marks_table.rows_for(own or marks, path.name)
    marks = [one for one in marks if one.repair or one.channel not in recording.passed]
    return [
        _as_finding(recording, fault, answer)
        for answer in (True, False)
        for fault in recording.place([x._replace(repair=True) for x in marks if x.repair == answer])
    ]


def write_table(source: ViewedUpload, findings: list[Finding]) -> bytes:
    """Return findings as a table of marks, with the source's bad channels and spans as rows too."""
    request, options = opened(source).request, source.options
    recording, name = request.recording, request.source.name
    duration = recording.n_times / recording.sfreq
    recorded = recording.names[: len(recording.names) - recording.n_added]
    by_hand = Mark(name, "", None, None, "marked", True, BY_HAND, None)
    marks = [by_hand._replace(channel=channel) for channel in options.bad_channels]
    marks += [
        by_hand._replace(channel=each, times=(start, min(stop, duration)))
        for start, stop, channel in options.bad_spans
        for each in ([channel] if channel else recorded)
    ]
    for answer in (True, False):
        # A channel may have been excluded since it was decided on.
        faults = _as_faults((x for x in findings if x.channel not in recording.passed), answer)
        acting = {one.kind for one in faults if answer}
        marks += marks_table.marks_of(name, faults, acting, recording.sfreq, recording.epoch_length)
    return marks_table.as_tsv(marks)


def _as_finding(recording: Recording, fault: Fault, repair: bool) -> Finding:
    is_share_of_average = fault.kind == "reference" and recording.wiring is None
    low, high = fault.hertz or (0, 0)
    return Finding(
        channel=fault.name,
        channels=[] if is_share_of_average else [recording.names[row] for row in fault.rows],
        kind=fault.kind,
        reason=fault.reason,
        whole=fault.whole,
        hertz=fault.hertz and (low, high if np.isfinite(high) else None),  # JSON has no infinity
        spans=[
            (start, stop, repair)
            for start, stop in ([(0, recording.n_times)] if fault.whole else fault.times.tolist())
        ],
    )


def _as_faults(findings: Iterable[Finding], answer: bool) -> list[Fault]:
    return [
        Fault(one.channel, [], one.kind, one.reason, one.whole, np.array(times), hertz)
        for one in findings
        for hertz in [one.hertz and (one.hertz[0], one.hertz[1] or np.inf)]
        if (times := [(start, stop) for start, stop, repair in one.spans if repair == answer])
    ]


def _ends_alike(path: PurePosixPath, other: str) -> bool:
    """Whether the shorter of two paths is the end of the longer."""
    pairs = zip(reversed(path.parts), reversed(PurePosixPath(other).parts), strict=False)
    return all(mine == theirs for mine, theirs in pairs)
