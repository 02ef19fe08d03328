"""The one verdict on a result, which the page, the report and the table all give."""

from nasion.report.wording import GRADES, longest_left
from nasion.summary import Summary
from nasion.wording import count


def verdict(summary: Summary) -> str:
    if concerns(summary):
        return "Worth a second look"
    return f"Done, {count(len(summary.warnings), 'warning')}" if summary.warnings else "Done"


def concerns(summary: Summary) -> list[str]:
    """Why a recording is worth a second look."""
    channels = {
        "Still marked bad": [cells.channel for cells in summary.rebuilt if cells.still_bad],
        "Rough or worse repair": [
            cells.channel
            for cells in summary.rebuilt
            if not (cells.still_bad or cells.hertz) and (cells.expected_nmse or 0) > GRADES["fair"]
        ],
        "Suspect but not repaired": list(
            dict.fromkeys(suspect.channel for suspect in summary.suspects if not suspect.repaired)
        ),
    }
    said = [f"{what}: {', '.join(names)}." for what, names in channels.items() if names]
    if summary.left:
        said.append(f"Marked but left as recorded: {longest_left(summary)}.")
    if summary.check and summary.check.scores[summary.model].nmse > GRADES["fair"]:
        said.append("The self-check was rough or worse.")
    return said
