"""A repaired run and its sidecars, in a derivative dataset."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mne
import mne_bids
import numpy as np

import nasion
from nasion import spans
from nasion.atomic import Guard, replacing, staging
from nasion.recording import provenance
from nasion.recording.formats.patching.patch import Mark, Patch
from nasion.recording.output import exporting, sidecars
from nasion.recording.output.repaired import output_for
from nasion.recording.quiet import refusing
from nasion.recording.study.bids.reading import Source, frame_of
from nasion.recording.study.bids.sidecars import read_json, read_table, write_json, write_table
from nasion.recording.timeline import Timeline

DESCRIPTION = "dataset_description.json"
_ABOUT_DATASET = ("License", "HEDVersion")  # of the source's fields, those that its data keep


def write_run(
    source: Source, derived: mne_bids.BIDSPath, repaired: mne.io.BaseRaw, summary: dict[str, Any]
) -> list[Path]:
    """Return the run's own files, the main one first. `summary` is told how it was written."""
    folder, run = derived.directory, derived.basename.rpartition("_")[0]
    rebuilt = _rebuilt_cells(repaired)
    problem = f"{derived.basename} cannot be written"
    with staging(derived.root) as drafts, refusing(problem, "Repair the run's file on its own."):
        main = drafts / derived.basename
        patched = _write_samples(source, repaired, rebuilt, main, summary)
        if events := source.inherited.nearest("events.tsv"):
            shutil.copyfile(events, drafts / f"{run}_events.tsv")
            _copy_stimuli(events, source.path.root, derived.root)
        for kind in ("events.json", "channels.json"):
            if fields := source.inherited.fields(kind):
                write_json(drafts / f"{run}_{kind}", fields)
        channels = _channels(source, repaired, summary, patched)
        write_table(drafts / f"{run}_channels.tsv", channels)
        write_json(main.with_suffix(".json"), _about_run(source, repaired, summary, patched))
        _write_electrodes(source, derived, repaired, summary, drafts)
        names = repaired.ch_names
        still_bad = [names.index(x["channel"]) for x in summary["rebuilt"] if x["still_bad"]]
        table = sidecars.repairs_table(Timeline(repaired), names, rebuilt, rebuilt[:0], still_bad)
        (drafts / (run + sidecars.REPAIRS)).write_bytes(table)
        _describe_dataset(source.path.root, derived.root)
        folder.mkdir(parents=True, exist_ok=True)
        others = sorted(set(drafts.iterdir()) - {main})
        Guard(overwrite=True).publish([main, *others], folder)
    return [folder / path.name for path in (main, *others) if path.name.startswith(run)]


def _copy_stimuli(events: Path, source: Path, root: Path) -> None:
    """A dataset is valid only if it holds every `stim_file` that its events name."""
    for name in {row.get("stim_file", "") for row in read_table(events)}:
        within = Path(os.path.normpath(f"stimuli/{name}"))
        stimulus, copy = source / within, root / within
        if within.parts[0] == "stimuli" and stimulus.is_file() and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as draft:
                shutil.copy(stimulus, draft)


def _note_of(repaired: mne.io.BaseRaw) -> str:
    return provenance.last_note(repaired.info["description"])


def _rebuilt_cells(repaired: mne.io.BaseRaw) -> np.ndarray:
    """By the provenance, which a server's FIF holds too, and which lists every span."""
    rows = {name: row for row, name in enumerate(repaired.ch_names)}
    sfreq, n_times = repaired.info["sfreq"], int(repaired.n_times)
    return provenance.rebuilt_before(_note_of(repaired), [], rows, sfreq, n_times)


def _write_samples(
    source: Source, repaired: mne.io.BaseRaw, rebuilt: np.ndarray, path: Path, summary: dict
) -> bool:
    """Patch the run's own file where it can be, and return whether it was."""
    raw, file = source.read()
    summary["notes"] += file.notes
    original, same_channels = file.original, len(raw.ch_names) == len(repaired.ch_names)
    if not (original and path.suffix in original.endings and same_channels):
        exporting.check(repaired, path.suffix)
        exporting.export(repaired, path, original.units if original else None, _note_of(repaired))
        return False

    def cells(start: int, stop: int) -> Iterator[tuple[int, int, np.ndarray]]:
        if len(within := spans.clip(rebuilt, start, stop)):
            rows, first = np.unique(within[:, 0]), within[:, 1].min()
            data = repaired.get_data(rows, first, within[:, 2].max())
            for row, begin, end in within.tolist():
                yield row, begin, data[rows.searchsorted(row), begin - first : end - first]

    whole = set(spans.throughout(rebuilt, [(0, raw.n_times)]))
    ours = [x for x in Timeline(repaired).annotated() if x.description == provenance.RECONSTRUCTED]
    patch = Patch(
        names=raw.ch_names,
        n_times=int(raw.n_times),
        cells=cells,
        whole=whole,
        in_part=set(rebuilt[:, 0].tolist()) - whole,
        measured=sorted(set(mne.pick_types(raw.info, eeg=True, exclude=())) - whole),
        added=[Mark(*one[1:]) for one in ours],
        note=_note_of(repaired) if len(rebuilt) else "",
    )
    original.write(patch, path)
    output = output_for(summary, path)  # which speaks of a conversion
    for key, said in zip(("warnings", "notes"), original.remarks(patch), strict=True):
        summary[key] = [line for line in summary[key] if line not in output.get(key, ())] + said
        output |= {key: said, "patched": True}
    return True


def _channels(
    source: Source, repaired: mne.io.BaseRaw, summary: dict[str, Any], patched: bool
) -> list[dict[str, str]]:
    """The source's rows, in the order of the data."""
    table = source.inherited.nearest("channels.tsv")
    given = {row["name"]: row for row in (read_table(table) if table else ())}
    rebuilt = {cells["channel"]: cells for cells in summary["rebuilt"]}
    units, rows = exporting.units_of(repaired, None), []
    for name, kind, unit, status in sidecars.channel_rows(repaired, units):
        row = {"name": name, "type": kind, "units": unit} | given.get(name, {})
        if not patched and name not in units:
            row["units"] = unit
        if not patched and "sampling_frequency" in row:
            row["sampling_frequency"] = str(repaired.info["sfreq"])
        if status == "bad" or name in rebuilt or "status" not in row:
            row["status"] = status
        if cells := rebuilt.get(name):
            earlier = row.get("status_description", "n/a")
            row["status_description"] = _what_was_rebuilt(cells, summary["model"]) + (
                "" if earlier == "n/a" else f"; before: {earlier}"
            )
        rows.append(row)
    return rows


def _what_was_rebuilt(cells: dict[str, Any], model: str) -> str:
    extent = "added" if cells["added"] else "rebuilt" if cells["whole"] else "rebuilt in part"
    nmse = cells["expected_nmse"]
    return f"{extent} by nasion with {model}" + (
        "" if nmse is None else f", expected NMSE {nmse:.2g}"
    )


def _about_run(
    source: Source, repaired: mne.io.BaseRaw, summary: dict[str, Any], patched: bool
) -> dict[str, Any]:
    required = {
        "TaskName": source.path.task or "n/a",
        "SamplingFrequency": repaired.info["sfreq"],
        **dict.fromkeys(("EEGReference", "PowerLineFrequency", "SoftwareFilters"), "n/a"),
    }
    fields = required | source.inherited.fields("eeg.json")
    if not patched:
        fields["SamplingFrequency"] = repaired.info["sfreq"]
    if any(cells["added"] for cells in summary["rebuilt"]):
        fields["EEGChannelCount"] = repaired.get_channel_types().count("eeg")
    within = source.path.fpath.relative_to(source.path.root).as_posix()
    return fields | {
        "Description": repaired.info["description"],
        "Sources": [f"bids:raw:{within}"],
        "NasionSummary": summary,
    }


def _write_electrodes(
    source: Source,
    derived: mne_bids.BIDSPath,
    repaired: mne.io.BaseRaw,
    summary: dict[str, Any],
    folder: Path,
) -> None:
    """The source's table if it has a frame and lacks no electrode, or else the positions in use."""
    table = source.electrodes
    if table and frame_of(table).exists() and not any(x["added"] for x in summary["rebuilt"]):
        shutil.copyfile(table, folder / table.name)
        frame = read_json(frame_of(table))
        frame.pop("IntendedFor", None)  # an MRI, which the derivative does not hold
        write_json(frame_of(folder / table.name), frame)
        _describe_electrodes(source, folder / table.name)
        return
    entities = (x for x in derived.basename.split("_") if x.startswith(("sub-", "ses-", "acq-")))
    stem, placed = "_".join([*entities, "space-CapTrak"]), repaired.get_montage().get_positions()
    rows = [
        dict(zip(("name", "x", "y", "z"), [name, *(f"{x:.7f}" for x in xyz)], strict=True))
        for name, xyz in placed["ch_pos"].items()
        if np.isfinite(xyz).all()
    ]
    write_table(table := folder / f"{stem}_electrodes.tsv", rows)
    _describe_electrodes(source, table)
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


def _describe_electrodes(source: Source, table: Path) -> None:
    """A derivative must say what a space of its own refers to."""
    fields = source.inherited.fields("electrodes.json")
    write_json(table.with_suffix(".json"), {"SpatialReference": "orig"} | fields)


def _describe_dataset(source: Path, root: Path) -> None:
    original = read_json(source / DESCRIPTION)
    # No folder's name is written, since it may be a patient's.
    if root.resolve().is_relative_to(source.resolve()):
        link = Path(os.path.relpath(source.resolve(), root.resolve())).as_posix()
    else:
        link = original.get("DatasetDOI", "sourcedata/raw")
    fields = {
        "Name": f"{original.get('Name', 'EEG')}, repaired by nasion",
        "BIDSVersion": mne_bids.config.BIDS_VERSION,
        "DatasetType": "derivative",
        **{key: original[key] for key in _ABOUT_DATASET if key in original},
        "GeneratedBy": [{"Name": "nasion", "Version": nasion.__version__}],
        "SourceDatasets": [{"URL": link}],
        "DatasetLinks": {"raw": link},
    }
    contents = {DESCRIPTION: json.dumps(fields, indent=4).encode()}
    for name in ("participants.tsv", "participants.json"):
        if (source / name).exists():
            contents[name] = (source / name).read_bytes()
    if not (root / ".bidsignore").exists():  # BIDS's way to declare files of one's own
        contents[".bidsignore"] = b"*_repairs.tsv\n*_report.html\nnasion-summary.csv\n"
    for name, content in contents.items():
        with replacing(root / name) as draft:
            draft.write_bytes(content)
