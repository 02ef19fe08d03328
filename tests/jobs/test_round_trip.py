"""From volts to tokens and back, with stand-ins for the network whose right output is known."""

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nasion
from nasion.executors import ThreadExecutor
from nasion.recording.simulation import simulate
from nasion.zuna.inference import matrices

RATES = [128, 160, 250, 500, 1000]
MODELS = ["zuna1.1", "zuna1"]


@pytest.fixture
def network(monkeypatch):
    """Put a function of the epoch batch in the network's place, and list the batches it saw."""
    seen = []

    def stand_in(function):
        def infer(self, work, epochs):
            seen.append(epochs)
            return function(epochs)

        monkeypatch.setattr(ThreadExecutor, "infer", infer)
        return seen

    return stand_in


def identity(epochs):
    return matrices(epochs, "eeg_tokens")


def private_rhythm(times):
    """What no neighbour can tell: only the network can bring it back."""
    return 20e-6 * np.sin(2 * np.pi * 23 * times) * np.sin(2 * np.pi * 0.2 * times + 1) ** 2


def in_band(raw):
    return mne.filter.filter_data(raw.get_data(), raw.info["sfreq"], 3, 45)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("sfreq", RATES)
@pytest.mark.slow
def test_a_network_that_changes_nothing_returns_the_recording(network, checkpoints, sfreq, model):
    raw = simulate(12.3, sfreq, 8)
    network(identity)

    result = nasion.reconstruct(raw, model=checkpoints[model], mode="denoise", check=False)

    assert_allclose(result.raw.get_data(), raw.get_data(), atol=1e-10, rtol=0)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("sfreq", RATES)
@pytest.mark.slow
def test_true_tokens_give_the_true_channel(network, checkpoints, sfreq, model):
    """The tokens are made here with MNE, from the same signal sampled at 256 Hz."""
    fine = simulate(12.3, 4000).filter(None, 45)
    row = fine.ch_names.index("Cz")
    fine._data[row] += private_rhythm(fine.times)
    fine._data += np.linspace(-3e-3, 3e-3, 19)[:, None] + 30e-6 * np.sin(40 * fine.times)

    def sampled(rate):
        times = np.arange(round(12.3 * rate)) / rate
        data = [np.interp(times, fine.times, channel) for channel in fine.get_data()]
        info = mne.create_info(fine.ch_names, rate, "eeg").set_montage("colin27_1005")
        return mne.io.RawArray(data, info)

    truth, at_256 = sampled(sfreq), sampled(256).filter(0.5, None).get_data()

    def true_tokens(epochs):
        outputs = []
        for epoch in epochs.to_pylist():
            window = at_256[:, round(epoch["onset"] * 256) :][:, : 32 * epoch["tc"]]
            window = window - window.mean(axis=1, keepdims=True)
            scale = 10 * np.array(epoch["scale"])[:, None]
            # As a network would, answer in the reference that the visible channels came in.
            reference = window[0] - np.reshape(epoch["eeg_tokens"], window.shape)[0] * scale[0]
            outputs.append(((window - reference) / scale).reshape(-1, 32))
        return outputs

    network(true_tokens)
    options = {"fill": "mean", "bad_channels": "Cz", "check": False}

    by_network = nasion.reconstruct(truth, model=checkpoints[model], **options).raw
    by_fill = nasion.reconstruct(truth, **options).raw

    inner = slice(sfreq // 2, -sfreq // 2)
    error, fill_error = (
        (in_band(repair) - in_band(truth))[row, inner].std() for repair in (by_network, by_fill)
    )
    assert fill_error > 7e-6
    assert error < 0.03 * fill_error


def test_only_windows_with_marks_reach_the_network(network, checkpoints, raw):
    seen = network(identity)

    nasion.reconstruct(raw, model=checkpoints["zuna1"], bad_spans="11-12:Cz", check=False)

    assert [batch.select(["onset", "tc"]).to_pylist() for batch in seen] == [
        [{"onset": 9.5, "tc": 40}]
    ]


def test_zuna11_gets_a_window_cut_round_a_short_span(network, checkpoints, raw):
    seen = network(identity)

    nasion.reconstruct(raw, model=checkpoints["zuna1.1"], bad_spans="10.5-11:Cz", check=False)

    assert seen[0].select(["onset", "tc"]).to_pylist() == [{"onset": 9.5, "tc": 20}]


def test_the_last_window_of_a_repair_ends_at_the_last_sample(network, checkpoints):
    seen = network(identity)

    nasion.reconstruct(simulate(7), model=checkpoints["zuna1"], bad_channels="Cz", check=False)

    assert seen[0]["onset"].to_pylist() == [0, 2]
