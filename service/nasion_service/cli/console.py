"""What the command line says at the end."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nasion.summary import VERDICTS
from nasion.wording import Clock, count, printable, spelt, times

if TYPE_CHECKING:
    from nasion.study import Row, StudyResult

MOST_LISTED = 12


def show_study(result: "StudyResult") -> None:
    rows = result.rows
    if len(rows) > 1:
        say(*_table(rows))
    elif not rows:
        say("This shard holds no recording.")
    elif rows[0].status == "skipped":
        say(f"{spelt(rows[0].target)} is already done. --overwrite makes it again.")
    elif (summary := rows[0].summary) is None:
        complain(rows[0].error)
    else:
        written = filter(None, [rows[0].target, rows[0].report])
        say(*rows[0].remarks, *describe(summary), *(f"Wrote {spelt(path)}" for path in written))
    _show_asides(result)
    if files := " and ".join(map(spelt, result.tables.files)):
        held = count(len(result.tables.lines), "recording")
        say(f"Wrote {files}: the folder's {held}, the worst first.")
    summaries = [row.summary for row in rows if row.summary and row.summary.get("verdict")]
    if summaries and len(rows) == 1:
        say(verdict(summaries[0]))
    elif summaries:
        counts = Counter(summary["verdict"] for summary in summaries)
        say(f"Verdicts: {', '.join(f'{counts[x]} {x}' for x in VERDICTS if counts[x])}.")


def verdict(summary: dict[str, Any]) -> str:
    said = f"Verdict: {summary['verdict']}, {math.floor(100 * summary['usable'])}% usable."
    return " ".join([said, *summary["reasons"]])


def show_searches(result: "StudyResult") -> None:
    for row in result.rows:
        if row.summary is None:
            complain(f"{row.name}: {row.error}")
        else:
            say(f"{row.name}: {row.summary['message']} {verdict(row.summary)}")
            say(*(f"  Warning: {warning}" for warning in row.summary["warnings"]))
    _show_asides(result)
    for table in result.tables.files:
        say(f"Wrote {spelt(table)}. Edit it, and give it to `nasion reconstruct` as --marks.")


def _show_asides(result: "StudyResult") -> None:
    say(*(f"Left out: {spelt(path)} {reason}." for path, reason in result.left_out))
    say(*(f"Warning: {warning}" for warning in result.warnings))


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
    sfreq = summary.get("sfreq")  # which the first release did not give
    clock = Clock(sfreq or 1, summary.get("epoch_length"), summary.get("epoch_tmin"))
    for found in summary["suspects"]:
        is_timed = sfreq and not found["whole"]
        when = f" at {times(found['spans'], found['n_spans'], clock)}" if is_timed else ""
        lines.append(f"Suspect: {found['channel']}{when}. {found['reason']}")
    for one in (stretches := summary.get("stretches", []))[:MOST_LISTED]:
        when = f"at {clock.stretch(one['start'], one['stop'])}"
        outcome = "rejected" if one["marked"] else "kept"
        lines.append(f"{one['kind'].capitalize()} {when}, and {outcome}. {one['reason']}")
    if len(stretches) > MOST_LISTED:
        lines.append(f"  and {len(stretches) - MOST_LISTED} more stretches")
    if passed := summary["passed"]:
        lines.append(f"Passed through: {', '.join(passed)}")
    lines += [f"Note: {note}" for note in summary["notes"]]
    return lines + [f"Warning: {warning}" for warning in summary["warnings"]]


def _has_spans(cells: dict[str, Any]) -> bool:
    return bool(cells.get("span_nmse")) and not cells["whole"] and cells["n_spans"] > 1


def _table(rows: Sequence["Row"]) -> list[str]:
    width = max(len(row.name) for row in rows)
    lines = []
    for row in rows:
        summary = row.summary or {}
        said = f"{summary.get('verdict') or '':8}  {summary['message']}" if summary else row.error
        lines.append(f"{row.name:{width}}  {row.status:7}  {said}")
        fresh = summary if row.status == "done" else {}
        more = [*row.remarks, *fresh.get("reasons", ())]
        more += [f"Note: {note}" for note in fresh.get("notes", ())]
        more += [f"Warning: {warning}" for warning in fresh.get("warnings", ())]
        lines += [f"{'':{width + 11}}{line}" for line in more]
    counts = Counter(row.status for row in rows)
    return [*lines, ", ".join(f"{number} {status}" for status, number in sorted(counts.items()))]


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def complain(message: str) -> None:
    print(printable(f"nasion: {message}"), file=sys.stderr)
