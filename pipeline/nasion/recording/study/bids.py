"""A BIDS dataset's EEG runs in, and a derivative dataset out."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mne
import mne_bids

import nasion
from nasion.errors import InputError
from nasion.files import publish, replacing, staging
from nasion.options import Options
from nasion.recording.montage import caps
from nasion.recording.output import exporting
from nasion.recording.output.repaired import Writable
from nasion.recording.quiet import refusing
from nasion.recording.sources.files import reading
from nasion.recording.sources.reading import read_source
from nasion.recording.study.sidecars import Sidecars
from nasion.recording.timeline import Inst

DESCRIPTION = "dataset_description.json"
_EXTENSIONS = (".vhdr", ".edf", ".bdf", ".set", ".fif")
_SIDECARS = (
    *("eeg.json", "channels.tsv", "channels.json", "events.tsv", "events.json"),
    *("electrodes.tsv", "electrodes.json", "coordsystem.json", "scans.tsv"),
)


@dataclass(frozen=True)
class Run:
    source: mne_bids.BIDSPath
    derived: mne_bids.BIDSPath
    sidecars: list[Path]

    def open(self) -> mne.io.BaseRaw:
        """With the types and bad channels of channels.tsv, and the positions of electrodes.tsv."""
        checked = read_source(self.source.fpath, Options.parse({})).inst
        with reading(self.source.fpath):
            raw = mne_bids.read_raw_bids(self.source)
            self._place(raw)
            notes = raw.annotations
            for k, extras in enumerate(notes.extras):
                named = str(extras.get("channel", "n/a"))
                if named != "n/a":
                    channels = [named] if named in raw.ch_names else named.split(",")
                    notes.ch_names[k] = tuple(name.strip() for name in channels)
            if unknown := {name for names in notes.ch_names for name in names} - set(raw.ch_names):
                raise InputError(
                    f"The events of {self.source.fpath.name} name the channel {min(unknown)!r}, "
                    "which it lacks. Correct the channel column of events.tsv."
                )
            # events.tsv replaces the file's annotations, but the joins are still there.
            joins = [
                k for k, text in enumerate(checked.annotations.description) if "boundary" in text
            ]
            if joins and not any("boundary" in text for text in notes.description):
                lost = checked.annotations[joins]
                notes.append(lost.onset, lost.duration, lost.description)
            return raw.load_data() if checked.preload else raw

    def _place(self, raw: mne.io.BaseRaw) -> None:
        """mne-bids reads no positions where there are several tables, or no coordsystem.json."""
        if self._sidecar("electrodes", ".tsv") and self._sidecar("coordsystem", ".json"):
            return
        own = {*self.source.basename.split("_"), "electrodes"}
        fitting = [
            path
            for path in sorted(self.source.directory.glob("*_electrodes.tsv"))
            if all(part in own or part.startswith("space-") for part in path.stem.split("_"))
        ]
        if fitting:
            # CapTrak is MNE's head frame.
            table = max(fitting, key=lambda path: "space-CapTrak" in path.name)
            placed = caps.load(table.name, table, raw.ch_names).place(raw.ch_names)
            montage = mne.channels.make_dig_montage(placed, coord_frame="head")
            raw.set_montage(montage, on_missing="ignore")

    def write(self, result: Writable, summary: dict[str, Any]) -> list[Path]:
        inst, root, ending = result.inst, self.derived.root, self.derived.extension
        exporting.check(inst, ending)
        problem = f"{self.derived.fpath.name} cannot be written"
        with staging(root) as folder, refusing(problem, "Repair the run's file on its own."):
            draft = self.derived.copy().update(root=folder, extension=".vhdr")
            raw = self._write_draft(inst, draft)
            main = draft.fpath.with_suffix(ending)
            if ending != ".vhdr":
                for suffix in (".vhdr", ".vmrk", ".eeg"):
                    main.with_suffix(suffix).unlink()
                exporting.export(raw, main)
            self._add_provenance(main.with_suffix(".json"), inst, summary)
            self._describe_dataset()
            self.derived.directory.mkdir(parents=True, exist_ok=True)
            others = [path for path in main.parent.iterdir() if path != main]
            publish([*others, main], self.derived.directory)
        run = main.name.rpartition("_")[0]
        return [self.derived.directory / x.name for x in (main, *others) if x.name.startswith(run)]

    def _write_draft(self, inst: mne.io.BaseRaw, draft: mne_bids.BIDSPath) -> mne.io.BaseRaw:
        raw = exporting.plain(inst)
        notes = raw.annotations
        if any(notes.ch_names):
            for extras, channels in zip(notes.extras, notes.ch_names, strict=True):
                extras["channel"] = ",".join(channels) or "n/a"
        mne_bids.write_raw_bids(
            raw,
            draft,
            event_id=self._event_codes(sorted(set(notes.description))) or None,
            allow_preload=True,
            format="BrainVision",
        )
        return raw

    def _event_codes(self, descriptions: list[str]) -> dict[str, int]:
        """The source's codes, and further ones for new descriptions."""
        known = {}
        if self._sidecar("events", ".tsv"):
            known = mne_bids.read_raw_bids(self.source, return_event_dict=True)[1]
        codes = {name: known[name] for name in descriptions if isinstance(known.get(name), int)}
        if len(set(codes.values())) < len(codes):
            codes = {}
        new = [name for name in descriptions if name not in codes]
        first = max(codes.values(), default=0) + 1
        return codes | {name: code for code, name in enumerate(new, first)}

    def _sidecar(self, suffix: str, extension: str) -> Path | None:
        return self.source.find_matching_sidecar(suffix, extension, on_error="ignore")

    def _add_provenance(self, path: Path, inst: Inst, summary: dict[str, Any]) -> None:
        made = json.loads(path.read_text("utf-8-sig"))
        original = self._sidecar("eeg", ".json")
        fields = made | (json.loads(Path(original).read_text("utf-8-sig")) if original else {})
        fields |= {key: value for key, value in made.items() if key.endswith("ChannelCount")}
        fields |= {
            "Description": inst.info["description"],
            "Sources": [f"bids:raw:{self.source.fpath.relative_to(self.source.root).as_posix()}"],
            "NasionSummary": summary,
        }
        path.write_text(json.dumps(fields, indent=4, default=str), "utf-8")

    def _describe_dataset(self) -> None:
        source, root = self.source.root, self.derived.root
        original = json.loads((source / DESCRIPTION).read_text("utf-8-sig"))
        fields = {
            "Name": f"{original.get('Name', source.name)}, repaired by nasion",
            "BIDSVersion": mne_bids.config.BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "nasion", "Version": nasion.__version__}],
            "SourceDatasets": [{"URL": source.resolve().as_uri()}],
            "DatasetLinks": {"raw": source.resolve().as_uri()},
        }
        with replacing(root / DESCRIPTION) as draft:
            draft.write_text(json.dumps(fields, indent=4), "utf-8")
        for name in ("participants.tsv", "participants.json"):
            if (source / name).exists():
                with replacing(root / name) as draft:
                    shutil.copyfile(source / name, draft)


def find_runs(root: Path, output: Path, extension: str | None) -> list[Run]:
    """Without an extension, each run keeps its own."""
    with refusing(f"{root.name} cannot be read as BIDS", "Check it with the BIDS validator."):
        _require_derivative(output)
        paths = [
            path
            for pattern in ("sub-*/eeg/*_eeg.*", "sub-*/ses-*/eeg/*_eeg.*")
            for path in sorted(root.glob(pattern))
            if path.suffix.lower() in _EXTENSIONS and not path.name.startswith(".")
        ]
        sources = [
            mne_bids.get_bids_path_from_fname(path.absolute(), check=False) for path in paths
        ]
        sidecars = Sidecars(root)
        return [
            Run(
                source,
                source.copy().update(
                    root=output,
                    split=None,
                    description=f"{source.description or ''}nasion",
                    # BIDS has no FIF for EEG.
                    extension=(extension or path.suffix.lower()).replace(".fif", ".vhdr"),
                ),
                [file for kind in _SIDECARS for file in sidecars.of(path, kind)],
            )
            for path, source in zip(paths, sources, strict=True)
            if int(source.split or 1) == 1
        ]


def _require_derivative(output: Path) -> None:
    if (output / DESCRIPTION).exists():
        makers = json.loads((output / DESCRIPTION).read_text("utf-8-sig")).get("GeneratedBy", [])
        if [maker.get("Name") for maker in makers] != ["nasion"]:
            raise InputError(
                f"{output.name} is a BIDS dataset that nasion did not make. Give another output "
                "folder, such as derivatives/nasion."
            )
