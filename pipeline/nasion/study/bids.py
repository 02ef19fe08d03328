"""BIDS: a dataset's EEG runs as their sidecars describe them, and a derivative of their repairs.

mne-bids does not read the sidecars for us, since it takes the one with the most similar name, which
may be another run's, where the specification takes the inherited one.
"""

import csv
import io
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np

import nasion
from nasion import spans
from nasion.atomic import Inputs
from nasion.errors import InputError
from nasion.options import Options
from nasion.recording import Samples, caps, files_of, provenance
from nasion.recording.formats.patching import Patch
from nasion.recording.output import exporting, sidecars, writing
from nasion.recording.output.repaired import Writable, output_for
from nasion.recording.quiet import refusing
from nasion.recording.sources import OpenedSource, read_source, reading
from nasion.recording.text import read_text
from nasion.recording.timeline import BOUNDARY, Timeline
from nasion.store.mirror import Mirror
from nasion.wording import without_model_path

DESCRIPTION = "dataset_description.json"
_EXTENSIONS = (".vhdr", ".edf", ".bdf", ".set", ".fif")  # of a run
# A subject's folder or what lies in it, from the dataset's root, as far as that can hold a run.
_WITHIN_SUBJECT = re.compile(r"sub-[^/]+(/ses-[^/]+)?(/eeg(/[^/]+_eeg\.[^/.]+)?)?")
_BESIDE_THEM = (".json", ".vmrk", ".eeg", ".fdt")
_ABOUT_DATASET = ("License", "HEDVersion")  # of the source's fields, those that its data keep
MISSING = "n/a"
_KINDS = (
    *("eeg.json", "channels.tsv", "channels.json", "events.tsv", "events.json"),
    *("electrodes.tsv", "electrodes.json", "coordsystem.json", "scans.tsv"),
)
# BIDS's channel types, as MNE's. Any other is `misc`.
_CHANNEL_TYPES = {
    **{x.upper(): x for x in ("eeg", "eog", "ecg", "emg", "ecog", "seeg", "dbs", "resp", "gsr")},
    **{"VEOG": "eog", "HEOG": "eog", "TRIG": "stim", "TEMP": "temperature"},
}
# In these coordinate systems x points to the nose and y to the left. In MNE's, y is to the nose.
_X_TO_THE_NOSE = ("CTF", "4DBti", "KitYokogawa", "EEGLAB", "EEGLAB-HJ")
_QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])


# The sidecars of a run, by the specification's inheritance principle.


class _Name(NamedTuple):
    """`sub-01_task-rest_eeg.json` is two entities and the ending `eeg.json`."""

    entities: dict[str, str]
    ending: str

    @classmethod
    def parse(cls, name: str) -> "_Name":
        *pairs, ending = name.split("_")
        return cls({pair.partition("-")[0]: pair.partition("-")[2] for pair in pairs}, ending)


class Inherited(NamedTuple):
    """A run's sidecars by their endings, each from the most general to the nearest."""

    files: dict[str, list[Path]]

    def nearest(self, ending: str) -> Path | None:
        """Of tables, this one alone counts."""
        return next(reversed(self.files[ending]), None)

    def fields(self, ending: str) -> dict[str, Any]:
        return {key: value for path in self.files[ending] for key, value in read_json(path).items()}


class _Sidecars:
    """Lists each folder once, so that a dataset takes time in proportion to its files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[Path, dict[tuple[str, str | None], list[tuple[_Name, Path]]]] = {}

    def inherited_by(self, run: Path) -> Inherited:
        return Inherited({ending: self._of(run, ending) for ending in _KINDS})

    def _of(self, run: Path, ending: str) -> list[Path]:
        entities = _Name.parse(run.name).entities
        depth = len(run.relative_to(self._root).parts)
        found = []
        for folder in reversed(run.parents[:depth]):
            listed = self._listed(folder)
            fitting = [
                (len(name.entities), path)
                for number in {None, entities.get("run")}
                for name, path in listed.get((ending, number), ())
                # A run has no space, and its electrodes may be given in several.
                if all(k == "space" or entities.get(k) == v for k, v in name.entities.items())
            ]
            found += [path for _, path in sorted(fitting)]
        return found

    def _listed(self, folder: Path) -> dict[tuple[str, str | None], list[tuple[_Name, Path]]]:
        if folder not in self._folders:
            listed = self._folders[folder] = defaultdict(list)
            for path in folder.iterdir():
                name = _Name.parse(path.name)
                listed[name.ending, name.entities.get("run")].append((name, path))
        return self._folders[folder]


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(read_text(path))


def write_json(path: Path, fields: dict[str, Any]) -> None:
    path.write_text(json.dumps(fields, indent=4, ensure_ascii=False), "utf-8")


def read_table(path: Path) -> list[dict[str, str]]:
    """Return the rows, in which an empty or absent value is `MISSING`."""
    rows = csv.DictReader(io.StringIO(read_text(path), newline=""), delimiter="\t", restval="")
    return [{key.strip(): row[key].strip() or MISSING for key in row if key} for row in rows]


def write_table(path: Path, rows: list[dict[str, str]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, MISSING, delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


# Reading.


@dataclass(frozen=True)
class Run:
    """One recording of a dataset."""

    root: Path
    path: Path
    inherited: Inherited
    unit: str | None = None  # the option, for a file that states none

    @property
    def entities(self) -> dict[str, str]:
        return _Name.parse(self.path.name).entities

    @property
    def files(self) -> tuple[Path, ...]:
        return (*files_of(self.path), *chain(*self.inherited.files.values()))

    def moved(self, move: Callable[[Path], Path]) -> "Run":
        files = {ending: list(map(move, paths)) for ending, paths in self.inherited.files.items()}
        return replace(self, root=move(self.root), path=move(self.path), inherited=Inherited(files))

    def target(self, output: Path, ending: str | None) -> Path:
        """Its repair in a derivative. Without an `ending`, that keeps the run's own."""
        entities = {key: value for key, value in self.entities.items() if key != "split"}
        entities["desc"] = entities.pop("desc", "") + "nasion"
        stem = "_".join(f"{key}-{value}" for key, value in entities.items())
        ending = (ending or self.path.suffix.lower()).replace(".fif", ".vhdr")  # BIDS has no FIF
        return output / self.path.parent.relative_to(self.root) / f"{stem}_eeg{ending}"

    @property
    def date(self) -> datetime | None:
        """That in scans.tsv, which may have been shifted to protect the subject, and so counts."""
        table = self.inherited.nearest("scans.tsv")
        for row in read_table(table) if table else ():
            if Path(row["filename"]).stem == self.path.stem:
                with suppress(KeyError, ValueError):
                    return datetime.fromisoformat(row["acq_time"]).astimezone(UTC)
        return None

    def read(self) -> OpenedSource:
        """Return the run at its EEG's stored rate, with its bad channels, positions and events."""
        raw, file = read_source(self.path, Options.parse({"unit": self.unit}))
        assert file
        if not isinstance(raw, mne.io.BaseRaw):
            raise InputError(
                f"{self.path.name} holds epochs, and a BIDS run must be continuous. Repair "
                "a copy of the file, outside the dataset."
            )
        with reading(self.path):
            types, bads = self._channels(raw)
            eeg = [row for row, name in enumerate(raw.ch_names) if types[name] == "eeg"]
            raw = file.patcher.at_rate_of(raw, np.array(eeg, int)) if file.patcher else raw
            raw.set_channel_types(types, on_unit_change="ignore")
            raw.info["bads"] = bads
            if file.settle_unit:
                samples = Samples(raw, np.array(eeg, int), 0, int(raw.n_times))
                bad_rows = [row for row, pick in enumerate(eeg) if raw.ch_names[pick] in bads]
                file.notes.append(file.settle_unit(samples, bad_rows, spans.as_spans()))
                file.settle_unit = None
            raw.info["subject_info"] = {"his_id": f"sub-{self.entities['sub']}"}
            with suppress(KeyError, ValueError):  # it may be "n/a"
                raw.info["line_freq"] = float(
                    self.inherited.fields("eeg.json")["PowerLineFrequency"]
                )
            if table := self.electrodes:
                raw.set_montage(_read_montage(table, raw.ch_names), on_missing="ignore")
            if date := self.date:
                with suppress(ValueError):  # one that a FIF could not hold
                    raw.set_meas_date(date)
            if table := self.inherited.nearest("events.tsv"):
                raw.set_annotations(self._events(table, raw))
        return OpenedSource(raw, file)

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
                f"{table.name} lists the channel {min(unknown)!r}, and {self.path.name} has "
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
                f"The events of {self.path.name} name the channel {min(unknown)!r}, which "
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


def _naming_column(rows: list[dict[str, str]]) -> str | None:
    columns = ("trial_type", "stim_type", "value")
    return next((x for x in columns if any(row.get(x, MISSING) != MISSING for row in rows)), None)


def _event_names(rows: list[dict[str, str]]) -> list[str | None]:
    """Name events as mne-bids does: by `trial_type`, with `/value` where a type has several.

    An event without a type gets no name, unless none has one.
    """
    if (column := _naming_column(rows)) is None:
        return [MISSING] * len(rows)
    pairs = [(row[column], row.get("value", MISSING).replace(MISSING, "na")) for row in rows]
    values = defaultdict(set)
    for kind, value in pairs:
        values[kind].add(value)
    return [
        None if kind == MISSING else f"{kind}/{value}" if len(values[kind]) > 1 else kind
        for kind, value in pairs
    ]


def _frame_of(electrodes: Path) -> Path:
    """The file that says in which coordinate system a table of electrodes is."""
    return electrodes.with_name(electrodes.name.replace("electrodes.tsv", "coordsystem.json"))


def _read_montage(table: Path, names: list[str]) -> mne.channels.DigMontage | None:
    points = {row["name"].lower() for row in read_table(table) if row.get("x") != MISSING}
    if not points:
        return None
    placed = caps.load(table.name, table, names).place(names)
    frame = read_json(_frame_of(table)) if _frame_of(table).exists() else {}
    # A table with fiducials has been turned by them already.
    if frame.get("EEGCoordinateSystem") in _X_TO_THE_NOSE and points.isdisjoint({"lpa", "fidt9"}):
        placed = {name: _QUARTER_TURN @ xyz for name, xyz in placed.items()}
    return mne.channels.make_dig_montage(placed, coord_frame="head")


class Datasets:
    """Finds runs. It lists each folder once, however many inputs lie in one dataset.

    It looks at no subject, session or run that `admits` refuses.
    """

    def __init__(self, admits: Callable[[Path], bool] = lambda path: True) -> None:
        self._admits = admits
        self._sidecars: dict[Path, _Sidecars] = {}
        self._sessions: dict[Path, tuple[list[Run], list[Path]]] = {}

    def runs_in(
        self, root: Path, path: Path, subjects: Collection[str] = ()
    ) -> tuple[list[Run], list[Path]]:
        """Return the runs at or below `path`, and the files there in a format not allowed."""
        within = Path(os.path.relpath(path, root)).parts
        names = within[:1] or sorted(folder.name for folder in root.glob("sub-*"))
        runs, others = [], []
        with refusing(f"{root.name} cannot be read as BIDS", "Check it with the BIDS validator."):
            for name in (x for x in names if not subjects or x.removeprefix("sub-") in subjects):
                folders = [root / name / "eeg", *sorted((root / name).glob("ses-*/eeg"))]
                for folder in filter(self._admits, folders):
                    found = self._session(root, folder)
                    runs += found[0]
                    others += found[1]
        top = root.joinpath(*within)
        runs = [run for run in runs if run.path.is_relative_to(top)]
        return runs, [other for other in others if other.is_relative_to(top)]

    def run_at(self, file: Path) -> Run | None:
        root = root_of(file)
        return next(iter(self.runs_in(root, file)[0]), None) if root and file.is_file() else None

    def beside(self, run: Run) -> list[Run]:
        """The runs of the same subject and session, with this one, in the order of their names."""
        return self._session(run.root, run.path.parent)[0]

    def _session(self, root: Path, folder: Path) -> tuple[list[Run], list[Path]]:
        if folder not in self._sessions:
            listed = self._sidecars.setdefault(root, _Sidecars(root))
            runs, others = self._sessions[folder] = [], []
            for path in filter(self._admits, sorted(folder.glob("sub-*_eeg.*"))):
                if (suffix := path.suffix.lower()) not in (*_EXTENSIONS, *_BESIDE_THEM):
                    others.append(path)
                elif suffix in _EXTENSIONS and _is_first_part(path):
                    runs.append(Run(root, path, listed.inherited_by(path)))
        return self._sessions[folder]


def _is_first_part(path: Path) -> bool:
    return int(_Name.parse(path.name).entities.get("split", 1)) == 1


def root_of(path: Path) -> Path | None:
    """The dataset that `path` is, or in which it is a subject's folder or lies there as runs do."""
    if (path / DESCRIPTION).is_file():
        return path
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (DataLad's files are links to elsewhere)
    for root in whole.parents[:4]:
        fits = _WITHIN_SUBJECT.fullmatch(whole.relative_to(root).as_posix())
        if fits and (root / DESCRIPTION).is_file():
            return root if path.is_absolute() else Path(os.path.relpath(root))
    return None


def require_derivative(root: Path, output: Path) -> None:
    if output.resolve() == root.resolve():
        raise InputError(
            "The output is the dataset itself. Give a folder such as derivatives/nasion."
        )
    with refusing(f"{output.name} cannot be read as BIDS", "Check it with the BIDS validator."):
        described = read_json(output / DESCRIPTION) if (output / DESCRIPTION).exists() else None
        makers = [maker.get("Name") for maker in (described or {}).get("GeneratedBy", [])]
    if described is not None and makers != ["nasion"]:
        raise InputError(
            f"{output.name} is a BIDS dataset that nasion did not make. Give another output "
            "folder, such as derivatives/nasion."
        )


# Writing. All goes into drafts, which the study then puts in place.


def write_run(run: Run, repair: Writable, summary: dict[str, Any], main: Path) -> list[Path]:
    """Write a repair and its own sidecars into an empty folder, and return them, `main` first.

    `summary` is told how the repair was written.
    """
    repaired, folder, stem = repair.inst, main.parent, main.name.rpartition("_")[0]
    with refusing(f"{main.name} cannot be written", "Repair the run's file on its own."):
        patched = _write_samples(run, repaired, main, summary)
        rejected = np.divide(_rejected(repaired), repaired.info["sfreq"])
        _write_events(run, rejected, folder / f"{stem}_events.tsv")
        for kind in ("events.json", "channels.json"):
            if fields := run.inherited.fields(kind):
                write_json(folder / f"{stem}_{kind}", fields)
        channels = _channels(run, repaired, summary, patched)
        write_table(folder / f"{stem}_channels.tsv", channels)
        write_json(main.with_suffix(".json"), _about_run(run, repaired, summary, channels, patched))
        (folder / (stem + sidecars.REPAIRS)).write_bytes(_repairs_table(repaired, summary))
    return [main, *sorted(set(folder.iterdir()) - {main})]


def write_alone(run: Run, repair: Writable, summary: dict[str, Any], main: Path) -> list[Path]:
    """The same outside a derivative, where a run's repair has the files of any recording's."""
    repaired = repair.inst
    if main.suffix.lower() != run.path.suffix.lower() or main.suffix.lower() == ".fif":
        return repair.save(main, table=True)
    with writing.drafting(main, writing.REPLACING) as draft:
        _write_samples(run, repaired, draft.main, summary)
        draft.beside(sidecars.CHANNELS, sidecars.channels_table(repaired, repair.units))
        draft.beside(sidecars.REPAIRS, _repairs_table(repaired, summary))
    return draft.published


def _repairs_table(repaired: mne.io.BaseRaw, summary: dict[str, Any]) -> bytes:
    names, (rebuilt, mended) = repaired.ch_names, _rebuilt_cells(repaired)
    still_bad = [names.index(x["channel"]) for x in summary["rebuilt"] if x["still_bad"]]
    timeline, none, rejected = Timeline(repaired), rebuilt[:0], _rejected(repaired)
    return sidecars.repairs_table(timeline, names, rebuilt, none, still_bad, mended, rejected)


def _rejected(repaired: mne.io.BaseRaw) -> list[tuple[int, int]]:
    return [x[:2] for x in Timeline(repaired).annotated(provenance.REJECTED.__eq__)]


def _write_events(run: Run, rejected: np.ndarray, path: Path) -> None:
    """Copy the run's events. Rejected seconds (n, 2) join them, where mne-bids looks for a name."""
    table = run.inherited.nearest("events.tsv")
    if not len(rejected):
        if table:
            shutil.copyfile(table, path)
        return
    rows = read_table(table) if table else []
    name = {_naming_column(rows) or "trial_type": provenance.REJECTED}
    if "trial_type" in name and not _naming_column(rows):  # or mne-bids would drop these
        rows = [row | {"trial_type": "event"} for row in rows]
    for start, stop in rejected.tolist():
        rows.append({"onset": f"{start:.6f}", "duration": f"{stop - start:.6f}"} | name)
    write_table(path, sorted(rows, key=lambda row: np.nan_to_num(_seconds(path, row, "onset"))))


def write_shared(
    run: Run,
    repaired: mne.io.BaseRaw,
    summary: dict[str, Any],
    root: Path,
    drafts: Path,
    mirror: Mirror,
) -> None:
    """Write the files that a run shares with others, laid out as in the derivative at `root`."""
    mirror.fetch(run.root / DESCRIPTION, root / ".bidsignore")
    (beside := drafts / run.path.parent.relative_to(run.root)).mkdir(parents=True)
    with refusing(f"{root.name} cannot be written", "Check its source with the BIDS validator."):
        _write_electrodes(run, repaired, summary, beside)
        _describe_dataset(run.root, root, drafts)
        # A dataset is valid only if it holds every `stim_file` that its events name.
        events = run.inherited.nearest("events.tsv")
        named = {row.get("stim_file", "") for row in read_table(events)} if events else ()
        paths = (Path(os.path.normpath(f"stimuli/{name}")) for name in named)
        stimuli = [x for x in paths if x.parts[:1] == ("stimuli",) and not mirror.exists(root / x)]
        for path in [*stimuli, Path("participants.tsv"), Path("participants.json")]:
            mirror.fetch(run.root / path)
            if (run.root / path).is_file():
                (drafts / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(run.root / path, drafts / path)
                Inputs([run.root / path]).restrict(drafts / path)


def _note_of(repaired: mne.io.BaseRaw) -> str:
    return provenance.last_note(repaired.info["description"])


def _rebuilt_cells(repaired: mne.io.BaseRaw) -> tuple[np.ndarray, provenance.Mended]:
    """By the provenance, which a server's FIF holds too, and which lists every span."""
    rows = {name: row for row, name in enumerate(repaired.ch_names)}
    sfreq, n_times = repaired.info["sfreq"], int(repaired.n_times)
    rebuilt = provenance.rebuilt_before(note := _note_of(repaired), [], rows, sfreq, n_times)
    return rebuilt, provenance.mended_in(note, rows, sfreq)


def _write_samples(run: Run, repaired: mne.io.BaseRaw, path: Path, summary: dict) -> bool:
    """Patch the run's own file where it can be, and return whether it was."""
    raw, file = run.read()
    assert file
    replaced, mended = _rebuilt_cells(repaired)
    rebuilt = spans.merge(replaced, *mended.values())
    eeg = mne.pick_types(raw.info, eeg=True, exclude=list(summary["passed"]))
    renewed = spans.on_rows(eeg, provenance.renewed_in(_note_of(repaired), raw.info["sfreq"]))
    changed = spans.merge(rebuilt, renewed)
    summary["notes"] += file.notes
    patcher, same_channels = file.patcher, raw.ch_names == repaired.ch_names
    if not (patcher and path.suffix in patcher.endings and same_channels):
        exporting.check(repaired, path.suffix)
        exporting.export(repaired, path, patcher.units if patcher else None, _note_of(repaired))
        return False

    def cells(start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
        if len(within := spans.clip(changed, start, stop)):
            rows, first = np.unique(within[:, 0]), within[:, 1].min()
            data = repaired.get_data(rows, first, within[:, 2].max())
            for row, begin, end in within.tolist():
                yield row, begin, data[rows.searchsorted(row), begin - first : end - first]

    whole = set(spans.throughout(replaced, [(0, raw.n_times)]))
    texts = provenance.RECONSTRUCTED, provenance.REJECTED
    ours = list(Timeline(repaired).annotated(lambda text: any(x in text for x in texts)))
    patch = Patch(
        names=raw.ch_names,
        n_times=int(raw.n_times),
        rebuilt=cells,
        whole=whole,
        in_part=set(rebuilt[:, 0].tolist()) - whole,
        shifted=set(renewed[:, 0].tolist()),
        measured=sorted(set(mne.pick_types(raw.info, eeg=True, exclude=())) - whole),
        added=ours,
        note=_note_of(repaired) if len(rebuilt) else "",
    )
    patcher.write(patch, path)
    output = output_for(summary, path)  # which speaks of a conversion
    for key, said in zip(("warnings", "notes"), patcher.remarks(patch), strict=True):
        summary[key] = [line for line in summary[key] if line not in output.get(key, ())] + said
        output |= {key: said, "patched": True}
    return True


def _channels(
    run: Run, repaired: mne.io.BaseRaw, summary: dict[str, Any], patched: bool
) -> list[dict[str, str]]:
    """The source's rows, in the order of the data."""
    table = run.inherited.nearest("channels.tsv")
    given = {row["name"]: row for row in (read_table(table) if table else ())}
    model = without_model_path(summary)["model"]
    rebuilt = {cells["channel"]: cells for cells in summary["rebuilt"]}
    units, rows = exporting.units_of(repaired, None), []
    for name, kind, unit, status in sidecars.channel_rows(repaired, units):
        row = {"name": name, "type": kind, "units": unit} | given.get(name, {})
        if row["type"].upper() == "EEG":  # which many programs call every channel
            row["type"] = kind
        if not patched and name not in units:
            row["units"] = unit
        if not patched and "sampling_frequency" in row:
            row["sampling_frequency"] = str(repaired.info["sfreq"])
        if status == "bad" or name in rebuilt or "status" not in row:
            row["status"] = status
        if cells := rebuilt.get(name):
            earlier = row.get("status_description", "n/a")
            row["status_description"] = _what_was_rebuilt(cells, model) + (
                "" if earlier == "n/a" else f"; before: {earlier}"
            )
        rows.append(row)
    return rows


def _what_was_rebuilt(cells: dict[str, Any], model: str) -> str:
    extent = "added" if cells["added"] else "rebuilt" if cells["whole"] else "rebuilt in part"
    if hertz := cells.get("hertz"):
        extent = provenance.with_band(f"{extent} at", hertz)
    nmse = cells["expected_nmse"]
    return f"{extent} by nasion with {model}" + (
        "" if nmse is None else f", expected NMSE {nmse:.2g}"
    )


def _about_run(
    run: Run,
    repaired: mne.io.BaseRaw,
    summary: dict[str, Any],
    channels: list[dict[str, str]],
    patched: bool,
) -> dict[str, Any]:
    required = {
        "TaskName": run.entities.get("task", MISSING),
        "SamplingFrequency": repaired.info["sfreq"],
        **dict.fromkeys(("EEGReference", "PowerLineFrequency", "SoftwareFilters"), "n/a"),
    }
    fields = required | run.inherited.fields("eeg.json")
    if not patched:
        fields["SamplingFrequency"] = repaired.info["sfreq"]
    for kind in ("EEG", "ECG", "EOG", "EMG"):
        if (key := f"{kind}ChannelCount") in fields:
            fields[key] = sum(row["type"].upper().endswith(kind) for row in channels)
    within = run.path.relative_to(run.root).as_posix()
    return fields | {
        "Description": repaired.info["description"],
        "Sources": [f"bids:raw:{within}"],
        "NasionSummary": without_model_path(summary),
    }


def _write_electrodes(
    run: Run, repaired: mne.io.BaseRaw, summary: dict[str, Any], folder: Path
) -> None:
    """The source's table if it has a frame and lacks no electrode, or else the positions in use."""
    table = run.electrodes
    if table and _frame_of(table).exists() and not any(x["added"] for x in summary["rebuilt"]):
        shutil.copyfile(table, folder / table.name)
        frame = read_json(_frame_of(table))
        frame.pop("IntendedFor", None)  # an MRI, which the derivative does not hold
        write_json(_frame_of(folder / table.name), frame)
        _describe_electrodes(run, folder / table.name)
        return
    entities = (x for x in run.path.name.split("_") if x.startswith(("sub-", "ses-", "acq-")))
    stem, placed = "_".join([*entities, "space-CapTrak"]), repaired.get_montage().get_positions()
    rows = [
        dict(zip(("name", "x", "y", "z"), [name, *(f"{x:.7f}" for x in xyz)], strict=True))
        for name, xyz in placed["ch_pos"].items()
        if np.isfinite(xyz).all()
    ]
    write_table(table := folder / f"{stem}_electrodes.tsv", rows)
    _describe_electrodes(run, table)
    fields: dict[str, Any] = {"EEGCoordinateSystem": "CapTrak", "EEGCoordinateUnits": "m"}
    if all(placed[name] is not None for name in ("nasion", "lpa", "rpa")):
        fields |= {
            "AnatomicalLandmarkCoordinates": {
                name[:3].upper(): placed[name].tolist() for name in ("nasion", "lpa", "rpa")
            },
            "AnatomicalLandmarkCoordinateSystem": "CapTrak",
            "AnatomicalLandmarkCoordinateUnits": "m",
        }
    write_json(folder / f"{stem}_coordsystem.json", fields)


def _describe_electrodes(run: Run, table: Path) -> None:
    """A derivative must say what a space of its own refers to."""
    fields = run.inherited.fields("electrodes.json")
    write_json(table.with_suffix(".json"), {"SpatialReference": "orig"} | fields)


def _describe_dataset(source: Path, root: Path, drafts: Path) -> None:
    from mne_bids.config import BIDS_VERSION

    original = read_json(source / DESCRIPTION)
    # No folder's name is written, since it may be a patient's.
    if root.resolve().is_relative_to(source.resolve()):
        link = Path(os.path.relpath(source.resolve(), root.resolve())).as_posix()
    else:
        link = original.get("DatasetDOI", "sourcedata/raw")
    fields = {
        "Name": f"{original.get('Name', 'EEG')}, repaired by nasion",
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        **{key: original[key] for key in _ABOUT_DATASET if key in original},
        "GeneratedBy": [{"Name": "nasion", "Version": nasion.__version__}],
        "SourceDatasets": [{"URL": link}],
        "DatasetLinks": {"raw": link},
    }
    write_json(drafts / DESCRIPTION, fields)
    if not (root / ".bidsignore").exists():  # BIDS's way to declare files of one's own
        (drafts / ".bidsignore").write_text("*_repairs.tsv\n*_report.html\nnasion-summary*\n")
