"""Small studies, and what the tests of studies ask of them."""

import csv
import json

import mne
from numpy.testing import assert_array_equal

from nasion.recording import simulate

QUICK = {"model": "spline", "check": False}
FLAGS = ["--model=spline", "--no-check"]
RECORDS = (".nasion/", ".marks.tsv-")  # the hidden folders that stay
# As a `sitecustomize`, it makes a worker crash whenever it opens a file of a certain name.
CRASHING = """
import os, signal, sys
def crash(event, arguments):
    if event == "open" and "crash_raw.fif" in str(arguments[0]):
        os.kill(os.getpid(), signal.SIGSEGV)
sys.addaudithook(crash)
"""


def folder_of(folder, *names, bad="Fz"):
    """One short recording for each name, all different."""
    for seed, name in enumerate(names):
        raw = simulate(4, 128, 8, seed=seed)
        raw.info["bads"] = [bad]
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        raw.save(path) if name.endswith(".fif") else raw.export(path, overwrite=True)
    return folder


def dataset_of(root, bads, seconds=4, ending=".edf"):
    """`bads` names each run, as `sub-01_task-rest_run-1`, with the channels that are bad in it."""
    root.mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text('{"Name": "Runs", "BIDSVersion": "1.9.0"}')
    (root / "task-rest_eeg.json").write_text(json.dumps({"PowerLineFrequency": 50}))
    for seed, (name, bad) in enumerate(bads.items()):
        folders = [part for part in name.split("_") if part.startswith(("sub-", "ses-"))]
        (folder := root.joinpath(*folders, "eeg")).mkdir(parents=True, exist_ok=True)
        (raw := simulate(seconds, 128, 8, seed=seed)).export(folder / f"{name}_eeg{ending}")
        rows = [f"{x}\tEEG\tµV\t{'bad' if x in bad else 'good'}\n" for x in raw.ch_names]
        table = "".join(["name\ttype\tunits\tstatus\n", *rows])
        (folder / f"{name}_channels.tsv").write_text(table, "utf-8")
    return root


def column(table, name="status"):
    """Of a table or of a folder's, by recording."""
    if hasattr(table, "to_pylist"):
        return {row["recording"]: row[name] for row in table.to_pylist()}
    with (table / "nasion-summary.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len({row["recording"] for row in rows}) == len(rows)
    return {row["recording"]: row[name] for row in rows}


def files_in(folder):
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name for name in names if not name.startswith(RECORDS)}


def assert_same_outputs(one, other):
    """Byte for byte, but for the FIFs, which hold the time of their writing, and the tables."""
    assert files_in(one) == files_in(other)
    for name in files_in(one):
        if name.endswith(".fif"):
            assert_array_equal(*(mne.io.read_raw(x / name).get_data() for x in (one, other)))
        elif not name.startswith("nasion-summary"):
            assert (one / name).read_bytes() == (other / name).read_bytes(), name
    assert column(one, "message") == column(other, "message")
