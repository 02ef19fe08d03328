"""The job `detect`: list what looks broken, and give the verdict that a repair of it would get."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np

from nasion.executors import Executor
from nasion.jobs.reconstruct import rebuild
from nasion.jobs.request import Request
from nasion.options import DetectOptions
from nasion.recording import Fault, marks_table, provenance
from nasion.summary import Summary
from nasion.wording import count


@dataclass(frozen=True, eq=False)
class Detected:
    """What `detect` returns. It holds no samples."""

    summary: Summary
    marks: list[marks_table.Mark]
    faults: list[Fault]  # those that `detect=true` acts on, in samples at the summary's rate
    names: Sequence[str]

    @property
    def bads(self) -> list[str]:
        rows = {row for one in self._in_mne() if one.whole for row in one.rows}
        return [self.names[row] for row in sorted(rows)]

    @property
    def annotations(self) -> mne.Annotations:
        found = [(one, x) for one in self._in_mne() if not one.whole for x in one.times]
        seconds = np.reshape([x for _, x in found], (-1, 2)) / (self.summary.sfreq or 1)
        return mne.Annotations(
            seconds[:, 0],
            np.diff(seconds).ravel(),
            [f"BAD_{one.kind}" if one.rows else provenance.REJECTED for one, _ in found],
            ch_names=[[self.names[row] for row in one.rows] for one, _ in found],
        )

    def _in_mne(self) -> list[Fault]:
        """MNE has no mark for a share of the average."""
        return [one for one in self.faults if one.kind != "reference" or one.rows[1:]]

    def file_name(self, stem: str) -> str:
        return f"{stem}_marks.tsv"

    def save(self, path: Path) -> list[Path]:
        path.write_bytes(marks_table.as_tsv(self.marks))
        return [path]


def detect(request: Request, executor: Executor) -> Detected:
    """The verdict depends on a repair's expected error, so that repair is tried, and dropped."""
    options = DetectOptions.model_validate(request.options).as_repair
    survey, *_, summary = rebuild(request.as_kind("reconstruct", options), executor, scores=False)
    assert survey.findings
    acting, sfreq = options.acting_kinds, survey.sensors.sfreq
    acting = [] if "no_head" in survey.findings.bursts else acting
    faults = survey.findings.listed(acting)
    marks = marks_table.marks_of(
        request.source.name, faults, [*acting, "lost"], sfreq, survey.epoch_length
    )
    found = f"{count(len(marks), 'suspect')}, {sum(mark.repair for mark in marks)} to repair"
    without_repair = {
        "message": f"Found {found}." if marks else "Found nothing suspect.",
        "sfreq": sfreq,
        "rebuilt": [],
        "left": [],
        "fill": None,
        "warnings": survey.warnings,
        "notes": survey.notes,
    }
    return Detected(
        summary.model_copy(update=without_repair), marks, survey.faults, survey.sensors.names
    )
