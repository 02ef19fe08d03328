"""What detection found, as a summary lists it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nasion import spans
from nasion.detection.suspects import BURSTS, Findings
from nasion.options import Options
from nasion.recording import listing
from nasion.summary import Cells, Suspect

_listed = partial(listing, most=8)


def list_suspects(
    locate: Callable[[np.ndarray], dict[int, Cells]],
    pieces: list[tuple[int, int]],
    findings: Findings,
    repaired_kinds: Sequence[str],
    unfilled: np.ndarray,
) -> list[Suspect]:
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
            Suspect(**dict(cells), kind=kind, reason=reason, whole=False, repaired=repaired)
            for repaired, part in ((True, filled), (False, spans.subtract(found, filled)))
            for cells in locate(part).values()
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
