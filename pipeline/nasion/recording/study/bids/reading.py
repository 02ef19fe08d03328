"""A run as its sidecars describe it."""

from dataclasses import dataclass
from pathlib import Path

import mne
import mne_bids

from nasion.errors import InputError
from nasion.options import Options
from nasion.recording.formats.format import SourceFile
from nasion.recording.montage import caps
from nasion.recording.sources.files import reading
from nasion.recording.sources.reading import read_source
from nasion.recording.study.bids.sidecars import Inherited
from nasion.recording.timeline import BOUNDARY


@dataclass(frozen=True)
class Source:
    path: mne_bids.BIDSPath
    inherited: Inherited

    def read(self) -> tuple[mne.io.BaseRaw, SourceFile]:
        """Our own reader gives the samples, at the EEG's stored rate, and mne-bids the rest."""
        raw, file = read_source(self.path.fpath, Options.parse({}))
        assert file
        with reading(self.path.fpath):
            # Its reading of an EDF's annotations is not used, and must not fail.
            lenient = {"encoding": "latin1"} if file.format.name in ("edf", "bdf") else {}
            described = mne_bids.read_raw_bids(self.path, lenient, on_ch_mismatch="reorder")
            kinds = dict(zip(described.ch_names, described.get_channel_types(), strict=True))
            eeg = mne.pick_channels(raw.ch_names, [x for x in kinds if kinds[x] == "eeg"] or None)
            raw = file.original.at_rate_of(raw, eeg) if file.original else raw
            raw.set_channel_types(kinds, on_unit_change="ignore")
            for key in ("bads", "line_freq", "subject_info"):
                raw.info[key] = described.info[key]
            if montage := self._montage(described):
                raw.set_montage(montage, on_missing="ignore")
            raw.set_meas_date(described.info["meas_date"])
            if self.inherited.nearest("events.tsv"):
                raw.set_annotations(self._events(described, raw))
        return raw, file

    @property
    def electrodes(self) -> Path | None:
        """Of several tables, that in CapTrak's frame, which is MNE's head frame."""
        tables = reversed(self.inherited.files["electrodes.tsv"])
        return max(tables, key=lambda path: "space-CapTrak" in path.name, default=None)

    def _montage(self, described: mne.io.BaseRaw) -> mne.channels.DigMontage | None:
        """mne-bids reads no positions where there are several tables, or no coordsystem.json."""
        kinds = ("electrodes", ".tsv"), ("coordsystem", ".json")
        found = (self.path.find_matching_sidecar(*kind, on_error="ignore") for kind in kinds)
        if all(found) or not (table := self.electrodes):
            return described.get_montage()
        placed = caps.load(table.name, table, described.ch_names).place(described.ch_names)
        return mne.channels.make_dig_montage(placed, coord_frame="head")

    def _events(self, described: mne.io.BaseRaw, raw: mne.io.BaseRaw) -> mne.Annotations:
        """events.tsv replaces the file's annotations, but the joins are still there."""
        events, own = described.annotations, raw.annotations
        # The first release wrote commas, and did not declare them.
        delimiter = self.inherited.fields("events.json").get("channel", {}).get("Delimiter", ",")
        named = [str(extras.get("channel") or "n/a") for extras in events.extras]
        lists = [[x] if x in raw.ch_names else x.split(delimiter) for x in named]
        channels = [[x.strip() for x in names if x != "n/a"] for names in lists]
        if unknown := {name for names in channels for name in names} - set(raw.ch_names):
            raise InputError(
                f"The events of {self.path.fpath.name} name the channel {min(unknown)!r}, which "
                "it lacks. Correct the channel column of events.tsv, or its Delimiter in "
                "events.json."
            )
        onsets = events.onset - described.first_time
        notes = mne.Annotations(onsets, events.duration, events.description, None, channels)
        if not any(text in BOUNDARY for text in events.description):
            joins = own[[k for k, text in enumerate(own.description) if "boundary" in text]]
            notes.append(joins.onset - raw.first_time, joins.duration, joins.description)
        return notes
