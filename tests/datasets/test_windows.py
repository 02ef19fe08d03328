"""What `preprocess` and `embed` return: windows, marks, pooling and int8."""

import mne
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion.datasets.latents import as_floats, quantise
from nasion.jobs import embed, make_request, run_here
from nasion.recording.simulation import simulate
from nasion.zuna.inference import matrices


def rows(reader, column):
    return [matrix for batch in reader for matrix in matrices(batch, column)]


@pytest.mark.parametrize("version", ["zuna1.1", "zuna1"])
@pytest.mark.slow
def test_latents_are_the_encoders_whatever_shared_their_batch(checkpoints, version):
    raw = simulate(17, 200, 8)
    options = {"model": checkpoints[version], "bad_spans": "6-7:Fz", "stride": 4}
    network = nasion.zuna.load(checkpoints[version])
    epochs = nasion.preprocess(raw, **options).read_all().to_batches()
    inputs = zip(rows(epochs, "eeg_tokens"), rows(epochs, "tok_idx"), strict=True)
    alone = [network.encode(x.copy(), at.copy(), [len(x)]).numpy() for x, at in inputs]

    windows = run_here(embed, make_request("embed", raw, "float32", options))
    stored, summary = windows.read(), windows.summary

    assert len(alone) == summary.windows == 4
    for reader in (stored, nasion.embed(raw, precision="float32", **options)):
        assert_allclose(np.vstack(rows(reader, "latent")), np.vstack(alone), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "onsets", "last_tc", "last_real"),
    [
        ({}, [0, 5, 10], 18, 576),
        ({"model": "zuna1"}, [0, 5], 40, 1280),
        ({"tail": "drop"}, [0, 5], 40, 1280),
        ({"tail": "pad", "model": "zuna1"}, [0, 5, 10], 40, 589),
        ({"tail": "pad", "stride": 2.5}, [0, 2.5, 5, 7.5], 40, 1229),
        ({"tail": "pad", "stride": 7.3}, [0, 7.3], 40, 1280),
        ({"tail": "pad", "stride": 12}, [0, 12], 40, 77),
        ({"tail": "pad", "stride": 60}, [0], 40, 1280),
    ],
)
@pytest.mark.slow
def test_stride_and_tail_place_the_windows(options, onsets, last_tc, last_real):
    table = nasion.preprocess(simulate(12.3, 500, 4), **options).read_all()

    last = table.to_pylist()[-1]
    assert_allclose(table["onset"], onsets, atol=0.5 / 256)
    assert table["window"].to_pylist() == list(range(len(onsets)))
    assert (last["tc"], sum(last["valid"])) == (last_tc, last_real)
    assert_array_equal(np.reshape(last["eeg_tokens"], (4, -1)).any(axis=0), last["valid"])


@settings(max_examples=5)
@given(
    model=st.sampled_from(["zuna1.1", "zuna1"]),
    sfreq=st.sampled_from([100, 256, 300.307]),
    stride=st.floats(2, 9),
    delays=st.sampled_from(["", "Fp1:5,F3:-9"]),
)
@pytest.mark.slow
def test_tokens_depend_on_neither_segment_size_nor_marked_cells(model, sfreq, stride, delays):
    raw = simulate(21, sfreq, 6)
    options = {"model": model, "stride": stride, "tail": "pad", "channel_delays": delays}
    options |= {"bad_channels": "Fp2", "bad_spans": [(900 / sfreq, 1100 / sfreq, "F3")]}
    usual = rows(nasion.preprocess(raw, **options), "eeg_tokens")

    raw._data[1] = raw._data[3, 900:1100] = 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nasion.dsp.signal.MAX_SEGMENT_SECONDS", 5)
        piecemeal = rows(nasion.preprocess(raw, **options), "eeg_tokens")

    assert_allclose(piecemeal, usual, atol=1e-6)


def test_overlapping_windows_equal_plain_ones_where_they_coincide():
    raw = simulate(15, 200, 4)

    plain, dense = (rows(nasion.preprocess(raw, stride=s), "eeg_tokens") for s in (5, 1))

    assert_allclose(dense[::5], plain, atol=1e-6)


def test_marked_tokens_are_dropped():
    epochs = nasion.preprocess(simulate(5, 256, 6), bad_channels="F7", bad_spans="1.05-1.3:Fp1")

    [row] = epochs.read_all().to_pylist()
    expected = np.zeros((6, 40), bool)
    expected[2] = expected[0, 8:11] = True
    assert_array_equal(row["dropped"], expected.ravel())
    assert_array_equal(np.any(row["eeg_tokens"], axis=1), ~expected.ravel())


def test_windows_stop_at_boundaries_and_carry_their_annotations():
    raw = simulate(18, 256, 4).crop(1)
    raw.set_annotations(mne.Annotations([0, 4, 7, 12], [5, 4, 0, 0], ["a", "b", "EDGE", "cue"]))

    table = nasion.preprocess(raw, tail="drop").read_all()

    found = [[one["description"] for one in row] for row in table["annotations"].to_pylist()]
    assert table["onset"].to_pylist() == [0, 7, 12]
    assert found == [["a", "b"], ["b", "EDGE"], ["cue"]]
    assert table["annotations"][1][0].as_py() == {"onset": 4, "duration": 4, "description": "b"}


@pytest.mark.parametrize("tail", ["recipe", "pad"])
def test_each_short_epoch_is_one_window_named_for_its_event(tail):
    events = np.array([[100, 0, 1], [900, 0, 2], [1900, 0, 1]])
    epochs = mne.Epochs(simulate(9, 500, 4), events, {"left": 1, "right": 2}, 0, 1.5, baseline=None)

    found = nasion.preprocess(epochs, tail=tail).read_all()["annotations"].to_pylist()

    assert [one["description"] for [one] in found] == ["left", "right", "left"]
    with pytest.raises(nasion.InputError, match="use tail=pad"):
        nasion.preprocess(epochs, model="zuna1")


@pytest.mark.slow
def test_pooling_averages_the_tokens_that_are_not_padding(checkpoints):
    def last(pool):
        options = {"model": checkpoints["zuna1.1"], "tail": "pad", "precision": "float32"}
        return rows(nasion.embed(simulate(7.05, 256, 4), pool=pool, **options), "latent")[-1]

    real = last("token").reshape(4, 40, 32)[:, :17]

    assert_allclose(last("channel"), real.mean(axis=1), atol=1e-5)
    assert_allclose(last("window"), [real.mean(axis=(0, 1))], atol=1e-5)


@settings(max_examples=100)
@given(arrays(np.float32, (2, 4), elements=st.floats(-(2.0**100), 2.0**100, width=32)))
@example(np.float32([[-1.5, 252.5]]))
@example(np.float32([[-0.5, 253.5]]))
def test_no_int8_value_is_over_half_a_step_from_its_float(latent):
    codes, scale, zero_point = quantise(latent)

    back = (codes.astype(np.float32) - np.int8(zero_point)) * np.float32(scale)

    assert abs(back.astype(float) - latent).max() <= scale / 2
    assert scale <= max(np.ptp([0, *latent.astype(float).ravel()]) / 253.9, 2.0**-126)


@pytest.mark.slow
def test_int8_files_are_near_a_quarter_of_the_size_and_read_as_floats(checkpoints, tmp_path):
    raw = simulate(20, 256, 8)
    paths = {kind: tmp_path / f"{kind}.arrow" for kind in ("float32", "int8")}
    options = {"model": checkpoints["zuna1.1"], "precision": "float32"}
    for kind, path in paths.items():
        nasion.write_windows(nasion.embed(raw, latents=kind, **options), path)
    coded = nasion.embed(raw, latents="int8", **options).read_all()

    exact, back = (np.array(rows(nasion.read_windows(path), "latent")) for path in paths.values())

    assert paths["int8"].stat().st_size < 0.32 * paths["float32"].stat().st_size
    assert (abs(back - exact).max(axis=(1, 2)) <= coded["latent_scale"].to_numpy() / 2).all()
    assert_array_equal(rows(as_floats(coded.to_reader()), "latent"), back)
    assert_array_equal([item["latent"] for item in nasion.EpochDataset(paths["int8"])], back)
