"""What `detect` does when nobody looks: what it mends, what it rejects, and its verdict."""

import mne
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nasion
from nasion.recording.simulation import simulate

SFREQ = 128
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::nasion.RepairWarning")


def cap(n_channels=32, seconds=30, seed=0):
    raw = simulate(seconds, SFREQ, n_channels, seed)
    return raw, raw.get_data()


def noise(shape, volts, slope=0.5, seed=1):
    """With an amplitude spectrum of 1 / f**slope, from 0.3 Hz on."""
    hertz = np.fft.rfftfreq(shape[-1], 1 / SFREQ)
    white = np.fft.rfft(np.random.default_rng(seed).normal(size=shape))
    coloured = np.fft.irfft(white * (hertz >= 0.3) / hertz.clip(0.3) ** slope, shape[-1])
    return volts * coloured / coloured.std()


def seconds(start, stop):
    return slice(round(start * SFREQ), round(stop * SFREQ))


def whole(summary):
    return {one["channel"] for one in summary["rebuilt"] if one["whole"]}


def rejected(raw):
    notes = raw.annotations
    return [
        (x["onset"], x["onset"] + x["duration"]) for x in notes if "BAD_nasion" in x["description"]
    ]


def band(samples, low, high):
    return mne.filter.filter_data(samples, SFREQ, low, high)


def test_a_clean_recording_is_good_and_says_what_was_looked_at():
    raw, _ = cap()

    plain, searched = (nasion.reconstruct(raw, detect=on).summary for on in (False, True))

    assert "detect is off" in plain["message"] and "found nothing" in searched["message"]
    for summary in (plain, searched):
        assert (summary["verdict"], summary["reasons"], summary["usable"]) == ("good", [], 1)


@pytest.mark.parametrize(("n_channels", "n_bad", "fault"), [(64, 40, "zeros"), (30, 20, "noise")])
@pytest.mark.slow
def test_most_of_the_cap_may_be_bad(n_channels, n_bad, fault):
    raw, data = cap(n_channels)
    rows = np.random.default_rng(0).choice(n_channels, n_bad, replace=False)
    raw._data[rows] = 0 if fault == "zeros" else data[rows] + noise(data[rows].shape, 150e-6)

    summary = nasion.reconstruct(raw, detect=True).summary

    assert whole(summary) == {raw.ch_names[row] for row in rows}
    assert summary["verdict"] == "check"
    assert nasion.reconstruct(raw).summary["verdict"] == "unusable"
    for detect in (False, True):
        with pytest.raises(nasion.InputError, match="max_rebuilt"):
            nasion.reconstruct(raw, detect=detect, max_rebuilt=0.2)


@pytest.mark.parametrize("detect", [False, True])
@pytest.mark.parametrize("content", ["constant", "noise"])
@pytest.mark.slow
def test_a_recording_with_no_head_in_it_is_unusable_and_unchanged(content, detect):
    raw, data = cap()
    raw._data[:] = 1e-3 if content == "constant" else noise(data.shape, 50e-6)

    with pytest.warns(nasion.RepairWarning, match="unusable"):
        result = nasion.reconstruct(raw, detect=detect)

    assert (result.summary["verdict"], result.summary["usable"]) == ("unusable", 0)
    assert_array_equal(result.raw.get_data(), raw.get_data())


def test_the_labels_of_a_hospital_over_noise_are_unusable(shared):
    result = nasion.reconstruct(shared / "recordings/formats/edf/tuh_labels_noise.edf")

    assert result.summary["verdict"] == "unusable"


def test_a_recording_too_short_to_judge_is_never_good():
    summary = nasion.reconstruct(cap(seconds=3)[0], detect=True).summary

    assert summary["verdict"] == "check" and "too short" in summary["reasons"][0]


def test_a_recording_in_microvolts_is_judged_as_in_volts_and_needs_a_look():
    raw, _ = cap()
    raw["Cz"] = 0
    raw._data *= 1e6

    summary = nasion.reconstruct(raw, detect=True).summary

    assert whole(summary) == {"Cz"} and "unit" in summary["reasons"][0]


@pytest.mark.slow
def test_one_brief_span_is_good_once_mended_and_needs_a_look_until_then():
    raw, _ = cap()
    raw._data[9, seconds(10, 11)] += 400e-6 * np.exp(-np.arange(SFREQ) / 25)

    left, mended = (nasion.reconstruct(raw, detect=on).summary for on in (False, True))

    assert (left["verdict"], mended["verdict"], mended["usable"]) == ("check", "good", 1)
    [place] = left["places"]
    assert place["channel"] == raw.ch_names[9] and 9.8 < place["start"] < 10.1 < place["stop"]


@pytest.mark.parametrize("wave", ["slow", "rhythm", "step"])
@pytest.mark.slow
def test_millivolts_are_a_fault_whatever_their_waveform(wave):
    raw, data = cap()
    t = np.arange(SFREQ) / SFREQ
    shapes = {"slow": np.sin(np.pi * t), "rhythm": np.sin(2 * np.pi * 10 * t), "step": t >= 0}
    raw._data[9, seconds(10, 11)] += 0.05 * shapes[wave]

    assert abs(nasion.reconstruct(raw, detect=True).raw.get_data() - data).max() < 100e-6


def test_hum_does_not_hide_a_broken_electrode():
    raw, data = cap()
    raw._data[9] += 5e-3 * np.sin(2 * np.pi * 50 * raw.times) + noise(data[9].shape, 300e-6)

    assert abs(nasion.reconstruct(raw, detect=True).raw.get_data() - data).max() < 100e-6


def test_an_electrode_that_comes_loose_is_rebuilt_from_then_on():
    raw, data = cap()
    raw._data[9, seconds(15, 30)] = noise((15 * SFREQ,), 60e-6)

    repaired = nasion.reconstruct(raw, detect=True).raw.get_data()

    assert_array_equal(repaired[:, seconds(0, 14)], data[:, seconds(0, 14)])
    assert (repaired[9] - data[9])[seconds(15, 30)].std() < 10e-6


@pytest.mark.parametrize(
    ("fault", "kind", "spoiled", "sound"),
    [
        ("sweat", "drift", (0.3, 1), (15, 45)),
        ("hiss", "noisy", (35, 45), (0.5, 3)),
        ("hum", "hum", (49, 51), (1, 30)),
    ],
)
@pytest.mark.slow
def test_only_the_spoiled_frequencies_are_rebuilt(fault, kind, spoiled, sound):
    raw, data = cap(seconds=40)
    added = {
        "sweat": noise(data[9].shape, 150e-6, slope=2.5),
        "hiss": band(noise(data[9].shape, 150e-6, slope=0), 20, None),
        "hum": 300e-6 * np.sin(2 * np.pi * 50 * raw.times),
    }[fault]
    raw._data[9] += added

    result = nasion.reconstruct(raw, detect=True, detect_kinds=["drift", "noisy", "hum"])

    [suspect], [rebuilt] = result.summary["suspects"], result.summary["rebuilt"]
    assert suspect["kind"] == kind and suspect["hertz"] == rebuilt["hertz"] is not None
    assert result.summary["measured_channels"] == 32
    repaired = result.raw.get_data()[9]
    assert band(repaired - data[9], *spoiled).std() < band(added, *spoiled).std() / 5
    assert band(repaired - raw.get_data()[9], *sound)[seconds(8, 32)].std() < 0.2e-6


@pytest.mark.slow
def test_muscle_and_a_discharge_on_a_flat_background_keep_their_waveforms(shared):
    gpd1, gpd4 = (shared / f"recordings/clinical/sparcnet_gpd{n}_raw.fif" for n in (1, 4))

    first, second = (nasion.detect(path).summary["suspects"] for path in (gpd1, gpd4))

    assert not [x for x in first if x["channel"] == "Fp1" and x["repaired"]]
    assert all(
        x["hertz"][0] > 4 for x in second if x["channel"] == "T8" and x["whole"] and x["repaired"]
    )


def with_stretch(kind, **size):
    raw, data = cap(**size)
    during = seconds(12, 15)
    if kind == "blackout":
        raw._data[:, during] = 0
    elif kind == "cap pulled":
        raw._data[:, during] += noise(data[:, during].shape, 400e-6)
    else:
        heights = np.array([channel["loc"][1] for channel in raw.info["chs"]])
        field = (heights - heights.mean()) / heights.std()
        raw._data[:, during] += 500e-6 * np.outer(field, np.sin(2 * np.pi * 3 * raw.times[during]))
    return raw


@pytest.mark.parametrize(
    ("fault", "kind", "options", "is_rejected"),
    [
        ("blackout", "lost", {}, False),
        ("blackout", "lost", {"detect": True}, True),
        ("cap pulled", "lost", {"detect": True}, True),
        ("movement", "loud", {"detect": True}, False),
        ("movement", "loud", {"reject": True}, True),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_mended_is_listed_and_left_and_rejected_on_request(
    fault, kind, options, is_rejected
):
    raw = with_stretch(fault)

    result = nasion.reconstruct(raw, **options)

    [stretch] = [one for one in result.summary["stretches"] if one["kind"] == kind]
    assert stretch["marked"] == is_rejected
    assert (stretch["start"], stretch["stop"]) == pytest.approx((12, 15), abs=0.5)
    assert rejected(result.raw) == [pytest.approx((12, 15), abs=0.5)] * is_rejected
    assert result.summary["usable"] == pytest.approx(0.9, abs=0.04)
    assert result.summary["verdict"] == ("good" if kind == "loud" and is_rejected else "check")
    assert_array_equal(
        result.raw.get_data()[:, seconds(12, 15)], raw.get_data()[:, seconds(12, 15)]
    )
    assert not rejected(nasion.reconstruct(raw, annotate=False, **options).raw)


@pytest.mark.parametrize("source", ["a_raw.fif", "a.edf", "a.vhdr", "a.set"])
@pytest.mark.parametrize("ending", ["_raw.fif", ".edf", ".vhdr", ".set"])
@pytest.mark.slow
def test_mne_drops_what_is_rejected_in_every_format(tmp_path, source, ending):
    nasion.reconstruct(with_stretch("blackout", n_channels=8), check=False).save(tmp_path / source)

    result = nasion.reconstruct(tmp_path / source, detect=True, check=False)

    back = mne.io.read_raw(result.save(tmp_path / f"b{ending}"))
    dropped = np.isnan(back.get_data([0], reject_by_annotation="NaN")[0])
    assert dropped[seconds(12, 15)].all() and dropped.mean() < 0.15


def test_a_file_with_no_room_for_annotations_gets_a_table_and_a_warning(tmp_path):
    raw = with_stretch("blackout", n_channels=8)
    header = ",".join(raw.ch_names)
    np.savetxt(tmp_path / "a.csv", 1e6 * raw.get_data().T, "%.3f", ",", header=header, comments="")

    with pytest.warns(nasion.RepairWarning, match="no room for annotations"):
        nasion.reconstruct(tmp_path / "a.csv", sfreq=SFREQ, detect=True).save(tmp_path / "b.csv")

    assert (tmp_path / "b_repairs.tsv").read_text().splitlines()[-1].endswith("rejected")


@pytest.mark.parametrize("has_events", [False, True])
@pytest.mark.slow
def test_mne_bids_reads_what_is_rejected(tmp_path, has_events):
    import mne_bids

    raw = with_stretch("blackout", n_channels=8)
    raw.set_annotations(mne.Annotations([20], [0], ["go"]) if has_events else None)
    path = mne_bids.BIDSPath("01", task="rest", datatype="eeg", root=tmp_path / "raw")
    mne_bids.write_raw_bids(raw, path, format="BrainVision", allow_preload=True, verbose=False)

    nasion.reconstruct_study(path.root, tmp_path / "out", detect=True)

    path.update(root=tmp_path / "out", description="nasion", suffix="eeg", extension=".vhdr")
    back = mne_bids.read_raw_bids(path, verbose="error")
    assert rejected(back) == [pytest.approx((12, 15), abs=0.5)]
    assert ("go" in back.annotations.description) == has_events


def trials(n_channels=31):
    return mne.make_fixed_length_epochs(cap(n_channels, 40)[0], 1, preload=True)


def test_an_epoch_in_which_most_channels_fail_is_left():
    epochs = trials()
    epochs._data[7, :20] += np.random.default_rng(0).normal(0, 300e-6, (20, SFREQ))

    result = nasion.reconstruct(epochs, detect=True)

    assert result.summary["left_epochs"] == [7]
    assert {one["epoch"] for one in result.summary["stretches"]} == {7}
    assert_array_equal(result.raw.get_data()[7], epochs.get_data()[7])


@pytest.mark.parametrize("n_channels", [30, 64])
@pytest.mark.parametrize("hertz", [3, 10, 25])
@pytest.mark.slow
def test_a_rhythm_on_one_electrode_alone_is_mended(n_channels, hertz):
    epochs = trials(n_channels)
    truth, row = epochs.get_data(), epochs.ch_names.index("Cz")
    epochs._data[[3, 17, 29], row] += 250e-6 * np.sin(2 * np.pi * hertz * epochs.times)

    assert abs(nasion.reconstruct(epochs, detect=True).raw.get_data() - truth).max() < 50e-6


def with_many_faults(seed, n_channels=32):
    raw, rng = with_stretch("blackout", n_channels=n_channels), np.random.default_rng(seed)
    sweat, hiss, flat, pop = rng.choice(np.arange(2, n_channels), 4, replace=False)
    raw._data[sweat] += noise((raw.n_times,), 150e-6, 2.5, seed)
    raw._data[hiss] += band(noise((raw.n_times,), 150e-6, 0, seed), 20, None)
    raw._data[flat] = 0
    raw._data[pop, seconds(20, 21)] += 400e-6 * np.exp(-np.arange(SFREQ) / 25)
    raw._data[:2] = raw._data[:2].mean(axis=0)
    raw._data[:, seconds(12, 15)] = 0
    return raw.set_eeg_reference() if seed % 2 else raw


@settings(max_examples=4, phases=[Phase.generate])  # a seed has nothing to shrink
@given(seed=st.integers(0, 1000), in_epochs=st.booleans())
@pytest.mark.slow
def test_the_table_of_findings_gives_the_result_of_detect(tmp_path_factory, seed, in_epochs):
    raw = with_many_faults(seed)
    raw = mne.make_fixed_length_epochs(raw, 2, preload=True) if in_epochs else raw

    found = nasion.detect(raw)
    table = found.save(tmp_path_factory.mktemp("marks") / "marks.tsv")

    direct, followed = nasion.reconstruct(raw, detect=True), nasion.reconstruct(raw, marks=table)
    assert_array_equal(followed.raw.get_data(), direct.raw.get_data())
    assert rejected(followed.raw) == rejected(direct.raw) != []
    for name in ("verdict", "reasons", "usable", "suspects", "stretches"):
        assert found.summary[name] == followed.summary[name] == direct.summary[name]
    assert not found.summary["rebuilt"]


@pytest.mark.slow
def test_a_row_that_says_no_is_listed_as_left_and_a_moved_span_as_the_users(tmp_path):
    raw, _ = cap()
    raw["Pz"] = 0
    raw._data[9, seconds(10, 11)] += 400e-6 * np.exp(-np.arange(SFREQ) / 25)
    table = nasion.detect(raw).save(tmp_path / "marks.tsv")
    header, flat, pop = table.read_text().splitlines()

    def suspects(*rows):
        table.write_text("\n".join([header, *rows]))
        summary = nasion.reconstruct(raw, marks=table).summary
        return [(one["kind"], one["repaired"]) for one in summary["suspects"]], summary["verdict"]

    moved = pop.split("\t")
    moved[3:5] = "9.5", "12"
    assert suspects(flat, pop) == ([("flat", True), ("bursts", True)], "good")
    assert suspects(flat, pop.replace("yes", "no")) == (
        [("flat", True), ("bursts", False)],
        "check",
    )
    assert suspects(flat, "\t".join(moved)) == ([], "good")


def test_a_marked_bridge_is_not_said_to_spoil_the_average(tmp_path):
    rows = "".join(f"a\t{name}\tbridged\tyes\n" for name in ("C3", "P3"))
    (table := tmp_path / "marks.tsv").write_text(f"recording\tchannel\tkind\trepair\n{rows}")

    result = nasion.reconstruct(cap(19, 10)[0].set_eeg_reference(), marks=table, check=False)

    assert result.summary["suspects"] == []


@pytest.mark.slow
def test_findings_serve_mne_and_have_a_report(tmp_path):
    raw = with_many_faults(0)

    found = nasion.detect(raw)

    assert set(found.bads) == whole(nasion.reconstruct(raw, detect=True).summary)
    assert sorted(set(found.annotations.description)) == ["BAD_bursts", "BAD_nasion"]
    raw.set_annotations(found.annotations)
    found.save(tmp_path / "marks.tsv")
    with pytest.raises(nasion.InputError, match="overwrite"):
        found.save(tmp_path / "marks.tsv")
    for findings in (found, nasion.detect(cap()[0])):
        page = findings.report(tmp_path / "a.html").read_text()
        assert all(f'id="{part}"' in page for part in ("verdict", "map", "traces"))


def test_a_table_for_other_recordings_is_refused(tmp_path):
    cap(8)[0].save(tmp_path / "c_raw.fif")
    (table := tmp_path / "marks.tsv").write_text("recording\tchannel\trepair\na.edf\tFz\tyes\n")

    with pytest.raises(nasion.InputError, match=r"names a\.edf, and this recording is c_raw"):
        nasion.reconstruct(tmp_path / "c_raw.fif", marks=table)


def test_the_service_detects_and_follows_the_table(server, tmp_path):
    from nasion_service import Client

    raw = with_many_faults(1)

    with Client(server.url) as client:
        job = client.wait(client.submit(raw, kind="detect"))
        [table] = client.download(job, tmp_path)
        client.report(job, tmp_path / "a.html")
        repaired = client.result(client.submit(raw, marks=table))

    direct = nasion.reconstruct(raw, detect=True)
    assert job["summary"]["verdict"] == direct.summary["verdict"] == "check"
    np.testing.assert_allclose(repaired.get_data(), direct.raw.get_data(), atol=1e-9)


def test_the_time_between_a_few_bursts_is_kept():
    raw, data = cap(seconds=24)
    for start in (3, 9, 15, 21):
        data[9, seconds(start, start + 1.5)] += noise((round(1.5 * SFREQ),), 100e-6, 0, start)

    result = nasion.reconstruct(mne.io.RawArray(data, raw.info), detect=True, check=False)

    changed = result.raw.get_data()[9] != data[9]
    assert changed[seconds(9.2, 10.3)].all()
    assert changed.mean() < 0.35


def test_a_cap_of_which_most_is_still_bad_after_its_repair_is_unusable():
    raw, _ = cap(19, 10)

    summary = nasion.reconstruct(raw, bad_channels=raw.ch_names[:10], max_error=0.001).summary

    assert (summary["verdict"], summary["usable"]) == ("unusable", 0)
    assert summary["reasons"][0].startswith("Still marked bad")


@pytest.mark.parametrize("reject", [True, False])
@pytest.mark.slow
def test_one_bad_moment_does_not_condemn_a_rebuilt_channel(reject):
    raw, data = cap(seconds=40)
    data[8] = 0
    clean = nasion.reconstruct(mne.io.RawArray(data, raw.info), detect=True).summary["rebuilt"][0]
    data[:, seconds(20, 22)] += noise((32, 2 * SFREQ), 300e-6, 0)

    result = nasion.reconstruct(mne.io.RawArray(data, raw.info), detect=True, reject=reject)

    [rebuilt] = [one for one in result.summary["rebuilt"] if one["channel"] == "C3"]
    assert result.raw.info["bads"] == []
    if reject:
        assert rebuilt["expected_nmse"] == pytest.approx(clean["expected_nmse"], rel=0.3)


def test_a_rejection_without_its_annotation_is_warned_of():
    raw, data = cap(19)
    data[:, seconds(10, 12)] = 0

    with pytest.warns(nasion.RepairWarning, match="MNE will keep them"):
        nasion.reconstruct(mne.io.RawArray(data, raw.info), reject=True, annotate=False)


SLEEP = ["F3-M2", "F4-M1", "C3-M2", "C4-M1", "O1-M2", "O2-M1"]


def sleep_montage(data, sfreq=SFREQ):
    return mne.io.RawArray(data, mne.create_info(SLEEP, sfreq, "eeg"))


@pytest.mark.parametrize("clip", ["sparcnet_sz2", "sparcnet_sz4"])
def test_a_seizure_on_six_channels_is_not_taken_for_noise(shared, clip):
    raw = mne.io.read_raw(shared / f"recordings/clinical/{clip}_raw.fif").crop(0, 30)
    raw.rename_channels({"T7": "M1", "T8": "M2"})
    data = [raw.get_data(name[:2])[0] - raw.get_data(name[3:])[0] for name in SLEEP]

    result = nasion.reconstruct(sleep_montage(data, raw.info["sfreq"]), detect=True)

    assert result.summary["verdict"] == "check"
    assert "BAD_nasion" not in result.raw.annotations.description


@pytest.mark.parametrize(("slope", "verdict"), [(0, "unusable"), (0.5, "check")])
def test_noise_on_six_channels_is_unusable_only_if_it_is_white(slope, verdict):
    raw = sleep_montage(noise((len(SLEEP), 30 * SFREQ), 20e-6, slope))

    assert nasion.detect(raw).summary["verdict"] == verdict


def test_white_noise_on_four_channels_needs_a_look():
    raw, data = cap(4)
    assert nasion.detect(raw).summary["verdict"] == "good"
    raw._data[:] = noise(data.shape, 30e-6, slope=0)

    summary = nasion.detect(raw).summary

    assert summary["verdict"] == "check" and "flat spectrum" in summary["reasons"][0]


@pytest.mark.parametrize("detect", [False, True])
@pytest.mark.parametrize("own_share", [0, 1])
def test_a_loose_common_reference_needs_a_look(detect, own_share):
    raw, data = cap(19, seconds=12)
    raw._data[:] = own_share * data + noise(data[:1].shape, 300e-6)

    summary = nasion.reconstruct(raw, detect=detect).summary

    assert summary["verdict"] == "check" and "loose reference" in summary["reasons"][0]
    assert summary["rebuilt"] == []


@pytest.mark.parametrize("sfreq", [128, 250, 1000])
@pytest.mark.parametrize("hertz", [49.95, 60.03])
def test_hum_does_not_hide_a_dead_electrode(sfreq, hertz):
    raw = simulate(12, sfreq)
    hum = 300e-6 * np.sin(2 * np.pi * hertz * raw.times)
    hum += 15e-6 * np.sin(2 * np.pi * 3 * hertz * raw.times) * (6 * hertz < sfreq)
    raw["C3"], raw["P4"] = hum, raw.get_data("P4") + hum

    summary = nasion.detect(raw).summary

    assert {x["channel"]: x["kind"] for x in summary["suspects"]} == {"C3": "flat", "P4": "hum"}
