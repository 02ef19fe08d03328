"""The report: one HTML file that needs nothing else."""

import os
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from nasion.errors import InputError
from nasion.files import replacing
from nasion.options import RepairOptions, as_text
from nasion.report import wording
from nasion.report.evidence import Evidence, worst_first
from nasion.report.verdicts import concerns, verdict


def write_report(evidence: Evidence, path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    # By its ending, a report can never be written over a recording.
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: name an .html file in a folder that exists.")
    with replacing(path) as draft:
        draft.write_text(_render(evidence), "utf-8", "replace")
    return path


def _render(evidence: Evidence) -> str:
    from nasion.report import figures  # matplotlib is slow to import

    environment = Environment(
        loader=PackageLoader("nasion.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "grade": wording.grade,
        "counted": wording.count,
        "duration": wording.duration,
        "figures": lambda value, digits: f"{float(f'{value:.{digits}g}'):.12g}",
    }
    with figures.styled():
        head = figures.head_map(evidence)
        cases = [(case, figures.before_and_after(case, evidence.sfreq)) for case in evidence.cases]
    summary = evidence.summary
    libraries = ["mne", "numpy", "scipy", *(["torch"] if summary.weights_sha256 else [])]
    return environment.get_template("report.html").render(
        evidence=evidence,
        summary=summary,
        head=head,
        cases=cases,
        rebuilt=worst_first(summary),
        verdict=verdict(summary),
        concerns=concerns(summary),
        grades=wording.GRADES,
        methods=wording.methods(evidence),
        options=as_text(RepairOptions.parse(evidence.options)),
        versions={"Python": platform.python_version()}
        | {name: version(name) for name in libraries},
        today=datetime.now(UTC),
    )
