"""A run as its sidecars describe it.

mne-bids does not read them for us, since it takes the sidecar with the most similar name, which
may be another run's, where the specification takes the inherited one.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import mne
import mne_bids
import numpy as np

from nasion.errors import InputError
from nasion.options import Options
from nasion.recording import caps
from nasion.recording.formats.format import SourceFile
from nasion.recording.sources import read_source, reading
from nasion.recording.study.bids.sidecars import MISSING, Inherited, read_json, read_table
from nasion.recording.timeline import BOUNDARY

# BIDS's channel types, as MNE's. Any other is `misc`.
_CHANNEL_TYPES = {
    **{x.upper(): x for x in ("eeg", "eog", "ecg", "emg", "ecog", "seeg", "dbs", "resp", "gsr")},
    **{"VEOG": "eog", "HEOG": "eog", "TRIG": "stim", "TEMP": "temperature"},
}
# In these coordinate systems x points to the nose and y to the left. In MNE's, y is to the nose.
_X_TO_THE_NOSE = ("CTF", "4DBti", "KitYokogawa", "EEGLAB", "EEGLAB-HJ")
_QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])


@dataclass(frozen=True)
class Source:
    path: mne_bids.BIDSPath
    inherited: Inherited

    def read(self) -> tuple[mne.io.BaseRaw, SourceFile]:
        """Return the run at its EEG's stored rate, with its bad channels, positions and events."""
        raw, file = read_source(self.path.fpath, Options.parse({}))
        assert file
        if not isinstance(raw, mne.io.BaseRaw):
            raise InputError(
                f"{self.path.fpath.name} holds epochs, and a BIDS run must be continuous. Repair "
                "a copy of the file, outside the dataset."
            )
        with reading(self.path.fpath):
            types, bads = self._channels(raw)
            eeg = [row for row, name in enumerate(raw.ch_names) if types[name] == "eeg"]
            raw = file.original.at_rate_of(raw, np.array(eeg, int)) if file.original else raw
            raw.set_channel_types(types, on_unit_change="ignore")
            raw.info["bads"] = bads
            raw.info["subject_info"] = {"his_id": f"sub-{self.path.subject}"}
            with suppress(KeyError, ValueError):  # it may be "n/a"
                raw.info["line_freq"] = float(
                    self.inherited.fields("eeg.json")["PowerLineFrequency"]
                )
            if table := self.electrodes:
                raw.set_montage(_read_montage(table, raw.ch_names), on_missing="ignore")
            self._set_date(raw)
            if table := self.inherited.nearest("events.tsv"):
                raw.set_annotations(self._events(table, raw))
        return raw, file

    @property
    def electrodes(self) -> Path | None:
        """Of several tables, that in CapTrak's frame, which is MNE's head frame."""
        tables = reversed(self.inherited.files["electrodes.tsv"])
        return max(tables, key=lambda path: "space-CapTrak" in path.name, default=None)

    def _channels(self, raw: mne.io.BaseRaw) -> tuple[dict[str, str], list[str]]:
        """Return each channel's type, and the bad ones."""
        types = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
        table = self.inherited.nearest("channels.tsv")
        rows = {row["name"]: row for row in read_table(table)} if table else {}
        # Of two channels that a file gives one name, MNE numbers both.
        unknown = {name for name in rows if name not in types and f"{name}-0" not in types}
        if table and unknown and types.keys() - rows.keys():
            raise InputError(
                f"{table.name} lists the channel {min(unknown)!r}, and {self.path.fpath.name} has "
                f"{min(types.keys() - rows.keys())!r}. Spell the names as the recording does."
            )
        bads = [] if any("status" in row for row in rows.values()) else raw.info["bads"]
        for name in raw.ch_names:
            row = rows.get(name) or rows.get(name.rpartition("-")[0], {})
            if "type" in row and not row["type"].upper().startswith(("MEG", "HLU")):
                types[name] = _CHANNEL_TYPES.get(row["type"].upper(), "misc")
            if row.get("status", "").lower() == "bad":
                bads.append(name)
        return types, bads

    def _set_date(self, raw: mne.io.BaseRaw) -> None:
        """The date in scans.tsv may have been shifted to protect the subject, so it counts."""
        table = self.inherited.nearest("scans.tsv")
        for row in read_table(table) if table else ():
            if Path(row["filename"]).stem == self.path.fpath.stem:
                with suppress(KeyError, ValueError):
                    raw.set_meas_date(datetime.fromisoformat(row["acq_time"]).astimezone(UTC))

    def _events(self, table: Path, raw: mne.io.BaseRaw) -> mne.Annotations:
        """events.tsv replaces the file's annotations, but the joins are still there."""
        rows = [row for row in read_table(table) if np.isfinite(_seconds(table, row, "onset"))]
        named = [(x, name) for x, name in zip(rows, _event_names(rows), strict=True) if name]
        # Without a declared delimiter, commas are usual.
        delimiter = self.inherited.fields("events.json").get("channel", {}).get("Delimiter", ",")
        given = [row.get("channel", MISSING) for row, _ in named]
        lists = [[x] if x in raw.ch_names else x.split(delimiter) for x in given]
        channels = [[x.strip() for x in names if x != MISSING] for names in lists]
        if unknown := {name for names in channels for name in names} - set(raw.ch_names):
            raise InputError(
                f"The events of {self.path.fpath.name} name the channel {min(unknown)!r}, which "
                "it lacks. Correct the channel column of events.tsv, or its Delimiter in "
                "events.json."
            )
        events = mne.Annotations(
            [_seconds(table, row, "onset") for row, _ in named],
            np.nan_to_num([_seconds(table, row, "duration") for row, _ in named]),
            [name for _, name in named],
            ch_names=channels,
        )
        if not any(name in BOUNDARY for _, name in named):
            own = raw.annotations
            joins = own[[k for k, text in enumerate(own.description) if "boundary" in text]]
            events.append(joins.onset - raw.first_time, joins.duration, joins.description)
        return events


def _seconds(table: Path, row: dict[str, str], column: str) -> float:
    text = row.get(column, MISSING)
    try:
        return np.nan if text == MISSING else float(text)
    except ValueError:
        raise InputError(
            f"{table.name} has the {column} {text!r:.40}. Give seconds, with a decimal point."
        ) from None


def _event_names(rows: list[dict[str, str]]) -> list[str | None]:
    """Name events as mne-bids does: by `trial_type`, with `/value` where a type has several.

    An event without a type gets no name, unless none has one.
    """
    for column in ("trial_type", "stim_type", "value"):
        if any(row.get(column, MISSING) != MISSING for row in rows):
            break
    else:
        return [MISSING] * len(rows)
    pairs = [(row[column], row.get("value", MISSING).replace(MISSING, "na")) for row in rows]
    values = defaultdict(set)
    for kind, value in pairs:
        values[kind].add(value)
    return [
        None if kind == MISSING else f"{kind}/{value}" if len(values[kind]) > 1 else kind
        for kind, value in pairs
    ]


def frame_of(electrodes: Path) -> Path:
    """The file that says in which coordinate system a table of electrodes is."""
    return electrodes.with_name(electrodes.name.replace("electrodes.tsv", "coordsystem.json"))


def _read_montage(table: Path, names: list[str]) -> mne.channels.DigMontage | None:
    points = {row["name"].lower() for row in read_table(table) if row.get("x") != MISSING}
    if not points:
        return None
    placed = caps.load(table.name, table, names).place(names)
    frame = read_json(frame_of(table)) if frame_of(table).exists() else {}
    # A table with fiducials has been turned by them already.
    if frame.get("EEGCoordinateSystem") in _X_TO_THE_NOSE and points.isdisjoint({"lpa", "fidt9"}):
        placed = {name: _QUARTER_TURN @ xyz for name, xyz in placed.items()}
    return mne.channels.make_dig_montage(placed, coord_frame="head")
