"""One table across many recordings, those worth a second look first."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from nasion.report.evidence import worst_first
from nasion.summary import VERDICTS, Summary
from nasion.wording import as_text_cell

FILE_NAME = "nasion-summary.csv"
COLUMNS = (
    *("recording", "status", "look_again", "worst_channel", "expected_nmse", "expected_uv"),
    *("model", "check_nmse", "check_spline_nmse", "rebuilt_channels", "rebuilt_spans"),
    *("rebuilt_span_seconds", "measured_channels", "warnings", "message"),
    *("verdict", "job", "submitted", "usable", "notes", "output"),
)
_NUMBERS = {
    **dict.fromkeys(("rebuilt_spans", "measured_channels"), pa.int64()),
    **dict.fromkeys(("expected_nmse", "expected_uv", "rebuilt_span_seconds"), pa.float64()),
    **dict.fromkeys(("check_nmse", "check_spline_nmse", "usable"), pa.float64()),
}

Line = dict[str, Any]


def line(name: str, status: str, result: Summary | dict[str, Any] | None, error: str) -> Line:
    if result is None:
        return {"recording": name, "status": status, "look_again": "No result.", "message": error}
    summary = Summary.model_validate(result)
    partly = [cells for cells in summary.rebuilt if not cells.whole]
    facts = {
        "recording": name,
        "status": status,
        "verdict": summary.verdict,
        "look_again": " ".join(summary.reasons),
        "usable": summary.usable,
        "notes": " ".join(summary.notes),
        "model": summary.model,
        "rebuilt_channels": ", ".join(cells.label for cells in summary.rebuilt if cells.whole),
        "rebuilt_spans": sum(cells.n_spans for cells in partly),
        "rebuilt_span_seconds": sum(cells.seconds for cells in partly),
        "measured_channels": summary.measured_channels,
        "warnings": " ".join(summary.warnings),
        "message": summary.message,
    }
    if summary.rebuilt and (worst := worst_first(summary)[0]).expected_nmse is not None:
        facts["worst_channel"] = worst.channel
        facts |= worst.model_dump(include={"expected_nmse", "expected_uv"})
    if check := summary.check:
        facts["check_nmse"] = check.scores[summary.model].nmse
        facts["check_spline_nmse"] = check.scores["spline"].nmse
    return facts


def as_csv(lines: Iterable[Line]) -> bytes:
    # Excel needs the byte-order mark to read UTF-8.
    text = io.TextIOWrapper(content := io.BytesIO(), "utf-8-sig", "replace", newline="")
    writer = csv.DictWriter(text, COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for facts in worst_lines_first(lines):
        writer.writerow({column: _cell(value) for column, value in facts.items()})
    text.flush()
    return content.getvalue()


def as_arrow(lines: Iterable[Line]) -> pa.Table:
    """The rows and columns of `as_csv`, with the numbers unrounded."""
    rows = [
        # A file's name need not be valid Unicode, and Arrow's text must be.
        {name: x.encode(errors="replace") if isinstance(x, str) else x for name, x in facts.items()}
        for facts in worst_lines_first(lines)
    ]
    schema = pa.schema((name, _NUMBERS.get(name, pa.string())) for name in COLUMNS)
    return pa.Table.from_pylist(rows, schema)


def mixed_models(lines: Iterable[Line]) -> tuple[str, str] | None:
    """If repairs differ in their model, return the most usual one, and a sentence that says so."""
    models = Counter(facts["model"] for facts in lines if _has_repair(facts)).most_common()
    if len(models) < 2:
        return None
    counts = ", ".join(f"{number} {model}" for model, number in models)
    return models[0][0], f"The recordings got different models: {counts}."


def _has_repair(facts: Line) -> bool:
    return bool(facts.get("rebuilt_channels") or facts.get("rebuilt_spans"))


def worst_lines_first(lines: Iterable[Line]) -> list[Line]:
    """A model that differs from the others' could pass for an effect, so it is pointed out."""
    lines = list(lines)
    if mixed := mixed_models(lines):
        usual, sentence = mixed
        for number, facts in enumerate(lines):
            if _has_repair(facts) and facts["model"] != usual:
                lines[number] = facts | {"warnings": f"{facts['warnings']} {sentence}".strip()}
    return sorted(lines, key=_urgency, reverse=True)


def _urgency(facts: Line) -> tuple[bool, int, bool, float, bool]:
    return (
        facts["status"] == "failed",
        VERDICTS.index(facts.get("verdict") or "good"),
        not facts.get("verdict"),
        facts.get("expected_nmse", 0),
        bool(facts.get("warnings")),
    )


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 4)
    return as_text_cell(value) if isinstance(value, str) else value
