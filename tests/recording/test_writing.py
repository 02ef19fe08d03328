"""The output: lazy or loaded, in each format, whole or not at all."""

import csv
import pickle
import tracemalloc
from datetime import UTC, datetime

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nasion import InputError
from nasion.atomic import Guard, Inputs
from nasion.recording import (
    Changes,
    apply_changes,
    check_target,
    mne_private,
    recording_files,
)
from nasion.recording.simulation import simulate
from recording.recording_kit import annotations, changed, noise, opened, repair, save, warned

NO_RUNS = np.empty((0, 3), np.int64)


def unchanged(source, cells=lambda start, stop: ()):
    return apply_changes(opened(source), Changes(NO_RUNS, NO_RUNS, [], "", cells)).writable.inst


def with_channel(raw, name, kind, data):
    extra = mne.io.RawArray(data[None], mne.create_info([name], raw.info["sfreq"], kind))
    return raw.add_channels([extra], force_update_info=True)


@pytest.mark.parametrize("preload", [False, True])
@pytest.mark.parametrize(
    ("fmt", "scale", "written"),
    [
        ("single", 1, "single"),
        ("short", 1, "single"),
        ("int", 0.3, "double"),
        ("double", 1, "double"),
    ],
)
@pytest.mark.slow
def test_fif_output_keeps_every_bit_in_the_fewest_bytes(
    raw, tmp_path, fmt, scale, written, preload
):
    for channel in raw.info["chs"]:
        channel["cal"], channel["range"] = 3e-8, scale
    source = mne.io.read_raw_fif(raw.save(tmp_path / "in.fif", fmt=fmt)[0], preload=preload)

    result = repair(source, bad_channels="Cz", add_channels="Oz").raw
    out = mne.io.read_raw_fif(save(result, tmp_path / "out.fif")[0])

    assert result.preload == preload
    assert list(changed(source, out)) == ["Cz"]
    assert out.orig_format == written
    assert_allclose(out.get_data(), result.get_data(), rtol=1e-7)


def test_a_lazy_result_behaves_as_the_loaded_one(raw, tmp_path):
    raw.crop(1.5).set_eeg_reference(projection=True)
    source = mne.io.read_raw_fif(raw.save(tmp_path / "in.fif")[0])
    options = {"bad_channels": "Cz", "bad_spans": "3-4:Pz", "add_channels": "Oz"}
    lazy, loaded = (repair(one, **options).raw for one in (source, source.copy().load_data()))
    source.crop(9).load_data().filter(1, 4)

    for step in (
        lambda one: one,
        lambda one: pickle.loads(pickle.dumps(one)),
        lambda one: one.crop(3.5, 20),
        lambda one: one.pick(["Oz", "Pz", "Fp1"]),
        lambda one: one.apply_proj(),
        lambda one: mne.concatenate_raws([one.copy().crop(3), one]),
        lambda one: one.load_data().resample(100),
    ):
        first, second = step(lazy.copy()), step(loaded.copy())
        assert_allclose(first.get_data(), second.get_data(), atol=1e-18)
        assert annotations(first) == annotations(second)


@pytest.mark.parametrize("skip", [(0, 10), (10, 10), (20, 10)])
def test_acquisition_skips_keep_their_samples_and_the_length(raw, tmp_path, skip):
    raw.annotations.append(*skip, "BAD_ACQ_SKIP")
    out = mne.io.read_raw_fif(save(unchanged(raw), tmp_path / "out.fif")[0])
    assert_array_equal(out.get_data(), raw.get_data())
    assert annotations(out) == annotations(raw)


@pytest.mark.parametrize("ending", [".fif", ".fif.gz"])
@pytest.mark.slow
def test_memory_does_not_grow_with_length(tmp_path, ending):
    def peak(seconds):
        path = tmp_path / f"{seconds}{ending}"
        noise(["Cz", "C3", "C4"], seconds=seconds, sfreq=5000).save(path)
        tracemalloc.start()
        try:
            save(unchanged(path), tmp_path / "out.fif")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Whether the reader's buffer and the writer's peak together is down to the threads' timing.
    assert peak(600) < 2 * peak(60)


@pytest.mark.parametrize(
    ("ending", "steps"), [(".edf", 6e4), (".bdf", 1e6), (".vhdr", 1e6), (".set", 1e6)]
)
@pytest.mark.parametrize("sfreq", [250, 600.615])
@pytest.mark.slow
def test_exports_keep_each_channels_detail_and_each_event(tmp_path, ending, steps, sfreq):
    raw = simulate(5.3, sfreq).set_meas_date(datetime(1970, 1, 1, tzinfo=UTC)).crop(0.7)
    raw.info["subject_info"] = {"his_id": "sub 1", "last_name": "van der Müller"}
    raw.apply_function(lambda data: data * 1000, picks=["Fp1"])
    codes = np.zeros(raw.n_times)
    codes[[100, 101, 500]] = [5, 7, 201]
    with_channel(raw, "Trigger", "stim", codes).info["bads"] = ["Trigger"]
    onsets = raw.first_time + np.arange(29, 1100, 41) / sfreq
    raw.annotations.append(onsets, 0, "go, left")
    result = repair(raw, bad_spans="1-2:Cz").raw

    main, *others = save(result, tmp_path / f"out{ending}")

    out = mne.io.read_raw(main)
    data, expected = out.get_data(stop=raw.n_times), result.get_data()
    data[-1] *= 1e6 if ending == ".set" else 1  # MNE takes all of a .set for microvolts
    assert out.ch_names == raw.ch_names
    assert (np.abs(data - expected).max(axis=1) <= np.ptp(expected, axis=1) / steps).all()
    assert_allclose(data[-1], codes, rtol=1e-6)
    went = [one[:2] for one in annotations(out) if one[2].endswith("go, left")]
    assert [start for start, _ in went] == list(range(29, 1100, 41))
    assert set(tmp_path.iterdir()) == {main, *others}
    with (tmp_path / "out_channels.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert [row["name"] for row in rows] == raw.ch_names
    assert [(row["name"], row["type"]) for row in rows if row["status"] == "bad"] == [
        ("Trigger", "TRIG")
    ]


def test_edf_takes_volts_beyond_its_header_and_gaps_in_other_channels(raw, tmp_path):
    with_channel(raw, "POL $A1", "eeg", np.linspace(-12, 12, raw.n_times))
    with_channel(raw, "GSR", "misc", np.where(raw.times < 1, np.nan, 3.0))
    out = mne.io.read_raw(save(unchanged(raw), tmp_path / "out.edf")[0])
    assert_allclose(out.get_data()[-2:], np.nan_to_num(raw.get_data()[-2:]), atol=1e-3)


def test_users_text_stays_text_in_exports(raw, tmp_path):
    raw.rename_channels({"Fp1": "=1+1"}).annotations.append(1, 0, "a\nMk9=Stimulus,S  1,9,1,0")
    main = save(unchanged(raw), tmp_path / "out.vhdr")[0]
    assert len(mne.io.read_raw(main).annotations) == 1
    assert "\n'=1+1\t" in (tmp_path / "out_channels.tsv").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "written"),
    [("a name of more than sixteen letters", None), ("a:b", None), ("Ö1", "O1-1"), ("電極", "ch")],
)
@pytest.mark.slow
def test_fif_keeps_a_channels_name_or_says_that_it_cannot(raw, tmp_path, name, written):
    raw.rename_channels({"Fp1": name})
    result = repair(raw, bad_spans=[(1, 2, name)])
    out = mne.io.read_raw_fif(save(result.raw, tmp_path / "out.fif")[0])
    assert result.raw.ch_names == raw.ch_names
    assert annotations(out) == [(256, 512, "~reconstructed", (written or name,))]
    assert warned(result, f"{name} as {written}") == bool(written)


@pytest.mark.parametrize("first_samp", [0, 25_003, 25_004, 999_999])
def test_events_at_the_very_ends_survive_fifs_rounding(tmp_path, first_samp):
    short = simulate(1.096, 250)
    raw = mne.io.RawArray(short.get_data(), short.info, first_samp)
    raw.annotations.append(raw.first_time + np.array([0, 1.096]), 0, ["first", "last"])
    out = mne.io.read_raw_fif(save(unchanged(raw), tmp_path / "out.fif")[0])
    assert annotations(out) == annotations(raw)


def test_what_a_format_cannot_hold_is_refused_up_front(raw, tmp_path):
    with pytest.raises(InputError, match="cannot hold epochs"):
        check_target(tmp_path / "a.vhdr", inst=mne.make_fixed_length_epochs(raw))
    with pytest.raises(InputError, match="cannot hold the names a name of more"):
        check_target(tmp_path / "a.edf", inst=raw.rename_channels({"Cz": "a name of more than 16"}))
    with pytest.raises(InputError, match=r"does not write \.mat"):
        check_target(tmp_path / "a.mat")


def test_no_file_of_the_input_is_overwritten(raw, tmp_path):
    raw.export(tmp_path / "a.vhdr")
    header = (tmp_path / "a.vhdr").rename(tmp_path / "b.vhdr")
    (tmp_path / "link.vhdr").symlink_to(header)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    for name in ("b.vhdr", "link.vhdr", "a.vhdr"):
        with pytest.raises(InputError, match="overwrite the input"):
            save(unchanged(header), tmp_path / name, Guard(Inputs(recording_files(header)), True))

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("ending", [".fif", ".vhdr"])
def test_a_write_that_fails_leaves_the_earlier_output_and_nothing_else(raw, tmp_path, ending):
    def cells(start, stop):
        if stop > 5000:
            raise KeyboardInterrupt
        return ()

    (source,) = raw.save(tmp_path / "in.fif")
    earlier = {path: path.read_bytes() for path in save(unchanged(raw), tmp_path / f"o/a{ending}")}

    with pytest.raises(KeyboardInterrupt):
        save(unchanged(source, cells), tmp_path / f"o/a{ending}")

    assert {path: path.read_bytes() for path in (tmp_path / "o").iterdir()} == earlier


@pytest.mark.parametrize("cropped", [False, True])
def test_a_fif_whose_buffers_are_copied_equals_one_that_mne_writes(tmp_path, cropped):
    raw = simulate(30).crop(2).set_annotations(mne.Annotations([20, 27], 1, ["tone", "BAD"]))
    raw.info["chs"][3]["cal"] = 2.0**-20
    raw.save(source := tmp_path / "a_raw.fif", buffer_size_sec=0.9)
    lazy = mne.io.read_raw(source).crop(cropped)
    assert bool(mne_private.float_buffers(lazy)) != cropped

    result = repair(lazy, bad_channels="F3", bad_spans="10-12.5:Cz")

    result.raw.save(tmp_path / "by_mne_raw.fif")
    ours, theirs = map(
        mne.io.read_raw, (result.save(tmp_path / "b_raw.fif"), tmp_path / "by_mne_raw.fif")
    )
    assert (
        np.array_equal(ours.get_data(), theirs.get_data()) and ours.first_samp == theirs.first_samp
    )
    assert ours.annotations == theirs.annotations and len(ours.annotations) == 4
    assert ours.info["description"] == theirs.info["description"]
