from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nasion
from calibration_kit import BANANA, calibration_of, derived, microvolts_off, runs

# Of the first run of `runs()`, with O2 marked.
FORMAT_1 = Path(__file__).parent / "fixtures/format-1.calibration"
FORMAT_2 = FORMAT_1.with_stem("format-2")


def test_a_file_of_format_2_still_repairs_a_bipolar_stream(tmp_path):
    raw, calibration = derived(runs()[1], BANANA), nasion.read_calibration(FORMAT_2)
    truth, row = raw.get_data(), raw.ch_names.index("F3-C3")

    repaired = calibration.live(["C3"]).push(truth)

    assert 0 < microvolts_off(repaired[row], truth[row]) < 0.5 * microvolts_off(0, truth[row])
    assert calibration.save(tmp_path / "a.calibration").read_bytes() == FORMAT_2.read_bytes()


def test_a_file_of_format_1_still_repairs():
    calibration, raw = nasion.read_calibration(FORMAT_1), runs()[1]

    result = nasion.reconstruct(raw, bad_channels="Cz", calibration=calibration, check=False)

    assert repr(calibration) == "<Calibration | 18 channels, 28 s>"
    assert calibration.channels == raw.ch_names[:-1]
    assert microvolts_off(result.raw.get_data("Cz"), raw.get_data("Cz")) < 5.5  # 7.5 without it


def test_what_was_read_is_saved_as_the_same_bytes(tmp_path):
    first = calibration_of().save(tmp_path / "a.calibration")
    second = nasion.read_calibration(first).save(tmp_path / "new folder/b.calibration")

    assert first.read_bytes() == second.read_bytes()


@settings(max_examples=60)
@given(place=st.floats(0, 1), bit=st.integers(0, 7), cut=st.booleans())
def test_any_damage_is_refused(tmp_path_factory, place, bit, cut):
    contents = bytearray(FORMAT_1.read_bytes())
    at = int(place**4 * (len(contents) - 1))  # so that the header gets its share
    contents[at] ^= 1 << bit
    path = tmp_path_factory.getbasetemp() / "sub-01.calibration"
    path.write_bytes(contents[:at] if cut else contents)

    with pytest.raises(
        nasion.InputError, match=r"sub-01.calibration is (damaged|a calibration of)"
    ):
        nasion.read_calibration(path)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    path = tmp_path / "later.calibration"
    path.write_bytes(FORMAT_1.read_bytes().replace(b'format\\": 1', b'format\\": 3'))

    with pytest.raises(nasion.InputError, match=r"of format 3, .* Upgrade nasion"):
        nasion.read_calibration(path)


def test_saving_replaces_a_calibration_and_no_other_file(tmp_path):
    np.save(other := tmp_path / "samples.npy", np.ones(3))
    (earlier := tmp_path / "earlier").write_bytes(FORMAT_1.read_bytes())

    with pytest.raises(nasion.InputError, match="is already there"):
        calibration_of().save(other)
    with pytest.raises(nasion.InputError, match="is not a calibration"):
        nasion.read_calibration(other)
    assert np.load(other).tolist() == [1, 1, 1]
    assert len(nasion.read_calibration(calibration_of().save(earlier)).channels) == 19
