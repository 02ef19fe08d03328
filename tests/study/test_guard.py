"""No input is ever replaced, no other file of the user's without --overwrite, and none leaks."""

import os
import random
import shutil
import stat
from collections import Counter
from contextlib import suppress
from pathlib import Path

import mne
import numpy as np
import pyarrow as pa
import pytest

import nasion
from nasion import InputError
from nasion.atomic import Inputs
from nasion.recording import simulate
from nasion_service.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
QUICK = ["--model=spline", "--no-check", "--bad-channels=Fz"]
OPTIONS = {"model": "spline", "check": False, "bad_channels": "Fz"}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for seed, name in enumerate(["a.edf", "b.vhdr", "run1.edf"]):
        (raw := simulate(8, 128, 8, seed=seed)).export(folder / name)
    mne.make_fixed_length_epochs(raw, 2, preload=True).save(folder / "e-epo.fif")
    places = raw.get_montage().get_positions()["ch_pos"]
    rows = [["name", *"xyz"], *([name, *map(str, xyz)] for name, xyz in places.items())]
    (folder / "cap.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    (folder / "marks.tsv").write_text("recording\tchannel\trepair\na.edf\tF3\tyes\n")
    np.savez(folder / "mask.npz", mask=np.zeros((8, raw.n_times), bool))
    return folder


@pytest.fixture
def here(originals, tmp_path, monkeypatch):
    """The working folder, with those files. Reports are not drawn, which takes a second each."""
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "here"))
    monkeypatch.setattr("nasion.report.document.render_report", lambda x: x.summary.message)
    before = os.umask(0o022)
    yield Path()
    os.umask(before)


@pytest.fixture
def run(capsys):
    def call(line, *flags):
        quick = QUICK if line.startswith("reconstruct") else []
        return main([*line.split(), *quick, *map(str, flags)]), "".join(capsys.readouterr())

    return call


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if ".nasion" not in path.parts}


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "reconstruct a.edf --calibration run1.edf --model kriging -o run1.edf",
        "reconstruct a.edf --calibration b.vhdr -o b.vhdr",
        "reconstruct a.edf --montage cap.tsv -o cap.tsv",
        "reconstruct a.edf --marks marks.tsv -o marks.tsv",
        "reconstruct a.edf -o .",
        "reconstruct e-epo.fif -o e-epo.fif",
        "detect a.edf --montage cap.tsv -o cap.tsv",
        "calibrate b.vhdr -o b.eeg",
        "calibrate a.edf --mask mask.npz -o mask.npz",
    ],
)
def test_the_command_never_replaces_a_file_that_it_reads(here, run, line):
    before = contents(here)

    code, said = run(line, "--overwrite")

    assert (code, "overwrite the input" in said) == (1, True)
    assert contents(here) == before


def test_a_sidecar_does_not_replace_a_file_that_an_option_names(here, run):
    shutil.copy("cap.tsv", "out_channels.tsv")
    before = contents(here)

    code, said = run("reconstruct a.edf --montage out_channels.tsv -o out.edf --overwrite")

    assert (code, "the input out_channels.tsv" in said, contents(here)) == (1, True, before)


@pytest.mark.slow
def test_python_never_replaces_a_file_that_it_reads(here):
    shutil.copy("mask.npz", "mask.html")
    before = contents(here)
    calibrated = nasion.reconstruct("a.edf", calibration="run1.edf", mask="mask.html", check=False)
    lazy = nasion.reconstruct(mne.io.read_raw("b.vhdr"), **OPTIONS)

    for write, name in [
        (calibrated.save, "run1.edf"),
        (calibrated.report, "mask.html"),
        (lazy.save, "b.vhdr"),
        (nasion.reconstruct("e-epo.fif", **OPTIONS).save, "e-epo.fif"),
        (nasion.calibrate("b.vhdr").save, "b.vmrk"),
        (lambda *x, **k: nasion.write_windows(nasion.preprocess("a.edf"), *x, **k), "a.edf"),
    ]:
        with pytest.raises(InputError, match="overwrite the input"):
            write(name, overwrite=True)

    assert contents(here) == before


@pytest.mark.parametrize("output", ["out", "out/b.vhdr"])
@pytest.mark.parametrize(
    "name", ["b.vhdr", "b.eeg", "b_repairs.tsv", "b_channels.tsv", "b_report.html"]
)
@pytest.mark.slow
def test_each_file_of_an_output_spares_someone_elses(here, run, output, name):
    (here / "out").mkdir()
    (theirs := here / "out" / name).write_text("mine")

    code, said = run(f"reconstruct b.vhdr -o {output} --report")

    assert (code, name in said, "--overwrite" in said) == (1, True, True)
    assert contents(here / "out") == {theirs: b"mine"}
    assert run(f"reconstruct b.vhdr -o {output} --report --overwrite")[0] == 0
    assert theirs.read_bytes() != b"mine"


def test_a_named_output_replaces_only_an_unedited_one_of_the_same_recording(here, run):
    before = contents(here)
    assert run("reconstruct -o a.edf run1.edf")[0] == 1  # what a shell makes of -o *.edf
    assert contents(here) == before

    assert run("reconstruct a.edf -o out.edf")[0] == 0
    assert "Rebuilt F3, Fz" in run("reconstruct a.edf -o out.edf --bad-channels F3")[1]
    assert run("reconstruct run1.edf -o out.edf")[0] == 1
    Path("out.edf").write_bytes(edited := Path("out.edf").read_bytes().replace(b"X", b"Y", 1))
    assert run("reconstruct a.edf -o out.edf")[0] == 1
    assert Path("out.edf").read_bytes() == edited


def test_an_output_of_a_study_can_be_made_again_by_name(here, run):
    (here / "study/day 1").mkdir(parents=True)
    shutil.copy("a.edf", "study/day 1")
    run("reconstruct study -o out")

    assert run("reconstruct", "study/day 1/a.edf", "-o", "out/day 1/a.edf", "--seed=1")[0] == 0
    assert "--seed changed" in run("reconstruct study -o out")[1]


@pytest.mark.slow
def test_python_replaces_only_an_unedited_report_calibration_or_file_of_windows(here):
    writers = {
        "r.html": nasion.reconstruct("a.edf", **OPTIONS).report,
        "c.calibration": nasion.calibrate("a.edf").save,
        **dict.fromkeys(
            ["w.arrow", "w.safetensors"],
            lambda *x, **k: nasion.write_windows(nasion.preprocess("a.edf", tail="pad"), *x, **k),
        ),
    }
    for name, write in writers.items():
        write(name), write(name)
        Path(name).write_bytes(edited := Path(name).read_bytes() + b"my note")

        with pytest.raises(InputError, match="overwrite=True"):
            write(name)

        assert Path(name).read_bytes() == edited
        write(name, overwrite=True)
        assert Path(name).read_bytes() != edited


def test_windows_with_a_column_of_the_users_are_theirs(here):
    table = nasion.preprocess("a.edf").read_all()
    labelled = table.append_column("mine", pa.array([1] * len(table)))
    nasion.write_windows(labelled.to_reader(), "w.arrow")

    with pytest.raises(InputError, match="already there"):
        nasion.write_windows(table.to_reader(), "w.arrow")


def test_a_table_with_someones_notes_is_kept_and_the_new_one_gets_a_number(here, run):
    command = "reconstruct a.edf run1.edf -o out"
    run(command), run(command)
    (table := here / "out/nasion-summary.csv").write_bytes(noted := table.read_bytes() + b"ask Al")

    results = [run(command), run(command)]

    assert [(code, "nasion-summary-2.csv" in said) for code, said in results] == 2 * [(0, True)]
    assert table.read_bytes() == noted and len(list(here.glob("out/*.csv"))) == 2


@pytest.mark.parametrize(("given", "written"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644)])
@pytest.mark.slow
def test_nothing_is_more_readable_than_its_input(here, run, given, written):
    for name in ("a.edf", "b.eeg"):
        Path(name).chmod(given)

    for line in [
        "reconstruct a.edf b.vhdr -o out --report",
        "reconstruct run1.edf --calibration a.edf -o out/named.set --report out/r.html",
        "preprocess a.edf -o out --layout zuna-rs --tail pad",
        "detect a.edf run1.edf -o out/marks.tsv",
        "calibrate a.edf -o out/a.calibration",
    ]:
        assert main(line.split()) == 0
    result = nasion.reconstruct(mne.io.read_raw("a.edf", preload=True), **OPTIONS)
    result.save("out/python.vhdr"), result.report("out/python.html")
    nasion.read_calibration("out/a.calibration").save("out/copy.calibration")
    nasion.write_windows(nasion.preprocess("b.vhdr"), "out/python.arrow")
    nasion.write_windows(nasion.read_windows("out/python.arrow"), "out/copy.arrow")

    assert modes(here / "out") == {written}


def test_one_private_recording_makes_only_its_own_output_and_the_table_private(here, run):
    Path("a.edf").chmod(0o600)

    run("reconstruct a.edf run1.edf -o out --format fif")

    found = {path.name: stat.S_IMODE(path.stat().st_mode) for path in here.glob("out/[!.]*")}
    private = ("a.fif", "nasion-summary.csv", "nasion-summary.html")
    assert found == dict.fromkeys(private, 0o600) | {"run1.fif": 0o644}


def test_an_output_goes_to_its_inputs_group_or_to_none(here, monkeypatch):
    others = {*os.getgroups(), *([12345] if os.geteuid() == 0 else [])} - {os.getegid()}
    if not others:
        pytest.skip("This user is in one group only.")
    os.chown("a.edf", -1, group := min(others))
    for name, mode in {"a.edf": 0o640, "cap.tsv": 0o644, "marks.tsv": 0o644}.items():
        Path(name).chmod(mode)

    def refuse(*_):
        raise PermissionError

    Inputs([Path("a.edf")]).restrict(Path("cap.tsv"))
    monkeypatch.setattr(os, "chown", refuse)
    Inputs([Path("a.edf")]).restrict(Path("marks.tsv"))

    assert (os.stat("cap.tsv").st_gid, stat.S_IMODE(os.stat("cap.tsv").st_mode)) == (group, 0o640)  # noqa: PTH116
    assert stat.S_IMODE(Path("marks.tsv").stat().st_mode) == 0o600


def test_the_ledger_names_no_file_that_an_option_names(here, run):
    (here / "Doe_Jane").mkdir()
    shutil.copy("cap.tsv", "Doe_Jane/jane.tsv")

    assert run("reconstruct a.edf -o out --montage Doe_Jane/jane.tsv")[0] == 0

    [entry] = here.glob("out/.nasion/*")
    assert "jane" not in entry.read_text().lower()


FILES = {"a.edf": ["a.edf"], "b.vhdr": ["b.vhdr", "b.eeg", "b.vmrk"], "run1.edf": ["run1.edf"]}
ENDINGS = [
    ".edf",
    ".vhdr",
    ".eeg",
    ".vmrk",
    ".fif",
    "_channels.tsv",
    "_repairs.tsv",
    "_report.html",
]
NAMES = [stem + ending for stem in "ab" for ending in ENDINGS]
NAMES += ["nasion-summary.csv", "a_epochs.arrow", "a.calibration", "a.tsv"]


def random_job(pick, overwrite):
    """Return a call that writes into `out`, and the files that it reads."""
    source, other = (Path(pick([".", ".", "out"]), pick(list(FILES))) for _ in range(2))
    source = source if source.exists() else Path(source.name)
    read = [source.with_name(name) for name in FILES[source.name]]
    options = {}
    if pick([True, False]):
        option, path = pick([("calibration", other), ("montage", Path("out/a_channels.tsv"))])
        options[option] = path
        read += [path.with_name(name) for name in FILES.get(path.name, [path.name])]
    marking = {name: path for name, path in options.items() if name != "calibration"}
    recording, anything = (f"out/{pick(NAMES[:2] + NAMES[8:10] + ['a.fif'])}", f"out/{pick(NAMES)}")

    def command(*words, options):
        flags = [f"--{name}={path}" for name, path in options.items()]
        return main([*map(str, words), *flags, *(["--overwrite"] if overwrite else [])]) == 0

    def repair():
        return nasion.reconstruct(source, **OPTIONS, **options)

    flags = [*QUICK, *pick([[], [], ["--format=fif"], ["--format=brainvision"]])]
    flags += pick([[], ["--report"], [f"--seed={pick(range(9))}"]])
    repairs = [
        lambda: command("reconstruct", source, "-o", recording, *flags, options=options),
        lambda: command("reconstruct", source, "run1.edf", "-o", "out", *flags, options=options),
        lambda: repair().save(recording, overwrite),
        lambda: repair().report("out/a_report.html", overwrite),
    ]
    others = [
        lambda: command("detect", source, "-o", pick(["out/a.tsv", anything]), options=marking),
        lambda: command("preprocess", source, "-o", "out", options=marking),
        lambda: command("calibrate", source, "-o", anything, options=marking),
        lambda: (
            nasion.write_windows(nasion.preprocess(source, **marking), anything, overwrite) or 1
        ),
    ]
    job = pick(2 * repairs + others)
    return job, read if job in repairs or marking else read[: len(FILES[source.name])]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_no_sequence_of_jobs_and_edits_costs_a_file(here, seed):
    pick, out, outcomes = random.Random(seed).choice, here / "out", Counter()
    out.mkdir()
    for name in pick([["a.edf"], ["run1.edf"], FILES["b.vhdr"]]):
        shutil.copy(name, out)
    theirs = set(contents(here))
    for _ in range(30):
        if pick(range(3)) == 0:  # the user adds a file, or edits one
            path = pick([out / pick(NAMES), pick([*sorted(contents(out)), out / "a.tsv"])])
            added = Path("cap.tsv").read_bytes() if path.suffix == ".tsv" else b"\n"
            path.write_bytes((path.read_bytes() if path.exists() else b"") + added)
            theirs.add(path)
        overwrite, before, succeeded = pick(range(4)) == 0, contents(here), False
        job, read = random_job(pick, overwrite)

        with suppress(InputError):
            succeeded = bool(job())

        after = contents(here)
        changed = {path for path in before if after.get(path) != before[path]}
        assert not changed & set(read)
        assert overwrite or not changed & theirs
        theirs -= changed
        outcomes[succeeded] += 1
    assert min(outcomes[True], outcomes[False]) >= 3, "The test must see both."
