"""What detection found in a study, as a table that a person edits and `--marks` reads."""

import csv
import io
import math
from collections.abc import Container, Iterable, Iterator

from nasion import spans
from nasion.detection import Finding, Findings
from nasion.recording import MARK_COLUMNS, Recording
from nasion.report.table import Line, as_text_cell


def mark_lines(
    name: str, recording: Recording, findings: Findings, kinds: Container[str]
) -> list[Line]:
    """Whole channels first, then spans in the order of time. `kinds` are to be repaired."""
    found = findings.listed(kinds)
    whole = [{"row": one.row, "kind": one.kind, "reason": one.reason} for one in found if one.whole]
    brief = sorted(_span_lines(recording, found), key=lambda x: (x.pop("first"), x["row"]))
    return [
        {
            "recording": name,
            "channel": recording.names[line.pop("row")],
            "repair": "yes" if line["kind"] in kinds else "no",
            **line,
        }
        for line in [*whole, *brief]
    ]


def _span_lines(recording: Recording, found: list[Finding]) -> Iterator[Line]:
    length, sfreq = recording.epoch_length, recording.sfreq
    digits = max(1, math.ceil(math.log10(sfreq)) + 1)  # enough to name a sample
    for _, kind, reason, _, cells, _ in (one for one in found if not one.whole):
        for row, start, stop in (spans.split(cells, length) if length else cells).tolist():
            line = {"row": row, "first": start, "kind": kind, "reason": reason}
            if length:
                line["epoch"] = start // length
            if stop - start != length:
                line |= {
                    "start": f"{start / sfreq:.{digits}f}",
                    "stop": f"{stop / sfreq:.{digits}f}",
                }
            yield line


def as_tsv(lines: Iterable[Line]) -> bytes:
    writer = csv.DictWriter(text := io.StringIO(), MARK_COLUMNS, "", dialect="excel-tab")
    writer.writeheader()
    writer.writerows({key: _cell(str(value)) for key, value in line.items()} for line in lines)
    return text.getvalue().encode("utf-8", "replace")


def _cell(text: str) -> str:
    """A line that began with # or % would be read as a comment."""
    return f"'{text}" if text.startswith(("#", "%", "'")) else as_text_cell(text)
