"""What the command line says at the end."""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nasion.wording import count, printable, times

if TYPE_CHECKING:
    from nasion.study import Row, Searched, StudyResult

MOST_LISTED = 12


def show_study(result: "StudyResult") -> None:
    rows = result.rows
    if len(rows) > 1:
        say(*_table(rows))
    elif rows[0].status == "skipped":
        say(f"{rows[0].target} is already done. --overwrite makes it again.")
    elif (summary := rows[0].summary) is None:
        complain(rows[0].error)
    else:
        written = filter(None, [rows[0].target, rows[0].report])
        say(*rows[0].remarks, *describe(summary), *(f"Wrote {path}" for path in written))
    show_left_out(result.left_out)
    say(*(f"Warning: {warning}" for warning in result.warnings))
    if result.table_file:
        say(f"Wrote {result.table_file}, which lists first what is worth a second look.")


def show_searched(searched: Sequence["Searched"], table: Path) -> None:
    for name, lines, warnings, error in searched:
        if error:
            complain(f"{name}: {error}")
            continue
        wanted = sum(line["repair"] == "yes" for line in lines)
        found = f"{count(len(lines), 'suspect')}, {wanted} to repair"
        say(f"{name}: {found if lines else 'nothing suspect'}.")
        say(*(f"  Warning: {warning}" for warning in warnings))
    if not all(one.error for one in searched):
        say(f"Wrote {table}. Edit it, and give it to `nasion reconstruct` as --marks.")


def show_left_out(left_out: Sequence[tuple[Path, str]]) -> None:
    say(*(f"Left out: {path} {reason}." for path, reason in left_out))


def describe(summary: dict[str, Any]) -> list[str]:
    lines = [summary["message"]]
    rated = [cells for cells in summary["rebuilt"] if cells["expected_nmse"] is not None]
    for cells in sorted(rated, key=lambda cells: -cells["expected_nmse"])[:MOST_LISTED]:
        error = f"{cells['expected_uv']:.3g} µV (NMSE {cells['expected_nmse']:.2g})"
        worst = f" in the worst of {cells['n_spans']} spans" if _has_spans(cells) else ""
        band = " ({:g}–{:g} Hz)".format(*cells["hertz"]) if cells.get("hertz") else ""
        lines.append(f"  {cells['channel']}{band}: expected error {error}{worst}")
    if len(rated) > MOST_LISTED:
        lines.append(f"  and {len(rated) - MOST_LISTED} more with a lower one")
    if check := summary["check"]:
        scores = ", ".join(f"{name} {score['nmse']:.2g}" for name, score in check["scores"].items())
        lines.append(f"Self-check on hidden good samples, NMSE: {scores}")
        lines += [f"Not tried: {name}. {why}" for name, why in check["skipped"].items()]
    lines += [_suspect(found, summary.get("sfreq")) for found in summary["suspects"]]
    if passed := summary["passed"]:
        lines.append(f"Passed through: {', '.join(passed)}")
    lines += [f"Note: {note}" for note in summary["notes"]]
    return lines + [f"Warning: {warning}" for warning in summary["warnings"]]


def _has_spans(cells: dict[str, Any]) -> bool:
    return bool(cells.get("span_nmse")) and not cells["whole"] and cells["n_spans"] > 1


def _suspect(found: dict[str, Any], sfreq: float | None) -> str:
    when = ""
    if sfreq and not found["whole"]:
        when = f" at {times(found['spans'], found['n_spans'], sfreq, found['epochs'])}"
    return f"Suspect: {found['channel']}{when}. {found['reason']}"


def _table(rows: Sequence["Row"]) -> list[str]:
    width = max(len(row.name) for row in rows)
    lines = []
    for row in rows:
        said = row.summary["message"] if row.summary else row.error
        lines.append(f"{row.name:{width}}  {row.status:7}  {said}")
        warnings = row.summary["warnings"] if row.summary and row.status == "done" else []
        more = [*row.remarks, *(f"Warning: {warning}" for warning in warnings)]
        lines += [f"{'':{width + 11}}{line}" for line in more]
    counts = Counter(row.status for row in rows)
    return [*lines, ", ".join(f"{number} {status}" for status, number in sorted(counts.items()))]


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def complain(message: str) -> None:
    print(printable(f"nasion: {message}"), file=sys.stderr)
