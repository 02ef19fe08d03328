"""Units as they are spelt, and as the size of the unmarked samples tells them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nasion import InputError
from nasion.recording import volts_in
from recording.formats import writers
from recording.formats.writers import NAMES, microvolts
from recording.recording_kit import opened, repair


def csv(data, folder, headings=NAMES):
    np.savetxt(folder / "a.csv", data.T, delimiter=",", header=",".join(headings), comments="")
    (folder / "a.csv").write_text("# sfreq=200\n" + (folder / "a.csv").read_text())
    return folder / "a.csv"


WITHOUT_A_UNIT = [csv, writers.fieldtrip, lambda data, folder: writers.xdf(data, folder, unit="")]


def test_a_unit_counts_in_any_case_and_spelling():
    for spelt in ("uV", "UV", "µV", "μv", "muV", "Microvolts", "micro volt", " 0.001 mV"):
        assert volts_in(spelt) == pytest.approx(1e-6, rel=1e-12, abs=0)
    for spelt in ("[uV]", "microvol"):  # the second as EDF's eight characters cut it
        assert volts_in(spelt) == pytest.approx(1e-6, rel=1e-12, abs=0)
    assert [volts_in(spelt) for spelt in ("Volts", "mV", "nV")] == [1, 1e-3, 1e-9]
    assert not any(map(volts_in, ["", "counts", "unknown", "kV", "V/m", "0"]))


@pytest.mark.parametrize("write", WITHOUT_A_UNIT)
@pytest.mark.parametrize("way", ["bad_channels", "bad_spans", "mask"])
@pytest.mark.slow
def test_marked_values_do_not_decide_the_unit(tmp_path, write, way):
    marked = np.zeros((len(NAMES), 800), bool)
    marked[:8, : 800 if way == "bad_channels" else 700] = True
    spans = [(0, 3.5, name) for name in NAMES[:8]]
    options = {way: {"bad_channels": NAMES[:8], "bad_spans": spans, "mask": marked}[way]}

    for factor in (0, 1e-6, 1e-2, 1e6):
        path = write(np.where(marked, factor, 1) * microvolts(), tmp_path)
        read = 1e6 * opened(path, **options).read(0, 800)
        assert_allclose(read[~marked], microvolts()[~marked], atol=1e-4)


@pytest.mark.parametrize("write", WITHOUT_A_UNIT)
@pytest.mark.slow
def test_where_most_channels_are_nearly_flat_and_unmarked_the_unit_is_asked_for(tmp_path, write):
    path = write(microvolts() * np.repeat([0.01, 1], [8, 4])[:, None], tmp_path)
    with pytest.raises(InputError, match=r"differ too much in size.*Set unit"):
        opened(path)


def test_channels_that_are_all_zeros_tell_no_unit(tmp_path):
    path = csv(microvolts() * np.repeat([0, 1], [8, 4])[:, None], tmp_path)
    assert_allclose(1e6 * opened(path).read(0, 800)[8:], microvolts()[8:])


def test_each_columns_own_unit_counts_and_unit_tells_the_others(tmp_path):
    headings = [f"{NAMES[0]} (nV)", f"{NAMES[1]}_mV", f"{NAMES[2]} [Volts]", *NAMES[3:]]
    path = csv(microvolts() * np.array([1e3, 1e-3, 1e-6, *[1] * 9])[:, None], tmp_path, headings)
    for unit in (None, "uV"):
        assert_allclose(1e6 * opened(path, unit=unit).read(0, 800), microvolts())


def test_a_weak_column_without_a_unit_has_that_of_the_other_electrodes(tmp_path):
    headings = [NAMES[0], *(f"{name} (uV)" for name in NAMES[1:])]
    data = microvolts() * np.array([0.01, *[1] * 11])[:, None]
    assert_allclose(1e6 * opened(csv(data, tmp_path, headings)).read(0, 800), data)


def test_a_bad_column_without_a_unit_is_written_in_that_of_the_others(tmp_path):
    headings = [name if name == "Cz" else f"{name} (mV)" for name in NAMES]
    result = repair(csv(microvolts() / 1000, tmp_path, headings), bad_channels="Cz")
    written = np.loadtxt(result.save(tmp_path / "b.csv"), delimiter=",", skiprows=2)
    assert_allclose(written[:, NAMES.index("Cz")], 1e3 * result.raw.get_data("Cz")[0], atol=1e-6)


@pytest.mark.parametrize("heading", ["{}/mV", "{} in mV"])
def test_a_headings_unit_may_follow_a_slash_or_a_word(tmp_path, heading):
    data = np.random.default_rng(0).normal(0, 20, (len(NAMES), 400))

    read = opened(csv(data, tmp_path, map(heading.format, NAMES))).inst

    assert read.ch_names == list(NAMES)
    assert_allclose(read.get_data(), data * 1e-3)
