"""Parts of a study: subjects, runs and shards, and the one table that they add up to."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote, urlsplit

import mne
import pytest
from lxml import html
from numpy.testing import assert_allclose

import nasion
from nasion_service import Client
from nasion_service.cli import main
from study_kit import FLAGS, QUICK, assert_same_outputs, column, dataset_of, folder_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BADS = {"sub-01_task-rest": ["Fz"], "sub-02_ses-a_task-rest": ["F3"], "sub-10_task-rest": ["F4"]}
REBUILT = {f"{name}_eeg.edf": bad for name, [bad] in BADS.items()}
FIRST = "sub-01/eeg/sub-01_task-rest_eeg.edf"


def command(*arguments):
    return main(["reconstruct", *map(str, arguments), *FLAGS])


@pytest.mark.slow
def test_a_file_a_subject_and_a_label_add_up_to_the_whole_dataset(tmp_path, monkeypatch):
    root, parts = dataset_of(tmp_path / "bids", BADS), tmp_path / "parts"

    assert command(root / FIRST, "-o", parts) == 0
    assert column(parts, "rebuilt_channels") == {"sub-01_task-rest_eeg.edf": "Fz"}
    monkeypatch.chdir(root / "sub-02")
    assert command("ses-a", "-o", parts) == 0
    assert command(root, "-o", parts, "--participant-label", "sub-10") == 0

    assert column(parts, "rebuilt_channels") == REBUILT
    assert command(root, "-o", tmp_path / "whole") == 0
    assert_same_outputs(parts, tmp_path / "whole")
    assert set(column(nasion.reconstruct_study(root, parts, **QUICK)).values()) == {"skipped"}


@pytest.mark.parametrize("given", ["file", "archive"])
@pytest.mark.slow
def test_a_run_has_its_sidecars_outside_a_derivative_too(tmp_path, given):
    root, out = dataset_of(tmp_path / "archive/bids", BADS), tmp_path / "out"
    source, target, made = {
        "file": (root / FIRST, out / "a.edf", out / "a.edf"),
        "archive": (root.parent, out, out / "bids" / FIRST),
    }[given]

    assert command(source, "-o", target) == 0

    before, after = (mne.io.read_raw(path) for path in (root / FIRST, made))
    differs = (before.get_data() != after.get_data()).any(axis=1)
    assert [name for name, flag in zip(before.ch_names, differs, strict=True) if flag] == ["Fz"]
    assert not list(out.rglob("dataset_description.json"))


@pytest.mark.slow
def test_shards_that_run_at_once_make_each_output_once_and_one_table(tmp_path):
    names = [f"{letter}_raw.fif" for letter in "abcde"]
    study, out = folder_of(tmp_path / "study", *names), tmp_path / "out"
    (study / "f_raw.fif").write_text("not EEG")

    with ThreadPoolExecutor(7) as pool:
        codes = list(pool.map(lambda n: command(study, "-o", out, f"--shard={n}/7"), range(1, 8)))

    assert codes == [0, 0, 0, 0, 0, 1, 0]
    assert column(out) == dict.fromkeys(names, "done") | {"f_raw.fif": "failed"}
    assert column(out, "output")["a_raw.fif"] == "a_raw.fif"
    assert [path.name for path in out.glob("*.csv")] == ["nasion-summary.csv"]


@pytest.mark.slow
def test_the_table_follows_what_the_folder_holds(tmp_path):
    study, out = folder_of(tmp_path / "study", "a.edf", "b.edf", "c.edf"), tmp_path / "out"
    for name in ("mended.edf", "removed.edf"):
        (study / name).write_text("not EEG")
    command(study, "-o", out, "--bad-channels=Fz")

    folder_of(study, "mended.edf")
    command(study / "mended.edf", "-o", out)
    assert column(out)["removed.edf"] == "failed"
    (study / "removed.edf").unlink(), (out / "b.edf").unlink()
    command(study / "c.edf", "-o", out, "--format=fif", "--bad-channels=F3")
    command(study / "a.edf", "-o", out, "--bad-channels=Fz")

    assert column(out) == {"a.edf": "skipped", "c.edf": "done", "mended.edf": "done"}
    assert column(out, "rebuilt_channels")["c.edf"] == "F3"


def test_the_table_is_as_private_as_any_part_of_it(tmp_path):
    study, out = folder_of(tmp_path / "study", "a_raw.fif", "b_raw.fif"), tmp_path / "out"
    (study / "a_raw.fif").chmod(0o600), (study / "b_raw.fif").chmod(0o644)

    for name in ("a_raw.fif", "b_raw.fif"):
        command(study / name, "-o", out)

    assert len(column(out)) == 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.glob("nasion-summary.*")} == {0o600}


@pytest.mark.slow
def test_auto_takes_the_nearest_run_of_the_session_in_which_the_channel_worked(tmp_path):
    bads = {1: [], 2: [], 3: ["Fz"], 4: ["Fz"]}
    runs = {f"sub-01_ses-a_task-rest_run-{number}": bad for number, bad in bads.items()}
    runs |= {"sub-01_ses-b_task-rest_run-5": ["Fz"]}
    root, out = dataset_of(tmp_path / "bids", runs, seconds=20), tmp_path / "out"
    source = root / "sub-01/ses-a/eeg/sub-01_ses-a_task-rest_run-4_eeg.edf"

    def notes():
        table = nasion.reconstruct_study(
            [source, root / "sub-01/ses-b"], out, calibration="auto", check=False
        )
        sidecars = sorted(out.rglob("*desc-nasion_eeg.json"))
        summaries = [json.loads(path.read_text())["NasionSummary"] for path in sidecars]
        assert set(column(table).values()) <= {"done", "skipped"}
        return [x for one in summaries for x in one["notes"] + one["warnings"] if "alibrated" in x]

    assert notes() == [
        "Calibrated on sub-01_ses-a_task-rest_run-2_eeg.edf.",
        "Not calibrated: Fz worked in no other run of the session.",
    ]
    nearest = source.with_name(source.name.replace("run-4", "run-2"))
    named = nasion.reconstruct(source, bad_channels="Fz", calibration=nearest, check=False).raw
    [made] = out.glob("sub-01/ses-a/eeg/*.edf")
    assert_allclose(mne.io.read_raw(made).get_data(), named.get_data(), atol=2e-8)

    hours = {1: 12, 2: 9, 3: 10, 4: 11}
    rows = [
        f"eeg/{name}_eeg.edf\t2020-01-01T{hours[n]:02}:00:00\n"
        for n, name in zip(hours, runs, strict=False)
    ]
    scans = root / "sub-01/ses-a/sub-01_ses-a_scans.tsv"
    scans.write_text("".join(["filename\tacq_time\n", *rows]))
    assert "run-1" in notes()[0]


def test_jobs_on_a_server_carry_their_runs_names(tmp_path, server):
    root = dataset_of(tmp_path / "bids", BADS)

    with Client(server.url) as client:
        table = nasion.reconstruct_study(root, tmp_path / "out", server=client, **QUICK)
        jobs = client._server.request("GET", "/jobs?limit=3").json()["jobs"]

    assert column(table, "rebuilt_channels") == REBUILT
    assert {job["filename"] for job in jobs} == {f"{name}_eeg_raw.fif" for name in BADS}


def test_a_run_on_a_server_says_that_it_found_no_calibration(tmp_path, server):
    root = dataset_of(tmp_path / "bids", {"sub-01_task-rest": ["Fz"]})

    with Client(server.url) as client:
        table = nasion.reconstruct_study(
            root, tmp_path / "out", server=client, calibration="auto", check=False
        )

    assert "Not calibrated: Fz" in table["warnings"][0].as_py()


def test_a_subject_follows_the_whole_studys_marks_even_if_none_is_its_own(tmp_path, capsys):
    root, out = dataset_of(tmp_path / "bids", {name: [] for name in BADS}), tmp_path / "out"
    rows = "recording\tchannel\trepair\nsub-01_task-rest_eeg.edf\tF3\tyes\n"
    (marks := tmp_path / "marks.tsv").write_text(rows)

    codes = [command(root / name, "-o", out, "--marks", marks) for name in ("sub-01", "sub-10")]

    assert codes == [0, 0] and "Warning" not in capsys.readouterr().out
    assert sorted(column(out, "rebuilt_channels").values()) == ["", "F3"]


@pytest.mark.slow
def test_the_page_has_the_worst_first_their_channels_and_links_to_their_reports(tmp_path):
    study, out = folder_of(tmp_path / "study", "a_raw.fif"), tmp_path / "out"
    folder_of(study, hostile := "x/<b>50% #1_raw.fif", bad="F3")
    (study / "z_raw.fif").write_text("not EEG")
    command(study / "a_raw.fif", "-o", out)

    command(study, "-o", out, "--shard=2/2", "--report")
    command(study / "z_raw.fif", "-o", out)

    page = html.parse(out / "nasion-summary.html")
    rows = {row[0].text_content(): row for row in page.xpath("//tbody/tr")}
    assert list(rows) == list(column(out)) and next(iter(rows)) == "z_raw.fif"
    assert {name: row[1].text_content() for name, row in rows.items()} == {
        name: verdict or "failed" for name, verdict in column(out, "verdict").items()
    }
    assert [x.split(":")[0] for x in rows[hostile].xpath(".//i/@title")] == ["F3"]
    assert [x.split(":")[0] for x in rows["a_raw.fif"].xpath(".//i/@title")] == ["Fz"]
    [link] = page.xpath("//a/@href")
    assert (out / unquote(urlsplit(link).path)).is_file() and not page.xpath("//b")
