import numpy as np
import pytest
from numpy.testing import assert_allclose

from nasion import spans
from nasion.dsp import Bands, Sensors, block_spectra, stft


@pytest.mark.parametrize("frame", [8, 64, 250])
def test_overlap_add_returns_the_signal_but_for_the_first_and_last_hop(frame):
    hop = frame // 2
    data = 3 + np.random.default_rng(0).normal(size=(2, 9 * hop))

    again = stft.synthesise(stft.analyse(data, frame, tuple(range(hop + 1))), frame)

    assert_allclose(again[:, hop:-hop], data[:, hop:-hop], atol=1e-9)


def test_a_file_and_a_stream_measure_the_same_power_in_each_band():
    rng, sfreq = np.random.default_rng(0), 128
    data = 1e-2 + 1e-5 * rng.normal(size=(4, 10 * sfreq))
    sensors = Sensors(list("abcd"), rng.normal(0, 0.05, (4, 3)), np.zeros(3), sfreq)

    waves = block_spectra([data], sensors, [spans.as_spans()]).waves(np.ones(4, bool))
    parts = Bands(sfreq).split(data.T)

    in_file = np.add.reduceat((abs(waves.spectra) ** 2).mean(axis=1), waves.columns[:-1])
    assert_allclose(in_file, [np.square(part).sum(axis=1) for part in parts], rtol=1e-6)


@pytest.mark.parametrize("sfreq", [20, 128, 1000])
def test_weighing_before_the_transform_is_weighing_after_it(sfreq):
    rng, bands = np.random.default_rng(0), Bands(sfreq)
    data = rng.normal(size=(5, 9 * bands.hop))
    weights = rng.normal(size=(len(bands.hertz), 11, 10)).view(complex)
    weights[-1].imag = 0
    spectra = stft.analyse(data, bands.frame, tuple(range(bands.hop + 1)))

    expected = stft.synthesise(stft.weigh(weights, spectra, bands.edges), bands.frame)

    assert_allclose(stft.predict(weights, data, bands), expected, atol=1e-9)
