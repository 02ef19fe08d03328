"""A study's page: every recording's verdict, usable time and channels, the worst first."""

import io
from collections import Counter
from collections.abc import Iterable
from typing import Any

from nasion.report import table
from nasion.report.document import template
from nasion.report.table import Line
from nasion.summary import VERDICTS

FILE_NAME = "nasion-summary.html"
#: What can be the matter with a channel, from the least to the worst, and how the page says it.
STATES = {
    "partly": "mended in part",
    "whole": "rebuilt",
    "suspect": "suspect, and not repaired",
    "bad": "still bad",
}
#: The channels that are most often affected get a column each.
MAX_COLUMNS = 48


def line(name: str, status: str, summary: dict[str, Any] | None, error: str) -> Line:
    """The table's line, with the worst state of each channel that has one as `channels`."""
    found = summary or {}
    states = [
        (x["channel"], "bad" if x["still_bad"] else "partly" if _is_partial(x) else "whole")
        for x in found.get("rebuilt", ())
        if not x["added"]
    ]
    for suspect in found.get("suspects", ()):
        # A job that repairs nothing lists no rebuilt channels, though it acts on its suspects.
        mended = "partly" if _is_partial(suspect) else "whole"
        if found.get("windows") or not suspect["repaired"]:
            states.append((suspect["channel"], mended if suspect["repaired"] else "suspect"))
    channels = dict(sorted(states, key=lambda pair: list(STATES).index(pair[1])))
    return table.line(name, status, summary, error) | {"channels": channels}


def _is_partial(samples: dict[str, Any]) -> bool:
    return not samples.get("whole") or bool(samples.get("hertz"))


def render(lines: Iterable[Line]) -> bytes:
    """One HTML file that needs nothing else. Its links to the reports are relative."""
    lines = table.worst_lines_first(lines)
    affected = Counter(name for line in lines for name in line.get("channels", ()))
    counts = Counter(line.get("verdict") or line["status"] for line in lines)
    usable = [line["usable"] for line in lines if line.get("usable") is not None]
    pieces = template("overview.html").generate(
        lines=lines,
        counts={word: counts[word] for word in ("failed", *reversed(VERDICTS)) if counts[word]},
        mean_usable=sum(usable) / len(usable) if usable else None,
        affected=affected,
        columns={name: n for n, (name, _) in enumerate(affected.most_common(MAX_COLUMNS))},
        states=STATES,
        has_reports=any(line.get("report") for line in lines),
    )
    page = io.BytesIO()  # a list of all the pieces would take many times the page's size
    page.writelines(piece.encode("utf-8", "replace") for piece in pieces)
    return page.getvalue()
