"""The tables that go beside an output: its channels, and what was rebuilt."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from nasion.recording import provenance
from nasion.recording.formats.patching import Unit
from nasion.recording.names import type_by_name
from nasion.recording.timeline import Inst, Timeline
from nasion.recording.units import VOLTAGE_TYPES
from nasion.wording import as_text_cell

CHANNELS, REPAIRS = "_channels.tsv", provenance.REPAIRS_TABLE  # each after the output's name
_BIDS_TYPES = {"stim": "TRIG", "mag": "MEGMAG", "grad": "MEGGRADPLANAR", "temperature": "TEMP"}
_SAME_IN_BIDS = (*VOLTAGE_TYPES, "resp", "gsr")


def channels_table(inst: Inst, units: Mapping[str, Unit]) -> bytes:
    """A BIDS channels.tsv, for the formats that have no place for types or bad channels."""
    rows = (map(as_text_cell, row) for row in channel_rows(inst, units))
    return _table(["name", "type", "units", "status"], rows)


def channel_rows(inst: Inst, units: Mapping[str, Unit]) -> Iterator[tuple[str, str, str, str]]:
    """Name, type, unit and status. `units` has those of the channels that hold no voltage."""
    bads = set(inst.info["bads"])
    for name, kind in zip(inst.ch_names, inst.get_channel_types(), strict=True):
        unit = "µV"
        if kind == "eeg":  # as MNE calls every channel of an EDF
            kind = type_by_name(name) or kind
        if name in units:
            kind, unit = "misc" if kind in VOLTAGE_TYPES else kind, units[name].text or "n/a"
        kind = kind.upper() if kind in _SAME_IN_BIDS else _BIDS_TYPES.get(kind, "MISC")
        yield name, kind, unit, "bad" if name in bads else "good"


def repairs_table(
    timeline: Timeline,
    names: list[str],
    rebuilt: np.ndarray,
    left: np.ndarray,
    still_bad: Collection[int],
    mended: provenance.Mended,
    rejected: Iterable[Sequence[int]] = (),
    earlier: np.ndarray | None = None,
) -> bytes:
    """A row for each span, and for each epoch that it touches. Seconds count as in `bad_spans`.

    `rebuilt` are the spans of all frequencies. `earlier` are the spans that an earlier repair
    made, and this one kept. A `rejected` stretch has no channel.
    """
    groups = {"rebuilt": rebuilt, "left": left, "earlier": earlier}
    groups |= {provenance.with_band(provenance.MENDED, band): mended[band] for band in mended}

    def rows() -> Iterator[list[object]]:
        for status, group in groups.items():
            for row, start, stop in () if group is None else group.tolist():
                said = "still_bad" if status == "rebuilt" and row in still_bad else status
                yield from by_epoch(names[row], start, stop, said)
        for start, stop in rejected:
            yield from by_epoch("", start, stop, "rejected")

    def by_epoch(name: str, start: int, stop: int, status: str) -> Iterator[list[object]]:
        for epoch, *edges in timeline.by_epoch(start, stop):
            seconds = [round(edge / timeline.sfreq, 7) for edge in edges]
            yield [as_text_cell(name), epoch, *seconds, status]

    return _table(provenance.REPAIRS_COLUMNS, rows())


def _table(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows([heads, *rows])
    return text.getvalue().encode()
