"""`Live.push`: the present and the past alone, and only the bad channels."""

import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nasion
from calibration_kit import SFREQ, calibration_of, microvolts_off, runs

NAMES = runs()[0].ch_names
CZ, PZ = NAMES.index("Cz"), NAMES.index("Pz")
seeds = st.integers(0, 2**32 - 1)


def amplified(seed=0):
    """The second run, as an amplifier gives it: with offsets, drift and mains."""
    raw, rng = runs()[1], np.random.default_rng(seed)
    offsets, drifts, hums = rng.normal(0, [[20e-3], [5e-6], [1e-6]], (3, len(NAMES)))[..., None]
    hums += 50e-6
    return raw.get_data() + offsets + drifts * raw.times + hums * np.sin(100 * np.pi * raw.times)


def pushed(data, cuts=(), marks=None, **options):
    """`marks` gives the bad channels from some samples on."""
    live, marks, parts = calibration_of().live(**options), marks or {}, []
    edges = sorted({0, *cuts, *marks})
    for start, stop in zip(edges, [*edges[1:], data.shape[1]], strict=True):
        if start in marks:
            live.mark(marks[start])
        parts.append(live.push(data[:, start:stop]))
    return np.hstack(parts)


def eventful(rng):
    """Eight seconds with lost samples and a channel that turns to noise, and marks that change."""
    data = amplified()[:, : 8 * SFREQ]
    data[rng.random(data.shape) < 0.002] = np.nan
    data[rng.integers(19), rng.integers(4 * SFREQ) :] += 300e-6 * rng.normal()
    data[3, 2 * SFREQ :] += rng.normal(0, 200e-6, 6 * SFREQ)
    times = rng.integers(data.shape[1], size=3).tolist()
    return data, {at: rng.choice(NAMES, rng.integers(4), replace=False).tolist() for at in times}


@pytest.mark.slow
def test_a_bad_channel_is_rebuilt_from_raw_amplifier_data_and_the_others_come_back_as_they_are():
    truth = amplified()
    data = truth.copy()
    data[CZ] = 1
    live = calibration_of().live(["Cz"])

    repaired = live.push(data)

    assert (data[CZ] == 1).all() and not np.shares_memory(repaired, data)
    assert_array_equal(np.delete(repaired, CZ, 0), np.delete(truth, CZ, 0))
    error = microvolts_off(repaired[CZ], truth[CZ])
    assert error < 0.5 * microvolts_off(truth.mean(axis=0), truth[CZ])
    assert 0.5 < live.expected_uv["Cz"] / error < 2
    assert live.bad_channels == ["Cz"] and 0 < live.expected_nmse["Cz"] < 0.3


@settings(max_examples=6)
@given(seeds, st.booleans())
@pytest.mark.slow
def test_chunking_changes_nothing(seed, detect):
    data, marks = eventful(rng := np.random.default_rng(seed))
    cuts = rng.integers(data.shape[1], size=rng.integers(1, 300)).tolist()

    whole, in_chunks = (pushed(data, each, marks, detect=detect) for each in ((), cuts))

    assert np.isfinite(whole).all()
    assert_array_equal(in_chunks, whole)


@settings(max_examples=6)
@given(seeds, st.booleans())
@pytest.mark.slow
def test_later_samples_never_change_earlier_output(seed, detect):
    data, marks = eventful(rng := np.random.default_rng(seed))
    other, now = data.copy(), rng.integers(1, data.shape[1])
    other[:, now:] = rng.normal(0, 1e-3, other[:, now:].shape)

    one, two = (pushed(each, marks=marks, detect=detect) for each in (data, other))

    assert_array_equal(one[:, :now], two[:, :now])


@settings(max_examples=6)
@given(seeds, st.sampled_from([np.nan, np.inf, 0, 1]), st.booleans())
@pytest.mark.slow
def test_marked_values_are_never_read(seed, poison, detect):
    data, marks = eventful(np.random.default_rng(seed))
    marked = np.zeros(data.shape, bool)
    for start in sorted(marks):
        marked[:, start:] = np.isin(NAMES, marks[start])[:, None]

    poisoned = pushed(np.where(marked, poison, data), marks=marks, detect=detect)

    assert_array_equal(poisoned, pushed(data, marks=marks, detect=detect))


@settings(max_examples=8)
@given(seeds)
@pytest.mark.slow
def test_a_takeover_leaves_no_step_and_a_channel_comes_back_bit_for_bit(seed):
    truth, rng = amplified(seed), np.random.default_rng(seed)
    row, start = rng.integers(19), rng.integers(SFREQ, 10 * SFREQ)
    stop = start + 3 * SFREQ
    data = truth.copy()
    data[row, start:] += 5e-3  # it stays at another level when it is given back

    repaired = pushed(data, marks={start: [NAMES[row]], stop: []})[row]

    usual_step = abs(np.diff(truth[row])).max()
    assert abs(np.diff(repaired[start - 1 : stop])).max() < 1.5 * usual_step
    assert abs((repaired - truth[row])[start:stop].mean()) < 30e-6
    assert_array_equal(repaired[stop:], data[row, stop:])
    assert_array_equal(repaired[:start], data[row, :start])


def test_a_neighbour_that_comes_back_at_another_level_leaves_no_step_in_a_rebuilt_channel():
    truth, back = amplified(), 8 * SFREQ
    data = truth.copy()
    data[PZ, back:] += 5e-3

    repaired = pushed(data, marks={SFREQ: ["Cz"], 4 * SFREQ: ["Cz", "Pz"], back: ["Cz"]})

    assert abs(repaired[CZ] - truth[CZ])[back : back + SFREQ].max() < 50e-6


@pytest.mark.parametrize("detect", [False, True])
@pytest.mark.parametrize("decay_seconds", [np.inf, 1])
@pytest.mark.slow
def test_a_neighbours_step_is_passed_on_but_kept_out_of_the_repair(decay_seconds, detect):
    truth, start = amplified(), 4 * SFREQ
    data = truth.copy()
    data[PZ, start:] += 2e-3 * np.exp(-np.arange(data.shape[1] - start) / SFREQ / decay_seconds)
    live = calibration_of().live(["Cz"], detect=detect)

    early = live.push(data[:, : start + 5])
    without = live.expected_uv["Cz"]
    repaired = np.c_[early, live.push(data[:, start + 5 :])]

    assert abs(repaired - pushed(truth, bad_channels=["Cz"]))[CZ].max() < 20e-6
    assert_array_equal(repaired[PZ], data[PZ])
    assert without > live.expected_uv["Cz"]


def test_hum_on_a_neighbour_is_not_taken_for_steps():
    data, live = amplified(), calibration_of().live(["Cz"])
    data[PZ] += 300e-6 * np.sin(120 * np.pi * runs()[1].times)

    for chunk in np.array_split(data[:, : 4 * SFREQ], 32, axis=1):
        live.push(chunk)
        assert not live._steps.stepped.any()


@pytest.mark.slow
def test_the_default_fill_restores_band_power_but_not_hum_and_expects_its_own_error():
    first, second = (raw.pick(NAMES[::3]) for raw in runs())
    truth, calibration = second.get_data(), nasion.calibrate(first)
    hum = np.sin(100 * np.pi * second.times)
    data = truth + 30e-6 * np.arange(len(truth))[:, None] * hum
    scaled, mean = (calibration.live(["Cz"], **fill) for fill in ({}, {"fill": "mean"}))
    row = second.ch_names.index("Cz")

    written = np.array([truth[row], scaled.push(truth)[row], mean.push(truth)[row]])

    centred = written - np.delete(truth, row, 0).mean(axis=0)
    true, of_scaled, of_mean = mne.filter.filter_data(centred, SFREQ, 2, 40).var(axis=1)
    assert of_mean < 0.85 * true < of_scaled < 1.2 * true
    assert scaled.expected_uv["Cz"] > mean.expected_uv["Cz"]
    assert 0.7 < scaled.expected_uv["Cz"] / microvolts_off(written[1], truth[row]) < 1.4
    assert abs(2 * np.mean((scaled.push(data) - mean.push(data))[row] * hum)) < 0.5e-6


def test_a_channel_that_was_bad_in_the_calibration_is_kriged():
    first, second = runs()
    first[CZ, :] = 0
    live, truth = nasion.calibrate(first, bad_channels=["Cz"]).live(), second.get_data()

    repaired = live.push(truth)

    assert live.bad_channels == ["Cz"]
    assert microvolts_off(repaired[CZ], truth[CZ]) < microvolts_off(truth.mean(axis=0), truth[CZ])


FAULTS = {
    "flat": lambda x, rng: np.full(len(x), x[0]),
    "saturated": lambda x, rng: (x + 8 * (x - x.mean())).clip(None, x.mean()),
    "noisy": lambda x, rng: x + rng.normal(0, 150e-6, len(x)),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_detect_takes_a_failing_channel_over_within_two_seconds_and_gives_it_back(fault):
    truth, start, stop = amplified(), 5 * SFREQ, 12 * SFREQ
    data = truth.copy()
    data[CZ, start:stop] = FAULTS[fault](truth[CZ, start:stop], np.random.default_rng(0))
    live = calibration_of().live(detect=True)

    repaired = live.push(data)

    taken, back = live.changes
    assert (taken.channel, taken.state, back.channel, back.state) == ("Cz", fault, "Cz", "good")
    assert start < taken.sample <= start + 2 * SFREQ and stop < back.sample <= stop + 4 * SFREQ
    assert (repaired - truth)[CZ, taken.sample : back.sample].std() < 10e-6
    assert abs(repaired - truth)[CZ, taken.sample : back.sample].max() < 60e-6  # with its drift
    assert_array_equal(np.delete(repaired, CZ, 0), np.delete(data, CZ, 0))
    assert_array_equal(repaired[CZ, back.sample :], data[CZ, back.sample :])


@pytest.fixture(scope="module")
def real(shared):
    """A calibration on a minute of 30 channels, and the next ten seconds."""
    raw = mne.io.read_raw(shared / "recordings/bench/eeglab_30ch_raw.fif", preload=True)
    return nasion.calibrate(raw.copy().crop(0, 60)), raw.crop(60, 70)


@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (1, 20e-6), (6, 0)])
@pytest.mark.slow
def test_slight_noise_and_a_wrong_gain_are_found_as_in_a_file(real, gain, noise):
    calibration, raw = real
    added = np.random.default_rng(0).normal(0, noise, raw.n_times)
    raw, live = (
        raw.copy().apply_function(lambda x: gain * x + added, "C3"),
        calibration.live(detect=True),
    )

    live.push(raw.get_data()[:, : 5 * SFREQ])

    assert live.states == ({} if (gain, noise) == (1, 0) else {"C3": "noisy"})


@pytest.mark.parametrize("start", [0, SFREQ, 4 * SFREQ])
@pytest.mark.slow
def test_the_sound_channels_judge_a_cap_of_which_most_is_noise(real, start):
    calibration, raw = real
    data, live, rng = raw.get_data(), calibration.live(detect=True), np.random.default_rng(0)
    rows = rng.permutation(30)[:20]
    data[rows, start:] += rng.normal(0, 150e-6, data[rows, start:].shape)

    live.push(data)

    assert set(live.bad_channels) == {raw.ch_names[row] for row in rows}


@pytest.mark.parametrize("detect", [False, True])
def test_a_lost_cap_is_said_at_once(real, detect):
    calibration, raw = real
    data, live = raw.get_data(), calibration.live(["O1"], detect=detect)
    data[:26, 2 * SFREQ : 5 * SFREQ] = 0

    live.push(data[:, : 5 * SFREQ])
    [lost] = (change for change in live.changes if change.state == "lost")

    assert lost.sample == 2.25 * SFREQ and str(lost).startswith("Cap lost")
    assert live.lost and live.expected_nmse["O1"] >= 1
    assert list(live.states.values()).count("flat") == 26 * detect
    live.push(data[:, 5 * SFREQ :])
    assert not live.lost and "Cap back" in map(str, live.changes) and live.bad_channels == ["O1"]


@pytest.mark.parametrize("hertz", [2, 7, 20])
@pytest.mark.slow
def test_detect_spares_a_large_rhythm_with_a_field(hertz):
    raw, data = runs()[1], amplified()
    places = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    field = (1 + (np.linalg.norm(places - places[CZ], axis=1) / 0.048) ** 2) ** -1.5
    data += 500e-6 * np.outer(field, np.sin(2 * np.pi * hertz * raw.times) * (raw.times > 5))

    assert_array_equal(pushed(data, detect=True), data)


def test_a_stream_with_other_channels_in_another_order_keeps_them_and_its_number_type():
    data = runs()[1].get_data()[::-1].astype(np.float32)
    chunk = np.r_[data, np.arange(data.shape[1], dtype=np.float32)[None]]
    names = [*(f"EEG {name}" for name in NAMES[::-1]), "Counter"]

    repaired = calibration_of().live(["Cz"], ch_names=names).push(chunk)

    assert repaired.dtype == np.float32
    assert np.flatnonzero((repaired != chunk).any(axis=1)).tolist() == [names.index("EEG Cz")]


def test_refusals_name_their_cause_and_change_nothing():
    live = calibration_of().live(["Cz"])

    with pytest.raises(nasion.InputError, match=r"shape \(19, n_samples\)"):
        live.push(np.zeros((20, 19)))
    with pytest.raises(nasion.InputError, match=r"'Czz'.*Cz"):
        live.mark(["Czz"])
    with pytest.raises(nasion.InputError, match="leaves 2 good"):
        live.mark(NAMES[2:])
    with pytest.raises(nasion.InputError, match="scaled or mean, not 'draw'"):
        calibration_of().live(fill="draw")
    with pytest.raises(nasion.ModelError, match="far too slow"):
        calibration_of().live(model="zuna1.1")

    assert live.bad_channels == ["Cz"] and live.push(np.zeros((19, 0))).shape == (19, 0)
