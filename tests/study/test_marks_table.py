"""`nasion detect`, a person's edits, and `--marks`."""

import csv
from concurrent.futures import ThreadPoolExecutor

import mne
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nasion
from nasion.recording.simulation import simulate
from nasion_service.cli import main
from study_kit import dataset_of

HEADER = "recording\tchannel\tepoch\tstart\tstop\tkind\trepair\treason\n"


@pytest.fixture
def run(capsys):
    def call(*arguments):
        return main([str(argument) for argument in arguments]), "".join(capsys.readouterr())

    return call


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """O1 is noisy, F3 hums, and Cz pops at 6.25 s."""
    folder, raw = tmp_path_factory.mktemp("study"), simulate(12, 128)
    data, since = raw.get_data(), raw.times - 6.25
    data[raw.ch_names.index("O1")] = np.random.default_rng(0).normal(0, 100e-6, len(since))
    data[raw.ch_names.index("F3")] += 100e-6 * np.sin(2 * np.pi * 50 * since)
    data[raw.ch_names.index("Cz")] += 300e-6 * np.exp(-abs(since) / 0.1) * (since >= 0)
    raw = mne.io.RawArray(data, raw.info)
    raw.save(folder / "a_raw.fif")
    mne.make_fixed_length_epochs(raw, 2, preload=True).save(folder / "b-epo.fif")
    return folder


@pytest.fixture
def follow(run, study, tmp_path):
    def call(text, name="a_raw.fif"):
        (table := tmp_path / "marks.tsv").write_text(text)
        flags = "--marks", table, "--no-check", "--model=spline"
        return run("reconstruct", study / name, "-o", tmp_path / name, *flags)

    return call


def samples(path):
    epochs = path.name.endswith("-epo.fif")
    return (mne.read_epochs if epochs else mne.io.read_raw)(path).get_data()


@pytest.mark.slow
def test_an_unedited_table_gives_the_result_of_detect(run, study, tmp_path):
    table = tmp_path / "marks.tsv"
    assert run("detect", study, "-o", table)[0] == 0
    again = "reconstruct", study, "-o", tmp_path / "out", "--marks", table, "--no-check"
    assert run(*again)[0] == 0

    rows = list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
    assert [(x["recording"], x["channel"], x["epoch"], x["kind"], x["repair"]) for x in rows] == [
        (name, *row)
        for name, epoch in (("a_raw.fif", ""), ("b-epo.fif", "3"))
        for row in (
            ("F3", "", "hum", "no"),
            ("O1", "", "noisy", "yes"),
            ("Cz", epoch, "bursts", "yes"),
        )
    ]
    assert 6.2 < float(rows[2]["start"]) <= 6.25 < float(rows[2]["stop"]) < 7
    for name in ("a_raw.fif", "b-epo.fif"):
        direct = nasion.reconstruct(study / name, detect=True, check=False).raw.get_data()
        assert_array_equal(np.float32(samples(tmp_path / "out" / name)), np.float32(direct))
    assert "2 skipped" in run(*again)[1]
    assert "--overwrite" in run("detect", study, "-o", table)[1]


@pytest.mark.slow
def test_shards_that_run_at_once_add_up_to_the_one_table_and_spare_an_edited_one(
    run, study, tmp_path
):
    whole, parts = tmp_path / "whole.tsv", tmp_path / "parts.tsv"
    run("detect", study, "-o", whole)

    def shard(number):
        return main(["detect", str(study), "-o", str(parts), f"--shard={number}/3"])

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(shard, [1, 2, 3])) == [0, 0, 0]

    assert parts.read_bytes() == whole.read_bytes() and b"b-epo.fif" in whole.read_bytes()
    assert shard(2) == 0 and parts.read_bytes() == whole.read_bytes()
    parts.write_bytes(edited := parts.read_bytes().replace(b"\tno\t", b"\tyes\t"))
    assert (shard(1), parts.read_bytes()) == (1, edited)


@pytest.mark.slow
def test_subjects_add_up_but_neither_a_whole_run_nor_another_study_joins_them(run, tmp_path):
    flat = simulate(10, 128, 8).apply_function(lambda x: 0 * x, "Fz")
    for name in ("one", "other"):
        dataset_of(tmp_path / name, {"sub-01_task-rest": [], "sub-02_task-rest": []})
        for path in (tmp_path / name).rglob("*.edf"):
            flat.export(path, overwrite=True)
    table = tmp_path / "marks.tsv"

    def subjects_after(source, *flags):
        code, _ = run("detect", tmp_path / source, "-o", table, *flags)
        return code, [line[:6] for line in table.read_text().splitlines()[1:]]

    assert subjects_after("one/sub-02") == (0, ["sub-02"])
    assert subjects_after("other/sub-01") == (1, ["sub-02"])
    assert subjects_after("one", "--participant-label=01") == (0, ["sub-01", "sub-02"])
    next((tmp_path / "one").glob("sub-02/eeg/*.edf")).unlink()
    assert subjects_after("one") == (1, ["sub-01", "sub-02"])
    table.unlink()
    assert subjects_after("one") == (0, ["sub-01"])


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a_raw.fif\tO1\t\t\t\tnoisy\tno\t\na_raw.fif\tPz\t\t1.5\t2\t\tyes\tmine\n",
        "\ufeffMy marks;;\r\nRepair;Stop;Start;Channel;Recording\r\n"
        ";;;;\r\nYES;2,0;1,5;pz;a_raw.fif\r\n",
    ],
)
@pytest.mark.slow
def test_a_persons_edits_decide(follow, study, tmp_path, text):
    assert follow(text)[0] == 0

    changed = np.argwhere(samples(tmp_path / "a_raw.fif") != samples(study / "a_raw.fif"))
    assert changed.tolist() == [[14, sample] for sample in range(192, 256)]


def test_an_epoch_without_times_is_all_of_it(follow, study, tmp_path):
    assert follow(HEADER + "b-epo.fif\tPz\t2\t\t\t\tyes\t\n", "b-epo.fif")[0] == 0

    changed = samples(tmp_path / "b-epo.fif") != samples(study / "b-epo.fif")
    assert changed[2, 14].all() and changed.sum() == 256


@pytest.mark.parametrize(
    ("name", "row", "said"),
    [
        ("a_raw.fif", "Qq,,,,,no", "no channel 'Qq'"),
        ("a_raw.fif", "Cz,,,,,maybe", "yes or no"),
        ("a_raw.fif", "Cz,,3,,,yes", "leave both empty"),
        ("a_raw.fif", "Cz,,3,2,,yes", "the start first"),
        ("a_raw.fif", "Cz,,3,25000,,yes", "from 0 to 12 s"),
        ("a_raw.fif", "Cz,1,,,,yes", "has none"),
        ("b-epo.fif", "Cz,6,,,,yes", "epochs 0 to 5"),
        ("b-epo.fif", "Cz,2,0.5,1,,yes", "epoch 2 runs from 4 to 6 s"),
    ],
)
def test_a_wrong_row_is_refused_with_its_line(follow, tmp_path, name, row, said):
    code, message = follow(HEADER + f"\n{name},{row},\n".replace(",", "\t"), name)

    assert code == 1 and "Line 3 of marks.tsv" in message and said in message
    assert not (tmp_path / name).exists()


def test_rows_of_other_recordings_are_counted_and_refused_if_there_are_no_others(follow):
    others = HEADER + 2 * "c_raw.fif\tCz\t\t\t\t\tyes\t\n"

    code, said = follow(others)
    assert code == 1 and "No row of marks.tsv is for this run" in said
    code, said = follow(others + "a_raw.fif\tCz\t\t\t\t\tno\t\n")
    assert code == 0 and "2 rows outside this run: c_raw.fif" in said


def test_a_misspelt_column_of_times_does_not_rebuild_whole_channels(follow):
    code, said = follow("recording,channel,epoch,from,to,repair\na_raw.fif,Cz,,1,2,yes\n")

    assert code == 1 and "no column start, stop" in said


@pytest.mark.parametrize("name", ["=1+1_raw.fif", "#1_raw.fif", "a;-b_raw.fif"])
@pytest.mark.slow
def test_a_name_stays_text_and_still_matches(run, study, tmp_path, name):
    (source := tmp_path / name).write_bytes((study / "a_raw.fif").read_bytes())
    run("detect", source, "-o", table := tmp_path / "marks.tsv")

    flags = "--marks", table, "--no-check", "--model=spline"
    assert name not in [line.split("\t")[0] for line in table.read_text().splitlines()]
    assert "Rebuilt O1 and" in run("reconstruct", source, "-o", tmp_path / "out.fif", *flags)[1]
