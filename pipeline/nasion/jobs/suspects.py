"""What detection found, as a summary lists it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nasion import detection, spans
from nasion.jobs.summarising import Outline
from nasion.jobs.survey import Survey, begin_search
from nasion.options import Options
from nasion.recording import Recording, listing
from nasion.sampling import bursts
from nasion.summary import Suspect

_listed = partial(listing, most=8)


def find_faults(recording: Recording, options: Options) -> detection.Findings:
    """Search the whole recording in this process. Nothing is fitted or repaired."""
    return begin_search(recording, recording, options).run_here()


def find_suspects(recording: Recording, options: Options) -> list[Suspect]:
    """List what `find_faults` finds. `repaired` tells what `detect=true` would repair."""
    outline = Outline(recording.names, recording.sfreq, recording.epoch_length)
    findings = find_faults(recording, options).distinct(options.detect_kinds)
    return _listing(outline, recording.pieces, findings, options.detect_kinds, spans.as_spans())


def list_suspects(survey: Survey, met: bursts.Bursts, options: Options) -> list[Suspect]:
    """`met` are the bursts that the segments came across, where no search went before them."""
    findings = survey.searched or detection.Findings(survey.suspects, met)
    return _listing(
        Outline.of(survey),
        survey.pieces,
        findings.distinct(options.detect_kinds),
        options.detect_kinds if options.detect else [],
        spans.on_rows(range(len(survey.sensors.names)), survey.unfilled),
    )


def _listing(
    outline: Outline,
    pieces: list[tuple[int, int]],
    findings: detection.Findings,
    repaired_kinds: Sequence[str],
    unfilled: np.ndarray,
) -> list[Suspect]:
    throughout = outline.cells(spans.on_rows([one.row for one in findings.channels], pieces))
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
        kind, reason = detection.BURSTS[cause]
        filled = spans.subtract(found, unfilled) if kind in repaired_kinds else spans.as_spans()
        listed += [
            Suspect(**dict(cells), kind=kind, reason=reason, whole=False, repaired=repaired)
            for repaired, part in ((True, filled), (False, spans.subtract(found, filled)))
            for cells in outline.cells(part).values()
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
