import json

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import nasion
from nasion.recording.simulation import simulate
from nasion.zuna.inference import matrices

CASES = [
    (f"golden/{name}_raw.fif", f"{name}.{model.replace('.', '_')}", model)
    for name in ("a_256hz", "b_500hz", "c_200hz")
    for model in ("zuna1.1", "zuna1")
] + [("zuna-rs/sample1_raw.fif", "sample1.zuna1", "zuna1")]


def one_batch(reader):
    return reader.read_all().combine_chunks().to_batches()[0]


@pytest.mark.parametrize(("recording", "reference", "model"), CASES)
@pytest.mark.slow
def test_preprocess_gives_the_reference_tokens(shared, recording, reference, model):
    golden = load_file(shared / f"zuna/golden/{reference}.safetensors")
    raw = mne.io.read_raw_fif(shared / "zuna" / recording, preload=True).resample(256)

    batch = one_batch(nasion.preprocess(raw, model=model, notch="none"))  # as upstream has none

    assert_array_equal(batch["onset"].to_numpy() * 256, golden["window_start"])
    for window, channels in enumerate(batch["n_channels"].to_pylist()):
        for column, key in (("eeg_tokens", "tokens"), ("tok_idx", "tok_idx")):
            expected = golden[f"{key}_{window}"]
            if model == "zuna1.1":  # upstream's rows go time step by time step
                by_time = expected.reshape(-1, channels, expected.shape[1])
                expected = by_time.swapaxes(0, 1).reshape(expected.shape)
            assert_allclose(matrices(batch, column)[window], expected, atol=1e-5, rtol=0)
        assert_array_equal(matrices(batch, "chan_pos")[window], golden["chan_pos"])


def test_the_schema_describes_the_recording(raw):
    reader = nasion.preprocess(raw, model="zuna1")

    info = json.loads(reader.schema.metadata[b"info"])
    table = reader.read_all()

    assert info["ch_names"] == raw.ch_names
    assert (info["n_epochs"], info["n_times_raw"], info["duration_s"]) == (6, 7680, 30)
    assert table.select(["s", "tf", "n_channels", "tc"]).to_pylist() == 6 * [
        {"s": 760, "tf": 32, "n_channels": 19, "tc": 40}
    ]


@pytest.mark.parametrize("model", ["zuna1.1", "zuna1"])
@pytest.mark.slow
def test_marked_tokens_are_zero_and_no_others(raw, model):
    batch = one_batch(
        nasion.preprocess(raw, model=model, bad_channels="Fp1", bad_spans="1.05-1.30:Fp2")
    )

    blank = ~matrices(batch, "eeg_tokens")[0].any(axis=1)

    assert np.flatnonzero(blank).tolist() == [*range(40), 48, 49, 50]
    assert batch["dropped"][0].as_py() == blank.tolist()


def test_a_masked_channel_is_sized_like_the_signal_that_it_stands_for():
    raw = simulate(30)
    hidden = ["F7", "C3", "Pz", "O2", "T8", "Fz"]
    rows = [raw.ch_names.index(name) for name in hidden]

    true, masked = (
        np.array(one_batch(nasion.preprocess(raw, bad_channels=bad))["scale"].to_pylist())[:, rows]
        for bad in ([], hidden)
    )

    assert np.exp(np.log(masked / true).mean()) == pytest.approx(1, abs=0.15)
