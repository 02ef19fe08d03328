"""A patched format is read as its file states it, and its repair comes back whole."""

import struct

import mne
import numpy as np
import pyedflib
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

from nasion import InputError
from nasion.recording import format_of, recording_files
from nasion.recording.formats.patching import Patch
from nasion.recording.timeline import SampleAnnotation
from recording.patching.patch_kit import (
    eeg,
    fields_of,
    physical,
    read_edf,
    signal,
    write_brainvision,
    write_edf,
    write_set,
)
from recording.recording_kit import annotations, opened, repair, said, warned

NAMES, MICROVOLTS = eeg(6, 128)
F3, FZ = NAMES.index("F3"), NAMES.index("Fz")


def edf_signals(**changed):
    rows = zip(NAMES, MICROVOLTS.reshape(8, 6, -1), strict=True)
    return [signal(name, row, 800) | changed.get(name, {}) for name, row in rows]


def brainvision(path, stored=None, markers=(), old="", new="", encoding="utf-8"):
    """In steps of 0.1 µV, with `old` replaced by `new` in its header."""
    stored = (MICROVOLTS * 10).round() if stored is None else stored
    write_brainvision(path, NAMES, stored, 128, "INT_16", "MULTIPLEXED", 0.1)
    path.write_bytes(path.read_bytes().decode().replace(old, new).encode(encoding))
    lines = "".join(f"Mk{number}={text}\n" for number, text in enumerate(markers, 2))
    with path.with_suffix(".vmrk").open("ab") as file:
        file.write(lines.encode(encoding))
    return path


def with_fields(path, **fields):
    read = {key: value for key, value in scipy.io.loadmat(path).items() if key[:2] != "__"}
    scipy.io.savemat(path, read | fields)
    return path


def struct_array(**columns):
    rows = list(zip(*columns.values(), strict=True))
    return np.array(rows, [(name, object) for name in columns])


def assert_read_right(source, **options):
    assert_allclose(opened(source, **options).read(0, 768) * 1e6, MICROVOLTS, atol=0.06)


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
@pytest.mark.parametrize(
    ("unit", "limit"),
    [("nV", 800_000), ("NV", 800_000), ("mv", 0.8), ("Volts", 0.0008), ("UV", 800), ("", 800)],
)
@pytest.mark.slow
def test_each_signal_of_an_edf_has_its_own_unit(tmp_path, suffix, unit, limit):
    own = {"unit": unit, "physical_min": -limit, "physical_max": limit}
    source = write_edf(tmp_path / f"a{suffix}", edf_signals(Fz=own), 1)
    assert_read_right(source)

    result = repair(source, bad_channels="Fz")

    values, _ = physical(read_edf(result.save(tmp_path / f"out{suffix}"))[1][FZ])
    assert_allclose(values * 800 / limit, result.raw.get_data("Fz")[0] * 1e6, atol=0.02)


@pytest.mark.parametrize("micro", [b"\xb5V ", b"\xc2\xb5V", b"\xce\xbcV", b"\x83\xcaV", b"?V "])
def test_a_micro_sign_counts_in_any_encoding(tmp_path, micro):
    source = write_edf(tmp_path / "a.edf", edf_signals(), 1)
    header = source.read_bytes()[: 256 * 9]
    source.write_bytes(header.replace(b"uV ", micro) + source.read_bytes()[256 * 9 :])
    assert_read_right(source)


@pytest.mark.parametrize("limit", [800, 0.8])
def test_an_edf_without_units_takes_the_option_or_goes_by_size(tmp_path, limit):
    blank = {"unit": "", "physical_min": -limit, "physical_max": limit}
    position = signal("Position", np.full((6, 128), 3), 32767, unit="")
    source = write_edf(
        tmp_path / "a.edf", [*edf_signals(**dict.fromkeys(NAMES, blank)), position], 1
    )

    assert_read_right(source)
    told = opened(source, unit="V")
    assert_allclose(told.read(0, 768) * 800 / limit, MICROVOLTS, atol=0.06)
    assert_allclose(told.inst.get_data("Position"), 3)


def test_the_unit_of_an_auxiliary_signal_is_not_that_of_the_electrodes(tmp_path):
    signals = edf_signals(**{name: {"unit": ""} for name in NAMES})
    other = signal("Chin", np.zeros((6, 128)), 5, unit="V")
    assert_read_right(write_edf(tmp_path / "a.edf", [*signals, other], 1))


def test_an_edfs_labels_and_units_tell_what_is_not_eeg(tmp_path):
    others = {"ECG V1": "mV", "SEEG A1": "uV", "Light": "lx", "P1": "mmHg"}
    signals = [signal(name, np.ones((6, 128)), 32767, unit=unit) for name, unit in others.items()]
    source = write_edf(tmp_path / "a.edf", edf_signals() + signals, 1)

    result = repair(source, bad_channels="Fz")

    out = mne.io.read_raw(result.save(tmp_path / "out_raw.fif"))
    assert out.get_channel_types("P1") == ["misc"]
    assert said(result, "SEEG A1, Light: not scalp EEG by the label")
    assert_allclose(out.get_data(list(others))[:, 0], [1e-3, 1e-6, 1, 1])
    assert list(result.summary["passed"]) == list(others)


@pytest.mark.parametrize(
    ("spelling", "encoding"),
    [("100,NV", "utf-8"), ("0.1,μV", "utf-8"), ("0.1,microvolts", "utf-8"), ("0.1,µv", "cp1252")],
)
def test_each_brainvision_channel_has_its_own_unit(tmp_path, spelling, encoding):
    old, new = "Fz,,0.1,µV", f"Fz,,{spelling}"
    assert_read_right(brainvision(tmp_path / "in/a.vhdr", old=old, new=new, encoding=encoding))


def test_a_header_in_windows_1252_can_be_saved_under_any_name(tmp_path):
    source = brainvision(tmp_path / "in/a.vhdr", old="UTF-8", new="ANSI", encoding="cp1252")
    out = mne.io.read_raw(repair(source, bad_channels="Fz").save(tmp_path / "发作.vhdr"))
    assert out.filenames[0].name == "发作.eeg"
    assert_allclose(1e6 * out.get_data("F3")[0], MICROVOLTS[F3], atol=0.06)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_bad_interval_marks_its_channel_and_gives_way_to_the_repair(tmp_path, encoding):
    markers = [
        f"Bad Interval,détaché,129,128,{F3 + 1}",
        f"Bad Interval,détaché,257,128,{F3 + 1}",
        "Bad Interval,all,513,64,0",
        "Response,R  1,600,1,0",
    ]
    source = brainvision(tmp_path / "in/a.vhdr", markers=markers, encoding=encoding)

    result = repair(source)

    assert [(x["channel"], x["spans"]) for x in result.summary["rebuilt"]] == [("F3", [[128, 384]])]
    assert opened(source).rejected.tolist() == [[512, 576]]
    out = result.save(tmp_path / "out.vhdr")
    assert [x for x in out.with_suffix(".vmrk").read_text().split("\n") if x[:2] == "Mk"] == [
        "Mk1=Stimulus,S  7,11,1,0",
        f"Mk2=Comment,~reconstructed,129,256,{F3 + 1}",
        "Mk3=Bad Interval,all,513,64,0",
        "Mk4=Response,R  1,600,1,0",
    ]


def test_a_bad_annotation_still_marks_after_a_conversion_to_brainvision(raw, tmp_path):
    raw.annotations.append(1, 1, "BAD_pop", [["O2"]])
    out = repair(raw, bad_channels="Cz", exclude="O2").save(tmp_path / "a.vhdr")
    assert opened(out).spans.tolist() == [[18, 256, 512]]


@pytest.mark.slow
def test_a_pause_is_a_boundary_though_it_is_the_first_marker_or_a_number(tmp_path):
    vhdr = brainvision(tmp_path / "v/a.vhdr")
    markers = vhdr.with_suffix(".vmrk")
    markers.write_text(markers.read_text().replace("Stimulus,S  7,11", "New Segment,,301"))
    events = struct_array(type=[7.0, -99.0], latency=[11.0, 300.5])
    dataset = with_fields(
        write_set(tmp_path / "s/a.set", NAMES, MICROVOLTS, 128, False), event=events
    )

    for source in (vhdr, dataset):
        assert opened(source).pieces == [(0, 300), (300, 768)]


@pytest.mark.parametrize(("digits", "year"), [("20240301223005000001", 2024), ("9" * 20, None)])
def test_a_brainvision_date_is_read_if_it_is_one(tmp_path, digits, year):
    source = brainvision(tmp_path / "v/a.vhdr", markers=[f"New Segment,,1,1,0,{digits}"])
    assert getattr(opened(source).info["meas_date"], "year", None) == year


@pytest.mark.slow
def test_an_eeglab_channel_keeps_its_type_or_the_summary_names_it(tmp_path):
    source = write_set(tmp_path / "s/a.set", NAMES, MICROVOLTS, 128, False)
    types = ["VEOG", "TRIG", "wire", *["EEG"] * 5]
    result = repair(with_fields(source, chanlocs=struct_array(labels=NAMES, type=types)))

    assert result.raw.get_channel_types()[:3] == ["eog", "stim", "eeg"]
    assert said(result, "count as EEG: F7 (wire).")


def test_averages_are_refused_as_averages(tmp_path):
    vhdr = brainvision(tmp_path / "v/a.vhdr", old="[Binary", new="Averaged=YES\r\n[Binary")
    dataset = with_fields(write_set(tmp_path / "s/a.set", NAMES, MICROVOLTS, 128, False), xmin=-0.2)

    for source in (vhdr, dataset):
        with pytest.raises(InputError, match="holds averaged responses"):
            opened(source)


def test_annotations_alone_are_no_recording_and_a_damaged_file_is_one(tmp_path):
    writer = pyedflib.EdfWriter(str(hypnogram := tmp_path / "hypnogram.edf"), 0)
    writer.writeAnnotation(0, 30, "Sleep stage W")
    writer.close()
    (cut := tmp_path / "cut.edf").write_bytes(hypnogram.read_bytes()[:300])

    assert not format_of(hypnogram).holds_recording(hypnogram)
    assert format_of(cut).holds_recording(cut)
    with pytest.raises(InputError, match="holds annotations and no signals"):
        opened(hypnogram)


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
def test_a_saturated_span_gets_a_range_that_holds_its_repair(tmp_path, suffix):
    microvolts = MICROVOLTS.copy()
    microvolts[:, 128:256] += 150
    rows = zip(NAMES, microvolts.reshape(8, 6, -1), strict=True)
    signals = [signal(name, row, 100 if name == "F3" else 800, 2047) for name, row in rows]
    source = write_edf(tmp_path / f"a{suffix}", signals, 1)
    result = repair(source, bad_spans="1-2:F3")

    before, after = (read_edf(x)[1] for x in (source, result.save(tmp_path / f"out{suffix}")))

    values, wanted = physical(after[F3])[0], result.raw.get_data("F3")[0] * 1e6
    assert wanted.max() > 150
    assert_allclose(values, wanted, atol=physical(before[F3])[1] / 2)
    assert_array_equal(after[FZ]["stored"], before[FZ]["stored"])
    assert said(result, "F3: in the new range, the samples that were not rebuilt move by at most")
    assert not warned(result, "clipped")


def test_a_saturated_span_of_integer_brainvision_gets_a_resolution_that_holds_it(tmp_path):
    microvolts = MICROVOLTS.copy()
    microvolts[:, 128:256] += 400
    steps = np.where(np.arange(8) == F3, 0.01, 0.1)[:, None]
    stored = (microvolts / steps).round().clip(-32767, 32767)
    source = brainvision(tmp_path / "in/a.vhdr", stored, old="F3,,0.1", new="F3,,0.01")
    result = repair(source, bad_spans="1-2:F3")

    out = mne.io.read_raw(result.save(tmp_path / "out.vhdr"))

    assert result.raw.get_data("F3").max() > 400e-6
    assert_allclose(out.get_data(), result.raw.get_data(), atol=0.01e-6, rtol=0)


@pytest.mark.slow
def test_an_eeglab_dataset_of_integers_neither_clips_nor_rounds_its_repair(tmp_path):
    source = write_set(tmp_path / "s/a.set", NAMES, MICROVOLTS.astype("i2"), 128, False)
    result = repair(source, bad_spans="1-2:F3")
    stored = fields_of(result.save(tmp_path / "out.set"))["data"]
    assert_allclose(stored, result.raw.get_data() * 1e6, rtol=1e-6)


def test_our_annotations_lie_in_the_record_of_their_time(tmp_path):
    source = write_edf(tmp_path / "a.edf", edf_signals(), 1, [0, 1, 2, 10, 11, 12], room=8)

    out = repair(source, bad_spans="1.5-2:F3,4-5:F3,4.25-4.5:Fz").save(tmp_path / "out.edf")

    onsets = [tal.split(b"\x14")[0].split(b"\x15")[0] for tal in read_edf(out)[1][-1]["lists"]]
    assert list(map(float, onsets)) == [0, 1, 1.5, 2, 10, 11, 11, 11.25, 12]


@pytest.mark.slow
def test_our_events_lie_among_eeglabs_own_in_time_order(tmp_path):
    events = struct_array(type=["a", "b"], latency=[11.0, 600.0], duration=[0.0, 0.0])
    source = with_fields(
        write_set(tmp_path / "s/a.set", NAMES, MICROVOLTS, 128, False), event=events
    )

    out = repair(source, bad_spans="1-2:F3").save(tmp_path / "out.set")

    assert [event["latency"] for event in fields_of(out)["event"]] == [11, 129, 600]


@pytest.mark.slow
def test_thousands_of_bad_annotations_are_each_replaced(tmp_path):
    n_records, starts = 250, np.arange(0, 128, 16)
    rows = zip(NAMES, eeg(n_records, 128)[1].reshape(8, n_records, -1), strict=True)
    texts = {
        k: b"".join(b"+%.3f\x150.0625\x14BAD@@F3\x14\0" % (k + x / 128) for x in starts)
        for k in range(n_records)
    }
    signals = [signal(*row) for row in rows]
    source = write_edf(tmp_path / "a.edf", signals, 1, np.arange(n_records), texts, room=120)

    out = mne.io.read_raw(repair(source).save(tmp_path / "out.edf"))

    assert annotations(out) == [(x, x + 8, "~reconstructed", ("F3",)) for x in range(0, 32000, 16)]


@pytest.mark.parametrize(("kind", "annotate"), [("csv", True), ("edf", True), ("edf+", False)])
@pytest.mark.slow
def test_what_a_file_cannot_say_was_rebuilt_is_read_from_its_table(tmp_path, kind, annotate):
    source, header = tmp_path / f"a.{kind[:3]}", "# sfreq=128\n" + ",".join(NAMES)
    if kind == "csv":
        np.savetxt(source, MICROVOLTS.T, "%.3f", ",", header=header, comments="")
    else:
        write_edf(source, edf_signals(), 1, range(6) if "+" in kind else None)

    once = repair(source, bad_spans="1-2:F3", annotate=annotate).save(
        tmp_path / f"b{source.suffix}"
    )
    second = repair(once, bad_spans="3-4:Fz", annotate=annotate)

    assert recording_files(once) == [once, tmp_path / "b_repairs.tsv"]
    for name in (f"c{source.suffix}", "d_raw.fif", "e.bdf", "f.vhdr", "g.set"):
        again = opened(second.save(tmp_path / name))
        assert again.rebuilt_before.tolist() == [[F3, 128, 256], [FZ, 384, 512]]


def test_a_file_that_says_what_was_rebuilt_gets_no_table(tmp_path):
    plain = write_edf(tmp_path / "plain.edf", edf_signals(), 1)
    plus = write_edf(tmp_path / "plus.edf", edf_signals(), 1, range(6))

    repair(plain, bad_channels="Fz").save(tmp_path / "a.edf")
    repair(plus, bad_spans="1-2:F3").save(tmp_path / "b.edf")

    assert not list(tmp_path.glob("*_repairs.tsv"))


def test_an_output_that_is_replaced_does_not_inherit_the_old_table(tmp_path):
    source = write_edf(tmp_path / "a.edf", edf_signals(), 1)
    repair(source, bad_spans="1-2:F3").save(tmp_path / "out.edf")

    out = repair(source, bad_channels="Fz").save(tmp_path / "out.edf", overwrite=True)

    assert opened(out).rebuilt_before.tolist() == [[FZ, 0, 768]]


@pytest.mark.slow
def test_an_annotation_on_all_channels_can_be_added_to_each_format(tmp_path):
    patch = Patch(NAMES, 768, added=[SampleAnnotation(128, 256, "BAD_lost", ())])
    for source in (
        write_edf(tmp_path / "a.edf", edf_signals(), 1, range(6)),
        brainvision(tmp_path / "v/a.vhdr"),
        write_set(tmp_path / "s/a.set", NAMES, MICROVOLTS, 128, False),
    ):
        opened(source).patcher.write(patch, out := tmp_path / f"out{source.suffix}")
        assert opened(out).rejected.tolist() == [[128, 256]]


def write_gdf(path, version, units, limits):
    """Six records of int16, and the event of a new segment at sample 300."""
    count, is_first = len(NAMES), version == 1
    fixed = bytearray(256)
    fixed[:8] = b"GDF 1.25" if is_first else b"GDF 2.10"
    if is_first:
        fixed[8:184] = b"X X".ljust(160) + b"2024030122300500"
    struct.pack_into("<q", fixed, 184, (count + 1) * (256 if is_first else 1))
    struct.pack_into("<qIII", fixed, 236, 6, 1, 1, count)
    limits, most = np.array(limits, "<f8"), np.full(count, 32767, "<i8" if is_first else "<f8")
    if is_first:
        stated = "".join(unit.ljust(8) for unit in units).encode()
    else:
        stated = bytes(6 * count) + np.array(units, "<u2").tobytes()
    fields = [
        "".join(name.ljust(16) for name in NAMES).encode() + b" " * 80 * count + stated,
        *(values.tobytes() for values in (-limits, limits, -most, most)),
        bytes(80 * count) + np.repeat([128, 3], count).astype("<i4").tobytes() + bytes(32 * count),
    ]
    stored = (MICROVOLTS / 800 * 32767).round().astype("<i2").reshape(count, 6, 128).swapaxes(0, 1)
    table = b"\1" + (b"\x80\0\0\1\0\0\0" if is_first else b"\1\0\0" + struct.pack("<f", 128))
    events = table + struct.pack("<IH", 301, 0x7FFE)
    path.write_bytes(bytes(fixed) + b"".join(fields) + stored.tobytes() + events)
    return path


@pytest.mark.parametrize(
    ("version", "units"),
    [
        (1, ["nV", "mV", *["uV"] * 6]),
        (2, [4276, 4274, *[4275] * 6]),
        (2, [4276, 4274, 0, *[4275] * 5]),
    ],
)
def test_a_gdf_has_each_signals_own_unit_and_its_pause(tmp_path, version, units):
    source = write_gdf(tmp_path / "a.gdf", version, units, [800_000, 0.8, *[800] * 6])

    assert_read_right(source)
    assert opened(source).pieces == [(0, 300), (300, 768)]
