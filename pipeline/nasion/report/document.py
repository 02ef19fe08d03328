"""The report: one HTML file that needs nothing else."""

import os
import platform
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from nasion.atomic import Guard, sealed
from nasion.errors import InputError
from nasion.report import wording
from nasion.report.evidence import Evidence, worst_first
from nasion.summary import BANDS, Rebuilt, Stretch
from nasion.wording import Clock, first_few, times

if TYPE_CHECKING:
    from jinja2 import Template

LISTED_SPANS = 5


@cache
def template(name: str) -> "Template":
    """One of this folder's pages. All that it is given stays text."""
    from jinja2 import Environment, PackageLoader, StrictUndefined  # slow to import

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
        "link": lambda path: f"./{quote(path, errors='surrogateescape')}",
    }
    return environment.get_template(name)


def write_report(
    evidence: Evidence, path: str | os.PathLike[str], guard: Guard | None = None
) -> Path:
    path = Path(path).expanduser()
    # By its ending, a report can never be written over a recording.
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: name an .html file in a folder that exists.")
    with (guard or Guard(overwrite=True)).writing(path) as draft:
        draft.write_bytes(sealed(render_report(evidence).encode("utf-8", "replace")))
    return path


def render_report(evidence: Evidence) -> str:
    from nasion.report import figures  # slow to import, and most runs write no report

    with figures.styled():
        head, by_time = figures.head_map(evidence), figures.channel_map(evidence)
        traces = figures.all_channels(evidence)
        cases = [(case, figures.before_and_after(case, evidence.clock)) for case in evidence.cases]
    summary = evidence.summary
    libraries = ["mne", "numpy", "scipy", *(["torch"] if summary.weights_sha256 else [])]
    return template("report.html").render(
        evidence=evidence,
        summary=summary,
        head=head,
        by_time=by_time,
        traces=traces,
        colours=figures.STATE_COLOURS,
        cases=cases,
        rebuilt=worst_first(summary),
        grades=wording.GRADES,
        methods=wording.methods(evidence),
        options=wording.applied_options(evidence),
        bands=BANDS,
        times=times,
        stretch_times=_stretch_times,
        worst_spans=_worst_spans,
        versions={"Python": platform.python_version()}
        | {name: version(name) for name in libraries},
        today=datetime.now(UTC),
    )


def _stretch_times(stretches: list[Stretch], clock: Clock) -> str:
    return first_few([clock.stretch(one.start, one.stop) for one in stretches], len(stretches))


def _worst_spans(cells: Rebuilt) -> list[tuple[float, tuple[int, int]]]:
    figures = dict(zip(cells.spans, cells.span_nmse, strict=False))
    if cells.worst_span and cells.expected_nmse is not None:  # it may be past those listed
        figures[cells.worst_span] = cells.expected_nmse
    return sorted(((nmse, span) for span, nmse in figures.items()), reverse=True)[:LISTED_SPANS]
